"""Run the search's candidates one after another, and finish the winner."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.recon.driver import Progress, Run
from vamp_recon.recon.noise_level import GAPS
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.result import Row
from vamp_recon.recon.selection import scoring
from vamp_recon.recon.selection.rule import CLEAR, Candidate, Outcome, Trial
from vamp_recon.recon.selection.screening import RACE_INTERVAL, Screen, is_out_of_reach
from vamp_recon.recon.solvers.base import Handover

Ended = list[tuple[Trial, Progress]]


@dataclass(frozen=True)
class SelectionState:
    """All of a selection between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    current: Progress
    outcomes: tuple[Outcome, ...] = ()
    runs: tuple[Progress | None, ...] = ()  # that gave them, until the winner is known and the model is fitted
    race: tuple[float, ...] = ()  # the current run's leave-one-out scores
    is_final: bool = False  # `current` is the winner's
    disagreement: float = 0.0  # the winner's error as a share of its power, by how far its rivals are from it
    has_iterated: bool = False  # the last step was an iteration, and not the start of a run
    fitted: dict[str, Array] | None = None  # the nuisance parameters, once they have been looked into

    @property
    def log(self) -> tuple[Row, ...]:
        return self.current.log

    @property
    def status(self) -> str:
        return self.current.status if self.is_final else "running"


