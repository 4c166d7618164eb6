"""Run the candidates one after another, judge them on the data alone, and finish the one that predicts it best."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.recon import judge
from vamp_recon.recon.candidates import Candidate, Trial, Verdict
from vamp_recon.recon.driver import Progress, Run
from vamp_recon.recon.plan import Plan, is_gaussian, is_pointwise
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.result import Row
from vamp_recon.recon.solvers.base import best_constant
from vamp_recon.recon.solvers.cooling import CooledDouglasRachford, CoolingState
from vamp_recon.recon.solvers.fallback import State, carried_over
from vamp_recon.recon.solvers.gaussian import ByCg

Kept = tuple[tuple[int, Progress], ...]  # runs that have ended, by their place among the trials
_GAPS = 3  # times the noise: a score above this is mostly the estimate's own error
_GAUSSIAN_STEPS = 4  # of its weight, before a Gaussian prior is judged


@dataclass(frozen=True)
class Standing:
    """All of a contest between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    current: Progress
    trials: tuple[Trial, ...] = ()
    kept: Kept = ()
    is_final: bool = False  # `current` is the winner's
    disagreement: float = 0.0  # the winner's error as a share of its power, by how far the runner-up is from it
    has_iterated: bool = False  # the last step was an iteration, and not the start of a run

    @property
    def log(self) -> tuple[Row, ...]:
        return self.current.log

    @property
    def status(self) -> str:
        return self.current.status if self.is_final else "running"


