"""The priors that the settings leave a run to choose from."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from vamp_recon.denoisers.constraints import CONSTRAINTS
from vamp_recon.priors import catalogue
from vamp_recon.recon.plan import LastStep
from vamp_recon.recon.planner import Offer
from vamp_recon.recon.prior import Lineup, Prior
from vamp_recon.recon.selection.rule import Candidate
from vamp_recon.recon.survey import Survey, looks_smooth
from vamp_recon.settings import Settings


@dataclass(frozen=True)
class SavedCandidate:
    """A candidate as text and numbers. It never names the user's code, which only the settings may."""

    denoiser: str | int  # one of ours; or its place among `Settings.candidates`. Unused with `Settings.denoisers`
    constraints: tuple[str, ...]
    noise_var: float | None
    strength: float

    @classmethod
    def of(cls, candidate: Candidate, settings: Settings) -> "SavedCandidate":
        choice, extras = candidate.prior.ladder[-1], settings.candidates or ()
        denoiser = "" if settings.denoisers else extras.index(choice) if choice in extras else str(choice)
        return cls(
            denoiser, tuple(each.name for each in candidate.prior.constraints), candidate.noise_var, candidate.strength
        )

    def restored(self, settings: Settings) -> Candidate:
        name = self.denoiser
        if isinstance(name, int):
            ladder = (settings.candidates or ())[name : name + 1]
        else:  # patches start after total variation, as they did when they were chosen
            ladder = settings.denoisers or ("tv",) * name.endswith("-fast") + (name,)
        prior = replace(
            catalogue.prior_named(ladder), constraints=tuple(CONSTRAINTS[each] for each in self.constraints)
        )
        return Candidate(prior, self.noise_var, self.strength)


def offer_for(
    settings: Settings, lineup: Callable[[Survey], Lineup], last_step: LastStep | None, saved: SavedCandidate | None
) -> Offer:
    """`lineup` and `last_step` are the instrument's. With a `saved` candidate, nothing else is tried."""
    named = catalogue.prior_named(settings.denoisers) if settings.denoisers else None

    def with_users(survey: Survey) -> Lineup:
        ours = lineup(survey)
        extras = (
            replace(catalogue.prior_named((each,)), preference=catalogue.USERS, is_requested=True)
            for each in settings.candidates or ()
        )
        return replace(ours, priors=(*ours.priors, *extras))

    def only(survey: Survey) -> Candidate:
        noise = survey.model.noise.given
        return Candidate(named or _default_prior(survey, settings), noise and noise * survey.model.noise_unit)

    if settings.is_plain:
        return Offer(lineup, named, only)
    fixed = (lambda _: saved.restored(settings)) if saved else None
    return Offer(with_users, named, fixed, None if named else last_step)


def _default_prior(survey: Survey, settings: Settings) -> Prior:
    if settings.algorithm == "linear":
        return catalogue.SMOOTH if survey.is_smooth else catalogue.RIDGE
    return catalogue.prior_named(catalogue.default_ladder(survey.model.system.space, looks_smooth(survey.model)))


SCOUT = Offer(catalogue.usual_lineup, catalogue.TV, is_scout=True)
