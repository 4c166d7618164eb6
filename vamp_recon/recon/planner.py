"""The second stage of a run: its models, the candidate that comes next, and the plan for each."""

from dataclasses import replace
from functools import partial

from vamp_recon.arrays import power
from vamp_recon.recon import judge
from vamp_recon.recon.candidates import NAMED, Candidate, Choice, Trial, Verdict, favourite, ladder_of
from vamp_recon.recon.mixing import mixes_spikes
from vamp_recon.recon.model import Model, ModelMaker
from vamp_recon.recon.plan import Ladder, Plan, is_gaussian, is_pointwise, looks_smooth, make_plan
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.solvers.direct import Direct
from vamp_recon.settings import Settings

_REMOVABLE = 0.3  # of the error that held-out measurements show; the rest is beyond any iteration
_LEAST_ITERATIONS = 40  # of --max-iter, for a rehearsal; with fewer, each candidate gets them all to itself


class Planner:
    def __init__(self, scan: Scan, settings: Settings, model_of: ModelMaker, pinned: Candidate | None = None) -> None:
        self._pinned = pinned
        self.settings, self._scan, self._model_of = settings, scan, model_of
        self.space = scan.operator.space
        named, traits = settings.denoisers, scan.traits
        # The papers' algorithms and schedules are run as they are asked for.
        self.is_plain = settings.algorithm != "cg-vamp" or bool(settings.cg_drop) or settings.switch_at is not None
        self.is_single = self.is_plain or pinned is not None
        is_open = scan.likelihood.variance is None and not scan.likelihood.shows
        # Under a random operator that is solved exactly, VAMP's own variances are true, and so is the residual.
        is_told = traits.looks_random and not (
            self.space.is_image and (is_open or scan.operator.gram_eigenvalues() is None)
        )
        self._rehearses = (
            traits.rehearses
            and not (is_told or self.is_single)
            and settings.max_iter >= _LEAST_ITERATIONS
            and (named is None or (is_open and not is_gaussian(named)))
        )
        self._models: dict[bool, Model] = {}
        model = self._model_for(named or ("tv",))
        before, noise, unit = model.system.calls, model.noise, model.noise_unit
        self.is_smooth = not is_pointwise(named) if named else looks_smooth(model)
        is_exact = model.system.written_out is not None
        # On an image that is plainly smooth, a few grey levels in the right places can fit any y.
        trusts_spikes = is_exact and not (named or self.is_single or model.is_image) and mixes_spikes(model.system)
        self.calls = model.system.calls - before
        self._choice = Choice(
            model.system.space,
            replace(traits, has_phase=traits.has_phase and scan.is_complex),
            self.is_smooth,
            trusts_spikes,
            lit_share=None if model.counts is None else float(scan.y.mean()) ** 2 / (power(scan.y) or 1),
            is_named=named is not None,
            is_exact=is_exact,
            is_redundant=not model.is_image and model.system.measurements > model.system.unknowns,
            is_rehearsed=model.rehearsal is not None,
            is_open=is_open,
            stated=noise.given and noise.given * unit,
            is_forced=settings.noise_var is not None,
            bound=noise.bound and noise.bound * unit,
            margin=judge.margin(model),
        )

    def _model_for(self, ladder: Ladder) -> Model:
        if (evened := is_pointwise(ladder) and self._scan.traits.is_arbitrary) not in self._models:
            self._models[evened] = self._model_of(self._scan, evened, self._rehearses)
        return self._models[evened]

    def after(self, trials: tuple[Trial, ...]) -> Candidate | Verdict:
        """The programme is replayed from its start, so that only the trials need saving."""
        if self.is_single:
            return Verdict(trials[0]) if trials else self._pinned or Candidate(self._only_prior(), self._choice.stated)
        programme = self._choice.programme()
        try:
            candidate = next(programme)
            for trial in trials:
                candidate = programme.send(trial)
        except StopIteration as end:
            verdict: Verdict = end.value
            return verdict
        return candidate

    def _only_prior(self) -> str:
        if self.settings.denoisers:
            return NAMED
        if self.settings.algorithm == "linear":
            return "smooth" if self.is_smooth else "ridge"
        return favourite(self.space, self.is_smooth)

    def ladder(self, candidate: Candidate) -> Ladder:
        if candidate.prior == NAMED:
            return self.settings.denoisers or ()
        ladder = ladder_of(candidate.prior) if self.is_plain else (candidate.prior,)
        return ("tv", *ladder) if self._pinned and "-fast" in candidate.prior else ladder  # as its rehearsal began

    def plan(self, upcoming: Candidate | Verdict) -> Plan:
        """In a rehearsal a candidate runs its first rung, and leaves the rest to the final run."""
        candidate = upcoming.finalist if isinstance(upcoming, Verdict) else upcoming
        ladder = self.ladder(candidate)
        model = self._model_for(ladder)
        if model.rehearsal:
            model, ladder = (
                (model, ladder[1:] or ladder) if isinstance(upcoming, Verdict) else (model.rehearsal, ladder[:1])
            )
        noise = replace(
            model.noise,
            given=candidate.noise_var and candidate.noise_var / model.noise_unit,
            is_floored=candidate.is_floored,
        )
        plan = make_plan(
            replace(model, noise=noise, strength=model.strength * candidate.strength), ladder, self.settings
        )
        if (direct := self._scan.direct) and self.settings.algorithm == "linear" and not self.settings.denoisers:
            halves = partial(direct, replace(self._scan, y=self._scan.y * (self._scan.unit / model.signal_unit)))
            return replace(plan, solver=Direct(model, halves), ladder=(replace(plan.ladder[0], name="fbp"),))
        if isinstance(upcoming, Verdict):  # steps are small or large beside the error that is really there
            least_error = max(plan.stopping.least_error, _REMOVABLE * upcoming.winner.error_share)
            return replace(plan, stopping=replace(plan.stopping, least_error=least_error))
        return plan

    def spent(self) -> int:
        """A count of operator calls, of which only differences mean anything."""
        systems = {each.system for model in self._models.values() for each in (model, model.rehearsal) if each}
        return sum(system.calls - system.setup_calls for system in systems)

    def setup_calls(self, trials: tuple[Trial, ...], apart_from: Model | None = None) -> int:
        """Of the models that these trials ran on."""
        used = [self._model_for(self.ladder(trial.candidate)) for trial in trials if trial.iterations]
        models = {id(each.system): each for each in (model.rehearsal or model for model in used)}
        models.pop(id(apart_from and apart_from.system), None)
        return sum(model.setup_calls(with_spectrum=not self.is_single) for model in models.values())