class Selection:
    """`truth` only adds columns to the log."""

    def __init__(self, planner: Planner, item: int, truth: Array | None) -> None:
        self._planner, self._item, self._truth = planner, item, truth

    def start(self, before: Progress, fitted: dict[str, Array] | None = None) -> SelectionState:
        """`before` has what has been spent so far."""
        spent = Progress.before(before.calls + self._planner.calls, before.seconds)
        return self.charged(self._next, SelectionState(spent, fitted=fitted))

    def iterate(self, state: SelectionState) -> Iterator[SelectionState]:
        """The state after each step, until the winner has a status."""
        while not state.is_final:
            plan, run = self._run(state.outcomes)
            while state.current.status == "running":
                state = replace(state, current=run.advance(state.current), has_iterated=True)
                yield (state := self.charged(self._raced, state, plan))
            yield (state := self.charged(self._scored, state, plan))
        plan, run = self._run(state.outcomes)
        while state.status == "running":
            yield (state := replace(state, current=run.advance(state.current), has_iterated=True))
        if (last := run.with_last_step(state.current)) is not None:
            yield replace(state, current=last, has_iterated=True)

    def charged(self, work: Callable[..., SelectionState], state: SelectionState, *plan: Plan) -> SelectionState:
        """The state after this work, with the work's cost added to the running totals."""
        clock, calls, before = time.perf_counter(), self._planner.counter.calls, state.current
        after = work(state, *plan)
        calls = before.calls + self._planner.counter.calls - calls
        seconds = before.seconds + time.perf_counter() - clock
        return replace(after, current=replace(after.current, calls=calls, seconds=seconds))

    def _run(self, outcomes: tuple[Outcome, ...]) -> tuple[Plan, Run]:
        planner = self._planner
        trials, upcoming = planner.replayed(outcomes)
        plan = planner.trial_plan(upcoming) if upcoming else planner.final_plan(trials)
        best = min((outcome.score for outcome in outcomes), default=inf) / plan.model.noise_unit
        return plan, Run(plan, planner.settings, self._item, self._truth, best, planner.setup_calls(trials, plan.model))

    def _raced(self, state: SelectionState, plan: Plan) -> SelectionState:
        """A run on held-out measurements is scored in every iteration, and stops itself."""
        progress, best = state.current, min((outcome.score for outcome in state.outcomes), default=inf)
        looks, rest = divmod(len(progress.history.changes), RACE_INTERVAL)  # a fallback starts the history afresh
        if plan.model.held_out or progress.status != "running" or rest or best == inf:
            return state
        race = (
            *state.race[: looks - 1],
            float(scoring.leave_one_out_losses(plan, progress, False).mean()) * plan.model.noise_unit,
        )
        variances = progress.history.variances
        status = "paused" if is_out_of_reach(race, best, variances[-1] / variances[-RACE_INTERVAL]) else "running"
        return replace(state, current=replace(progress, status=status), race=race)

    def _scored(self, state: SelectionState, plan: Plan) -> SelectionState:
        linear = self._linear(self._ended(state), plan)
        outcome = scoring.outcome_of(plan, state.current, linear)
        return self._next(replace(state, outcomes=(*state.outcomes, outcome), runs=(*state.runs, state.current)))

    def leader(self, state: SelectionState) -> tuple[Plan, Progress] | None:
        """The best of the runs with a denoiser that have ended."""
        best = _best([(trial, run) for trial, run in self._ended(state) if run.report and run.report.step.denoises])
        return best and (self._planner.trial_plan(best[0].candidate), best[1])

    def _ended(self, state: SelectionState) -> Ended:
        trials = self._planner.replayed(state.outcomes)[0]
        return [(trial, run) for trial, run in zip(trials, state.runs, strict=True) if run]

    def _next(self, state: SelectionState) -> SelectionState:
        """The start of the next run: of a candidate that passes its screening, or of the winner."""
        planner, outcomes, ended = self._planner, state.outcomes, self._ended(state)
        best = _best(ended)
        screen = (leading := self.leader(state)) and Screen(*leading, best is not None and best[1] is leading[1])
        while (upcoming := planner.replayed(outcomes)[1]) and upcoming.prior.is_screened and screen:
            if screen.passes(upcoming.prior):
                break
            outcomes = (*outcomes, Outcome())
        runs = state.runs + (None,) * (len(outcomes) - len(state.runs))
        state = SelectionState(state.current, outcomes, runs, fitted=state.fitted)
        plan, run = self._run(outcomes)
        if upcoming is None:
            return self._final(state, plan, run)
        starts = [each for each in ended if upcoming.prior.continues(each[0].candidate.prior)]
        # A prior that has run goes on from its own best, or it would be scored on what another has found.
        leader = _best([each for each in starts if each[0].candidate.prior.ladder == upcoming.prior.ladder] or starts)
        if leader and plan.model.held_out:
            return replace(state, current=run.carry_on(leader[1], _handover(upcoming, plan, *leader)))
        return replace(state, current=run.start(self._linear(ended, plan)))

    def _final(self, state: SelectionState, plan: Plan, run: Run) -> SelectionState:
        ended = self._ended(state)
        if not ended:
            return SelectionState(run.start(), is_final=True, fitted=state.fitted)
        chosen = self._planner.chosen([trial for trial, _ in ended])
        progress = next(each for trial, each in ended if trial is chosen)
        disagreement = self._disagreement(ended, chosen, progress)
        if plan.model.validation and progress.status != "diverged":
            handover = replace(_handover(chosen.candidate, plan, chosen, progress), has_more_rows=True)
            progress = run.carry_on(progress, handover)
        elif progress.status == "paused":
            progress = replace(progress, status="running")
        runs = state.runs if state.fitted is None else ()
        return SelectionState(
            progress, state.outcomes, runs, is_final=True, disagreement=disagreement, fitted=state.fitted
        )

    @staticmethod
    def _linear(ended: Ended, plan: Plan) -> Array | None:
        """The preview's estimate, if it is in this plan's units."""
        previews = (run.estimate for trial, run in ended if trial.candidate.is_preview)
        return next(previews, None) if plan.model.column_scales is None else None

    def _disagreement(self, ended: Ended, chosen: Trial, progress: Progress) -> float:
        """Where measurements are too few, two priors' estimates differ by the sum of their errors.

        Scores exaggerate how unequal those are, as each prior's is flattered by its own fit.
        """
        own = chosen.outcome
        second = _best([each for each in ended if each[0].candidate.prior.ladder != chosen.candidate.prior.ladder])
        if not second:
            return 0.0
        is_untold = (
            self._planner.trial_plan(chosen.candidate).model.hides_noise and second[0].outcome.score < CLEAR * own.score
        )
        if not (is_untold or GAPS * own.noise_var < own.score):
            return 0.0
        ours, theirs = (
            self._planner.trial_plan(trial.candidate).model.in_own_units(run.estimate)
            for trial, run in ((chosen, progress), second)
        )
        unit = abs(ours).max() or 1
        share = energy((ours - theirs) / unit) / (energy(ours / unit) or 1)
        return float(share / (1 + (second[0].outcome.score / own.score) ** 0.5))


def _best(ended: Ended) -> tuple[Trial, Progress] | None:
    sound = [(trial, run) for trial, run in ended if run.report and trial.outcome.score < inf]
    return min(sound, key=lambda each: each[0].outcome.score, default=None)


def _handover(candidate: Candidate, plan: Plan, last: Trial, progress: Progress) -> Handover:
    model, before = plan.model, last.candidate
    noise_var = max(progress.noise_var if model.noise.given is None else model.noise.given, model.noise.least)
    is_new_prior = candidate.prior.ladder != before.prior.ladder
    return Handover(
        noise_var,
        variance=model.restart_variance(progress.estimate) if is_new_prior and candidate.prior.reheats else 0.0,
        weakening=(candidate.strength / before.strength) ** 2,
        is_alike=not is_new_prior and replace(candidate, prior=before.prior) == before,
    )
