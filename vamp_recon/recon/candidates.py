"""Which priors and noise levels a run tries, and in what order."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from math import inf, pi
from typing import TypeVar

from vamp_recon.recon.plan import Ladder
from vamp_recon.recon.scan import Traits
from vamp_recon.space import Space

NAMED = ""  # as a prior: the ladder that the user gave


@dataclass(frozen=True)
class Candidate:
    prior: str  # a denoiser's name with any aids, as in bm3d+phase
    noise_var: float | None  # in the user's units; None to learn it
    strength: float = 1.0
    is_floored: bool = True  # a learned level stays above the instrument's bound
    screened: bool = False  # it is run only if it denoises the leader's input nearly as well as the leader does
    reheats: bool = False  # it starts at the variance that the leader's held-out errors call for
    follows: tuple[str, ...] = ()  # it may only carry on from these priors' runs
    quick: bool = False  # one iteration will do, to show what a Gaussian prior gives

    def varied(self, **changes: object) -> "Candidate":
        return replace(Candidate(self.prior, self.noise_var, self.strength, self.is_floored), **changes)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Trial:
    """How a candidate did, in the user's units. One that was screened out or diverged has an infinite score."""

    candidate: Candidate
    score: float  # its error in predicting a measurement that it has not seen
    iterations: int = 0
    noise_var: float = 0.0  # the level that it ended on
    noise_shown: float = 0.0  # and the one that its residual shows
    is_telling: bool = False  # enough of y is left unfitted for that to be trusted
    evidence: float = 0.0  # log p(y), under a Gaussian prior that is solved exactly
    error_var: float = 0.0  # its own measure of its error, where no measurements are held out
    error_share: float = 0.0  # of the estimate's power, as held-out measurements show it


@dataclass(frozen=True)
class Verdict:
    winner: Trial
    keeps_noise: bool = False  # the final run keeps to the level that the rehearsal ended on
    notes: tuple[str, ...] = ()

    @property
    def finalist(self) -> Candidate:
        candidate = self.winner.candidate
        return candidate.varied(noise_var=self.winner.noise_var if self.keeps_noise else candidate.noise_var)


Outcome = TypeVar("Outcome")
Trying = Generator[Candidate, Trial, Outcome]  # yields each candidate in turn, and is sent back its trial


def _rank(trial: Trial) -> int:
    """How likely a prior is to suit an image. A likelier one needs less of a margin to win."""
    name = trial.candidate.prior
    return 0 if name in ("ridge", "smooth") else 2 if name.startswith(("bm3d", "bm4d")) else 1


def _likeliest(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.evidence)


def patch_priors(space: Space) -> list[str]:
    """The likeliest first. On a moving grid, the quick forms end as well as the full ones."""
    if len(space.grid_axes) < 3 or min(space.shape) < 2:
        return ["bm3d-fast"]
    return ["bm4d-series"] if space.axes[0] == "t" else ["bm4d-fast"] * (min(space.shape) >= 4) + ["bm3d-fast"]


def favourite(space: Space, is_smooth: bool) -> str:
    """The prior for a run that tries no other."""
    return patch_priors(space)[0] if space.is_image else "l1wav" if is_smooth else "gm"


def ladder_of(prior: str) -> Ladder:
    """For the papers' algorithms, whose grid stays still: a quick form is followed by its full one."""
    return (prior, prior.removesuffix("-fast")) if prior.endswith("-fast") else (prior,)


