"""The one score, and the one rule by which candidates are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.noise_level import plainly_differ
from vamp_recon.recon.prior import Prior

CLEAR = 2  # times better than another prior, for one to have found structure that noise lacks
_REFUTED = 1.5  # the odds against a noise level that y contradicts
_NEAR = 1.25  # times the best score
_INFLATED, _MORE_FITTED = 10, 0.9  # a posterior variance, and the residual degrees of freedom, over a near rival's


@dataclass(frozen=True)
class Candidate:
    prior: Prior
    noise_var: float | None  # in the user's units; None to learn it
    strength: float = 1.0
    is_floored: bool = True  # a learned level stays above the instrument's bound
    is_preview: bool = False  # one iteration, which others start from
    is_stated: bool = False  # `noise_var` is the user's
    is_doubted: bool = False  # and both the survey and a learned level are far from it


@dataclass(frozen=True)
class Outcome:
    """How a candidate did, in the user's units. One that was screened out or diverged has no losses."""

    losses: Array | None = None  # squared errors in predicting measurements that were not fitted, a block at a time
    iterations: int = 0
    resolution: float = 0.0  # the least standard error, as a share of the score
    noise_var: float = 0.0  # the level that it ended on
    noise_shown: float = 0.0  # the one that its residual shows; 0 if too little of y is left unfitted to tell
    error_var: float = 0.0  # its own posterior variance; 0 if it has none
    error_share: float = 0.0  # of the estimate's power, as held-out measurements show it
    residual_dof: float = 1.0  # the share of y's degrees of freedom that it leaves unfitted

    @property
    def score(self) -> float:
        return inf if self.losses is None else float(self.losses.mean())

    def standard_error(self, other: "Outcome") -> float:
        """Of the difference between the two scores. Both predict the same blocks, so most of the noise cancels."""
        if self.losses is None or other.losses is None or not len(other.losses) == len(self.losses) > 1:
            return 0.0
        unit = max(self.score, other.score) or 1  # the user's units may be beyond what can be squared
        scatter = float(np.std((self.losses - other.losses) / unit, ddof=1)) / len(self.losses) ** 0.5
        return max(scatter * unit, self.resolution * min(self.score, other.score))


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    outcome: Outcome

    @property
    def is_refuted(self) -> bool:
        """Whether y contradicts its noise level: a stated one either way, and a learned one by a worse fit."""
        shown, level, candidate = self.outcome.noise_shown, self.outcome.noise_var, self.candidate
        if not shown:
            return candidate.is_doubted
        return plainly_differ(shown, level) and (candidate.is_stated or (candidate.noise_var is None and shown > level))

    @property
    def score(self) -> float:
        return self.outcome.score * self.candidate.prior.odds * (_REFUTED if self.is_refuted else 1)


def _fits_noise(trial: Trial, rival: Trial) -> bool:
    """Prediction cannot see noise that is fitted where A hardly measures, but the posterior variance can."""
    own, other = trial.outcome, rival.outcome
    return own.error_var > _INFLATED * other.error_var > 0 and own.residual_dof < _MORE_FITTED * other.residual_dof


def winner(trials: Sequence[Trial]) -> Trial:
    """The first, in order of preference, whose score is within one standard error of the best.

    A stated noise level is preferred to a learned one, and then the likelier prior.
    """
    near = [trial for trial in trials if trial.score <= _NEAR * min(each.score for each in trials)]
    sound = [trial for trial in trials if not any(_fits_noise(trial, rival) for rival in near)]
    best = min(sound, key=lambda trial: trial.score)
    tied = (trial for trial in sound if trial.score <= best.score + trial.outcome.standard_error(best.outcome))
    return min(tied, key=lambda trial: (not trial.candidate.is_stated, trial.candidate.prior.preference, trial.score))