class Contest:
    """`truth` only adds columns to the log."""

    def __init__(self, planner: Planner, item: int, truth: Array | None) -> None:
        self._planner, self._item, self._truth = planner, item, truth

    def iterate(self, standing: Standing | None = None, seconds: float = 0.0) -> Iterator[Standing]:
        """The standing at the start, unless it is given, and after each step until the winner has a status."""
        if standing is None:
            yield (standing := self._next((), (), self._planner.calls, seconds))
        while standing.status == "running":
            run = self._run(standing.trials)
            while standing.current.status == "running":
                yield (standing := replace(standing, current=run.advance(standing.current), has_iterated=True))
            if not standing.is_final:
                yield (standing := self._judged(standing))
        if self._needs_texture(standing):
            yield replace(
                standing, current=self._run(standing.trials).with_texture(standing.current), has_iterated=True
            )

    def _needs_texture(self, standing: Standing) -> bool:
        plan, report = self._planner.plan(self._planner.after(standing.trials)), standing.current.report
        is_default = self._planner.settings.denoisers is None and not self._planner.is_plain
        is_plastic = report is not None and report.step.name == "symmetric" and plan.averaging is not None
        return is_default and is_plastic and plan.model.system.traits.keeps_texture and standing.status == "converged"

    def _run(self, trials: tuple[Trial, ...]) -> Run:
        planner, upcoming = self._planner, self._planner.after(trials)
        plan, settings, rival = planner.plan(upcoming), planner.settings, None
        if plan.model.rehearsed:
            rival = min((trial.score for trial in trials), default=inf) / plan.model.noise_unit
            settings = replace(settings, max_iter=settings.max_iter // 2)
        if (
            isinstance(upcoming, Candidate)
            and isinstance(plan.solver, ByCg)
            and not (planner.is_single or settings.denoisers)
        ):
            settings = replace(settings, max_iter=1 if upcoming.quick else min(settings.max_iter, _GAUSSIAN_STEPS))
        return Run(plan, settings, self._item, self._truth, rival, planner.setup_calls(trials, plan.model))

    def _judged(self, standing: Standing) -> Standing:
        planner, trials, progress = self._planner, standing.trials, standing.current
        candidate, clock, calls = planner.after(trials), time.perf_counter(), planner.spent()
        assert isinstance(candidate, Candidate)
        plan, trial = planner.plan(candidate), Trial(candidate, inf, progress.iterations)
        if not planner.is_single:
            trial = judge.trial_of(candidate, plan, progress, self._linear(trials, standing.kept, plan))
        trials, kept = (*trials, trial), (*standing.kept, (len(trials), progress))
        return self._next(
            trials, kept, progress.calls + planner.spent() - calls, progress.seconds + time.perf_counter() - clock
        )

    def _linear(self, trials: tuple[Trial, ...], kept: Kept, plan: Plan) -> Array | None:
        """The first Gaussian prior's estimate, if it is in this plan's units."""
        estimates = (run.estimate for at, run in kept[::-1] if trials[at].candidate.quick)
        return next(estimates, None) if plan.model.column_scales is None else None

    @staticmethod
    def _leader(
        trials: tuple[Trial, ...], kept: Kept, among: tuple[str, ...] = ()
    ) -> tuple[Candidate, Progress] | None:
        """The best run so far that has a denoiser's input to show."""
        runs = [
            (at, run) for at, run in kept if run.report and run.report.step.name != "linear" and trials[at].score < inf
        ]
        runs = [(at, run) for at, run in runs if not among or trials[at].candidate.prior in among]
        at, run = min(runs, key=lambda each: trials[each[0]].score, default=(0, None))
        return (trials[at].candidate, run) if run else None

    def _next(self, trials: tuple[Trial, ...], kept: Kept, calls: int, seconds: float) -> Standing:
        """The start of the next run: of a candidate that passes its screening, or of the winner."""
        planner, leader = self._planner, self._leader(trials, kept)
        clock, spent, screen = (
            time.perf_counter(),
            planner.spent(),
            leader and judge.Screen(planner.plan(leader[0]), leader[1]),
        )
        while isinstance(upcoming := planner.after(trials), Candidate) and upcoming.screened and screen:
            if screen.passes(str(planner.ladder(upcoming)[0])):
                break
            trials = (*trials, Trial(upcoming, inf))
        disagreement = 0.0
        if is_final := isinstance(upcoming, Verdict):
            at = next(at for at, trial in enumerate(trials) if trial is upcoming.winner)
            disagreement = self._disagreement(trials, dict(kept), at)
            leader, kept = (upcoming.winner.candidate, dict(kept)[at]), ()
        elif upcoming.follows:
            leader = self._leader(trials, kept, upcoming.follows)
        plan = planner.plan(upcoming)
        if (
            is_final
            and leader
            and not (
                leader[1].status != "diverged"
                and (
                    plan.model.rehearsal
                    or (isinstance(plan.solver, ByCg) and not (planner.is_single or planner.settings.denoisers))
                )
            )
        ):
            progress = leader[1]
        elif leader and self._follows(upcoming, leader[0], plan) and leader[1].state:
            progress = self._run(trials).carry_on(leader[1], self._carried(upcoming, plan, *leader))
        else:
            progress = self._run(trials).start(self._from_linear(plan, self._linear(trials, kept, plan)))
        seconds += time.perf_counter() - clock
        return Standing(
            replace(progress, calls=calls + planner.spent() - spent, seconds=seconds),
            trials,
            kept,
            is_final,
            disagreement,
        )

    def _disagreement(self, trials: tuple[Trial, ...], runs: dict[int, Progress], at: int) -> float:
        """Where measurements are too few, two priors' estimates differ by the sum of their errors.

        Scores exaggerate how unequal those are, as each prior's is flattered by its own fit.
        """
        winner = trials[at]
        others = [each for each in runs if trials[each].candidate.prior != winner.candidate.prior]
        if not others or not _GAPS * winner.noise_var < winner.score < inf:
            return 0.0
        second = min(others, key=lambda each: trials[each].score)
        ours, theirs = (
            self._planner.plan(trials[each].candidate).model.in_own_units(runs[each].estimate) for each in (at, second)
        )
        unit = abs(ours).max() or 1
        return (
            energy((ours - theirs) / unit)
            / (energy(ours / unit) or 1)
            / (1 + (trials[second].score / winner.score) ** 0.5)
        )

    def _follows(self, upcoming: Candidate | Verdict, leader: Candidate, plan: Plan) -> bool:
        """In a rehearsal, priors refine one another's estimates; spikes must find their places from the start."""
        candidate = upcoming.finalist if isinstance(upcoming, Verdict) else upcoming
        ladders = self._planner.ladder(candidate), self._planner.ladder(leader)
        is_kin = candidate.prior == leader.prior or not any(map(is_pointwise, ladders))
        return bool(plan.model.rehearsed or plan.model.rehearsal) and is_kin and not is_gaussian(ladders[0])

    @staticmethod
    def _carried(upcoming: Candidate | Verdict, plan: Plan, last: Candidate, leader: Progress) -> State:
        model, is_final = plan.model, isinstance(upcoming, Verdict)
        noise_var = max(leader.noise_var if model.noise.given is None else model.noise.given, model.noise.least)
        candidate = upcoming.winner.candidate if isinstance(upcoming, Verdict) else upcoming
        is_alike = candidate.varied(prior=candidate.prior.partition("+")[0]) == last.varied(
            prior=last.prior.partition("+")[0]
        )
        state = carried_over(leader.state, noise_var, model.system if is_final else None, is_alike)
        if not isinstance(state, CoolingState):
            return state
        if isinstance(upcoming, Candidate) and upcoming.reheats:
            state = replace(state, var_to_denoiser=max(state.var_to_denoiser, judge.heat(model, leader.estimate)))
        return state.weakened((candidate.strength / last.strength) ** 2)

    def _from_linear(self, plan: Plan, linear: Array | None) -> CoolingState | None:
        """The symmetric step starts from a linear estimate, which need not be solved for twice."""
        model, solver = plan.model, plan.solver
        if (
            linear is None
            or not isinstance(solver, CooledDouglasRachford)
            or solver.is_smooth != self._planner.is_smooth
        ):
            return None
        state = solver.start_from(linear, model.first_noise_var(best_constant(model)[1]))
        if model.rehearsed and model.system.traits.has_phase and solver.is_smooth:
            return replace(state, var_to_denoiser=judge.heat(model, linear))
        return state