@dataclass(frozen=True)
class Choice:
    """The rules by which a run chooses."""

    space: Space
    traits: Traits
    is_smooth: bool  # as far as Aᴴy shows
    trusts_spikes: bool  # the operator mixes single samples, so the score of a prior on them can be believed
    lit_share: float | None  # of photon counts: about what part of the field is lit
    is_named: bool
    is_exact: bool  # Gaussian priors are solved in one step
    is_redundant: bool  # a 1-D signal with more measurements than unknowns, so that a better fit is not by chance
    is_rehearsed: bool
    is_open: bool  # no noise level is stated, and the residual says little of the model's own error
    stated: float | None
    is_forced: bool  # the stated level came from --noise-var
    bound: float | None  # on the noise, from the instrument
    margin: float  # the share by which a score must beat the leader's; in a tie, the simpler prior stays
    unlikely: float = 3  # times better, for a prior that goes against what the Gaussian ones show of neighbours
    clearly: float = 1.5  # the same, for a step that can do harm where the score does not look
    earns: float = 0.06  # of the score above the noise, for patches to beat a simpler prior
    dark_ground: float = 0.5  # the lit share below which scores cannot tell, and multiplicative steps do best
    decisive: float = 5  # in log evidence
    close: float = 1.1  # of the leader's score: tuning may yet turn the order
    quieter: float = 0.25  # from one noise level to the next
    both: tuple[float, float] = 0.5, 0.6  # the same for the level and the strength, where they are lowered together
    worthwhile: float = 0.05  # of the score; after a step that gains less, the next one loses
    plainly: float = 3  # times off, for a stated noise level
    plainly_better: float = 0.8  # the score with the estimate, over that with the stated level

    def better(self, leader: Trial | None, trial: Trial) -> Trial:
        """Fitting noise in directions that y hardly sees costs little in the score, but shows in the error."""
        if leader is None:
            return trial
        is_wild = trial.error_var > self.unlikely * leader.error_var > 0
        if (
            self.space.is_image
            and not is_wild
            and _rank(trial) != _rank(leader)
            and max(trial.score, leader.score) < inf
        ):
            simpler, likelier = sorted((leader, trial), key=_rank)
            return likelier if likelier.score < simpler.score - self._handicap(simpler) else simpler
        return trial if trial.score * (self.unlikely if is_wild else 1) < (1 - self.margin) * leader.score else leader

    def _handicap(self, rival: Trial) -> float:
        """Patches can weave a fine grain into fibres. Held-out measurements show such a grain by a lowered strength."""
        if _rank(rival) == 0 or (self.is_rehearsed and rival.candidate.strength == 1):
            return 0.0
        noise = (self.bound or inf) * (2 / pi if self.is_rehearsed else 1)  # a rehearsal scores the mean miss
        return self.earns * max(rival.score - noise, 0)

    def programme(self) -> Trying[Verdict]:
        linear = yield from self._gaussian(self.stated)
        if self.stated is None:
            return Verdict((yield from self._priors(None, linear)), self.is_open and self.is_rehearsed)
        bound = self.bound or self.stated
        is_doubted, is_refuted = not bound / self.plainly <= self.stated <= bound * self.plainly, False
        free = (yield from self._gaussian(None)) if self.is_exact or is_doubted else []
        if self.is_exact:
            is_doubted = is_refuted = _likeliest(free).evidence > _likeliest(linear).evidence + self.decisive / 2
        if is_doubted:
            learned = yield from self._priors(None, free)
            return self._between((yield learned.candidate.varied(noise_var=self.stated)), learned, is_refuted)
        stated = yield from self._priors(self.stated, linear)
        if stated.score == inf or self._suits(stated):
            return Verdict(stated)
        return self._between(stated, (yield stated.candidate.varied(noise_var=None)), False)

    def _gaussian(self, noise_var: float | None) -> Trying[list[Trial]]:
        if self.is_exact:
            return [(yield Candidate("ridge", noise_var)), (yield Candidate("smooth", noise_var))]
        return (
            [] if self.is_named else [(yield Candidate("smooth" if self.is_smooth else "ridge", noise_var, quick=True))]
        )

    def _priors(self, noise_var: float | None, gaussians: list[Trial]) -> Trying[Trial]:
        if self.is_named:
            named = yield from self._tuned((yield Candidate(NAMED, noise_var)))
            return (yield from self._unfloored(named, named))
        linear, best, tried = _likeliest(gaussians), None, []
        smoothness = gaussians[-1].evidence - gaussians[0].evidence
        is_smooth = smoothness > self.decisive if self.is_exact else self.is_smooth
        if self.lit_share is not None and self.lit_share < self.dark_ground:
            return self.better(linear, (yield Candidate("rl", noise_var)))
        if self._has_aids and self.traits.is_one_sided and is_smooth:
            return self.better(linear, (yield from self._partial_fourier(noise_var)))
        for prior, is_likely in self._nonlinear(is_smooth):
            follows = self.is_open and self.is_rehearsed and best and best.candidate.prior != "gm"
            level = best.noise_var if best and follows else noise_var
            # A leader that has not found the signal has no input worth trying others on.
            is_lost = (
                not (self.space.is_image or self.is_exact) and self.clearly * (best or linear).score > linear.score
            )
            trial = yield Candidate(
                prior,
                level,
                screened=not (is_likely or is_lost or (prior == "gm" and self.trusts_spikes)),
                reheats=True,
                is_floored=prior != "gm",
            )
            is_unlikely = is_smooth and not self.trusts_spikes if prior == "gm" else smoothness < -self.decisive
            odds = 1 / self.plainly_better if self.is_redundant and not self.is_exact else self.unlikely
            if not is_unlikely or odds * trial.score < min(linear.score, (best or linear).score):
                tried.append(trial)
                best = self.better(best, trial)
        assert best is not None
        # Patches suffer most from a level that is too high, so they are tuned however far behind.
        for trial in [each for each in tried if each.score < self.close * best.score or _rank(each) == 2]:
            best = self.better(best, (yield from self._tuned(trial)))
        for trial in [each for each in tried if each is best or each.candidate.prior == "tv"]:
            best = yield from self._unfloored(trial, best)
        best = yield from self._aided(best)
        if not self.is_exact:
            linear = self.better(linear, (yield linear.candidate.varied(screened=True)))
        return self.better(linear, best)

    def _nonlinear(self, is_smooth: bool) -> list[tuple[str, bool]]:
        """Each with whether it is likely enough to be run unscreened."""
        if not self.space.is_image:
            likely, others = (["l1wav", "tv"], ["gm"]) if is_smooth else (["gm"], ["l1wav", "tv"])
        else:
            patches, *others = (f"{name}{'+dark' * self._has_aids}" for name in patch_priors(self.space))
            # Total variation is a quick first stage, except for MRI, where the linear step is the slow part.
            likely, others = ([patches], [*others, "tv"]) if self._has_aids else (["tv", patches], others)
            likely, others = (likely, [*others, "l1wav", "gm"]) if is_smooth else (["gm", *likely], [*others, "l1wav"])
        return [(prior, prior in likely) for prior in likely + others] + [("rl", True)] * (self.lit_share is not None)

    @property
    def _has_aids(self) -> bool:
        return self.traits.has_phase and self.is_rehearsed

    def _unfloored(self, trial: Trial, best: Trial) -> Trying[Trial]:
        """The instrument's bound on the noise may be sharp detail, which a prior that suits it then predicts."""
        if (
            trial.candidate.noise_var is not None
            or not trial.candidate.is_floored
            or not trial.noise_shown < self.plainly_better * (self.bound or 0) <= trial.noise_var
            or self.is_open
        ):
            return best
        freed = yield trial.candidate.varied(is_floored=False)
        return freed if self.clearly * freed.score < best.score else best

    def _aided(self, best: Trial) -> Trying[Trial]:
        """With a smooth phase, and with or without an empty background, as that predicts better."""
        if not self.is_rehearsed or best.candidate.prior == "gm" or best.score == inf:
            return best
        if self._has_aids:
            best = self.better(
                best, (yield best.candidate.varied(prior=f"{best.candidate.prior}+phase", screened=True))
            )
        if "+dark" in (prior := best.candidate.prior):
            return self.better(best, (yield best.candidate.varied(prior=prior.replace("+dark", ""), screened=True)))
        return (
            self.better(best, (yield best.candidate.varied(prior=f"{prior}+dark", screened=True)))
            if self.traits.has_background
            else best
        )

    def _partial_fourier(self, noise_var: float | None) -> Trying[Trial]:
        """From a high variance, a smooth phase fills the missing side. Where it is rough, that invents detail."""
        patches = f"{patch_priors(self.space)[0]}+dark"
        mirrored = yield Candidate(f"{patches}+phase", noise_var)
        best = yield Candidate("tv", noise_var, follows=("smooth",))
        for prior in (patches, f"{patches}+phase"):
            best = self.better(best, (yield Candidate(prior, noise_var, follows=("tv", patches))))
        return mirrored if self.clearly * mirrored.score < best.score else best

    def _tuned(self, best: Trial) -> Trying[Trial]:
        """Lower the noise level and the strength, for as long as unseen measurements are predicted better.

        The level starts high, since at too low a level BM3D weaves the model's errors into false texture. And fine
        grain looks like noise to any denoiser.
        """
        if not (self.is_open and self.is_rehearsed) or best.candidate.prior == "gm" or best.score == inf:
            return best
        is_level_alone = self.is_named or self.traits.looks_random
        lowered = yield from self._walked(best, *((self.quieter, 1.0) if is_level_alone else self.both))
        if lowered is not best or not self.traits.looks_random:
            return lowered
        # A random operator's residual can hide heavy noise.
        raised = yield from self._walked(best, 1 / self.quieter, 1.0)
        return raised if raised.score < (1 - self.worthwhile) * best.score else best

    def _walked(self, best: Trial, level: float, strength: float) -> Trying[Trial]:
        while True:
            last = best
            trial = yield last.candidate.varied(
                noise_var=last.noise_var * level, strength=last.candidate.strength * strength
            )
            if (best := self.better(last, trial)).score >= (1 - self.worthwhile) * last.score:
                return best

    def _suits(self, stated: Trial) -> bool:
        return stated.noise_var / self.plainly <= stated.noise_shown <= stated.noise_var * self.plainly

    def _between(self, stated: Trial, learned: Trial, is_refuted: bool) -> Verdict:
        """The stated noise level stands, unless y plainly disagrees with it."""
        given, found = self.stated or 0.0, learned.noise_var
        is_near = given / self.plainly < found < given * self.plainly
        # A run that fits nearly all of y cannot vouch for its own level, so the other's residual speaks for it.
        is_contradicted = (
            not self._suits(stated)
            if stated.is_telling
            else learned.is_telling and learned.noise_shown > given * self.plainly
        )
        is_unfit = not is_near and (is_refuted or is_contradicted)
        enough = 1 / self.plainly_better if is_unfit else self.plainly_better
        is_wild = stated.error_var > self.unlikely * learned.error_var > 0
        allowance = self.unlikely if is_wild and is_unfit else 1
        # Nor does its residual give a score, where the instrument shows the same noise as the other's does.
        if (
            is_unfit
            and not (stated.is_telling or self.is_rehearsed)
            and learned.noise_shown > self.plainly_better * (self.bound or inf)
        ):
            allowance = inf
        if not learned.score < enough * stated.score * allowance or (is_near and self.is_forced):
            return Verdict(stated)
        if is_near:
            return Verdict(learned)
        if self.is_forced:
            return Verdict(
                stated, notes=(f"Warning: --noise-var is {given:.3g}, but y shows {found:.3g}; leave it out",)
            )
        return Verdict(
            learned, notes=(f"used the noise variance that y shows, {found:.3g}, and not noise_var's {given:.3g}",)
        )
