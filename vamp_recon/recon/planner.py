"""The second stage of a run: its models, its search, and the plan for each candidate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from vamp_recon.recon.model import Model, ModelMaker
from vamp_recon.recon.noise_level import plainly_differ
from vamp_recon.recon.plan import LastStep, Plan, make_plan
from vamp_recon.recon.prior import Lineup, Prior
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.selection.rule import Candidate, Outcome, Trial, winner
from vamp_recon.recon.selection.search import Search
from vamp_recon.recon.solvers.direct import Direct
from vamp_recon.recon.survey import Survey
from vamp_recon.settings import Settings

_REMOVABLE = 0.3  # of the error that held-out measurements show; the rest is beyond any iteration
_GAUSSIAN_STEPS = 12  # of its weight, before a Gaussian prior is scored


@dataclass(frozen=True)
class Offer:
    """The priors that a run may choose from."""

    lineup: Callable[[Survey], Lineup]
    named: Prior | None = None  # the only one, if the user has named it
    fixed: Callable[[Survey], Candidate] | None = None  # for a run that tries nothing
    last_step: LastStep | None = None
    is_scout: bool = False  # the named prior is run for its held-out errors


class Planner:
    def __init__(self, scan: Scan, settings: Settings, model_of: ModelMaker, offer: Offer) -> None:
        self.settings, self.counter = settings, model_of.counter
        self._scan, self._model_of, self._offer = scan, model_of, offer
        self._models: dict[bool, Model] = {}
        is_open = scan.likelihood.variance is None and not scan.likelihood.shows
        self.validates = offer.fixed is None and _needs_validation(
            scan, None if offer.is_scout else offer.named, is_open
        )

        model = self._model_for(offer.named)
        before, self.survey = self.counter.calls, Survey(scan, model.validation or model)
        self.stated = model.noise.given and model.noise.given * model.noise_unit
        self._fixed = offer.fixed and offer.fixed(self.survey)
        self._search = None if self._fixed else self._search_for(model, is_open)
        self.calls = self.counter.calls - before

    def _search_for(self, model: Model, is_open: bool) -> Search:
        survey, named = self.survey, self._offer.named
        lineup = Lineup((named,)) if named else self._offer.lineup(survey)
        priors = [prior for prior in lineup.priors if named or prior.is_requested or prior.applies(survey)]
        previews = []
        if not (named or model.system.is_small):  # by CG, a Gaussian prior is too dear to finish on the off chance
            gaussians = [prior for prior in priors if prior.is_gaussian and not prior.is_requested]
            previews, priors = gaussians[:1], [prior for prior in priors if prior not in gaussians]
            priors += [replace(each, is_screened=True) for each in (previews if model.is_image else gaussians)]
        return Search(
            replace(lineup, priors=tuple(priors)),
            tuple(previews),
            self.stated,
            survey.doubts_stated_noise,
            model.noise.bound and model.noise.bound * model.noise_unit,
            tunes_noise=is_open and model.validation is not None,
        )

    def _model_for(self, prior: Prior | None) -> Model:
        evened = prior is not None and prior.is_separable and self._scan.traits.is_arbitrary
        if evened not in self._models:
            self._models[evened] = self._model_of(self._scan, evened, self.validates)
        return self._models[evened]

    def replayed(self, outcomes: Sequence[Outcome]) -> tuple[list[Trial], Candidate | None]:
        """The trials that gave these outcomes, and the next candidate if there is one."""
        return self._search.replayed(outcomes) if self._search else ([], None)

    def chosen(self, trials: Sequence[Trial]) -> Trial:
        """A typed --noise-var is obeyed whatever the scores say."""
        stated = [trial for trial in trials if trial.candidate.is_stated]
        return winner(trials if self.settings.noise_var is None else stated)

    def learned_noise(self, trials: Sequence[Trial]) -> float:
        """The highest noise variance that the winner's prior learned, before any was tuned; 0 beside a stated one."""
        if not trials or (chosen := self.chosen(trials).candidate).is_stated:
            return 0.0
        return max(each.outcome.noise_var for each in trials if each.candidate.prior.ladder == chosen.prior.ladder)

    def finalist(self, trials: Sequence[Trial]) -> Candidate:
        if self._fixed:
            return self._fixed
        chosen = self.chosen(trials)
        keeps_noise = self._search and self._search.tunes_noise  # the final run has no held-out rows to learn it from
        return replace(chosen.candidate, noise_var=chosen.outcome.noise_var) if keeps_noise else chosen.candidate

    def noise_notes(self, trials: Sequence[Trial]) -> tuple[str, ...]:
        best = winner(trials) if trials else None
        if best is None or self.stated is None or best.candidate.is_stated:
            return ()
        shown, stated = best.outcome.noise_var, self.stated
        if not plainly_differ(shown, stated):
            return ()
        if self.settings.noise_var is not None:
            return (f"Warning: --noise-var is {stated:.3g}, but y shows {shown:.3g}; leave it out",)
        return (f"used the noise variance that y shows, {shown:.3g}, and not noise_var's {stated:.3g}",)

    def _plan(self, candidate: Candidate, model: Model, stages: slice) -> Plan:
        given = candidate.noise_var and candidate.noise_var / model.noise_unit
        noise = replace(model.noise, given=given, is_floored=candidate.is_floored)
        prior = replace(candidate.prior, ladder=candidate.prior.ladder[stages] or candidate.prior.ladder)
        model = replace(model, noise=noise, strength=model.strength * candidate.strength)
        return replace(
            make_plan(model, prior, self.settings),
            reconciles=not (model.validation or model.held_out or self.settings.is_plain),
        )

    def trial_plan(self, candidate: Candidate) -> Plan:
        """On held-out measurements a ladder runs its first stage, and leaves the rest to the final run."""
        model = self._model_for(candidate.prior)
        plan = self._plan(candidate, model.validation or model, slice(1 if model.validation else None))
        if candidate.prior.is_gaussian:
            return replace(plan, pause_after=1 if candidate.is_preview else _GAUSSIAN_STEPS)
        return plan

    def final_plan(self, trials: Sequence[Trial]) -> Plan:
        candidate, scan = self.finalist(trials), self._scan
        model = self._model_for(candidate.prior)
        plan = self._plan(candidate, model, slice(1 if model.validation else 0, None))
        if scan.direct and self.settings.algorithm == "linear" and not self.settings.denoisers:
            halves = partial(scan.direct, replace(scan, y=scan.y * (scan.unit / model.signal_unit)))
            return replace(
                plan, solver_for=partial(Direct, halves=halves), ladder=(replace(plan.ladder[0], name="fbp"),)
            )
        # Steps are small or large beside the error that is really there.
        removable = _REMOVABLE * self.chosen(trials).outcome.error_share if trials else 0.0
        stopping = replace(plan.stopping, least_error=max(plan.stopping.least_error, removable))
        return replace(plan, stopping=stopping, last_step=self._offer.last_step)

    def setup_calls(self, trials: Sequence[Trial], apart_from: Model) -> int:
        """Of the other models that these trials ran on."""
        used = [self._model_for(trial.candidate.prior) for trial in trials if trial.outcome.iterations]
        models = {id(each.system): each for each in (model.validation or model for model in used)}
        models.pop(id(apart_from.system), None)
        return sum(model.setup_calls(with_spectrum=True) for model in models.values())


def _needs_validation(scan: Scan, named: Prior | None, is_open: bool) -> bool:
    """Whether to score on held-out measurements. Under a random operator, VAMP's own count of them is true."""
    is_exact = scan.operator.gram_eigenvalues() is not None
    is_counted = scan.traits.looks_random and not (scan.operator.space.is_image and (is_open or not is_exact))
    return scan.traits.can_hold_out and not is_counted and (named is None or (is_open and not named.is_gaussian))
