"""Spare the runs that cannot win: before they start, and while they go."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, power
from vamp_recon.denoisers.base import Estimator, Level, with_divergence
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.prior import Prior
from vamp_recon.recon.solvers.base import best_constant

_MOST_SAMPLES = 2**14
_HOME_ADVANTAGE = 0.1  # of the input's variance: the leader has shaped its input to suit itself
_HEAVY = 0.1  # a noise level, as a share of y's variance
RACE_INTERVAL = 6  # iterations from one look at a run's score to the next
_COOLING = 0.85
_HORIZON = 6  # such looks, at the last pace


def is_out_of_reach(scores: Sequence[float], best: float, cooling: float) -> bool:
    """Whether a run's score falls too slowly to reach the best so far.

    `cooling` is its variance over that at the last look. While that falls, spikes may yet fall into place.
    """
    if len(scores) < 3 or cooling < _COOLING:
        return False
    least = min(scores[-2:])
    return least * min(least / min(scores[:-2]), 1) ** _HORIZON > best


class Screen:
    """Tries another prior's denoiser on the leader's last input, which costs no linear solve."""

    def __init__(self, plan: Plan, progress: Progress, is_best: bool) -> None:
        """The leader `is_best` unless a Gaussian prior scores better."""
        self._is_best = is_best
        assert progress.report is not None
        self._model, self._leader, self._progress, self._report = plan.model, plan.prior, progress, progress.report
        self._risks: dict[Prior, float] = {}

    def passes(self, prior: Prior) -> bool:
        model, noisy = self._model, self._report.noisy
        if model.held_out and prior.ladder[0] == self._leader.ladder[0]:  # a constraint shows its worth at once
            score = model.held_out.score(model.system.confined(self._estimator(prior, noisy)(noisy)))
            return score < prior.allowance * self._progress.history.scores[-1]
        if prior.is_gaussian and self._report.noise_var * model.system.measurements > _HEAVY * best_constant(model)[1]:
            return True  # many small effects pass for noise, and the leader's input has no trace of them
        if prior.pools_scales and (self._leader.is_sparse or not self._is_best):
            # A sparse leader has gathered each peak into a few spikes; and beside `smooth`, its score would flatter it.
            return self._is_best
        own = self._risk(self._leader)
        # A random operator whitens the input, and then a rival must be clearly better.
        margin = -_HOME_ADVANTAGE if model.is_image and model.system.traits.looks_random else _HOME_ADVANTAGE
        return bool(self._risk(prior) < own + margin * np.clip(min(own + 0.2, 1 - own), 0, 1))

    def _estimator(self, prior: Prior, noisy: Array) -> Estimator:
        model, space = self._model, self._model.system.space
        level = Level(self._report.var_to_denoiser * model.strength**2, None, model.signal_unit, model.nonnegative)
        tuned = prior.denoisers(replace(space, shape=noisy.shape))[0].tune(noisy, level)
        return (lambda values: np.maximum(tuned(values), 0)) if model.nonnegative else tuned

    def _risk(self, prior: Prior) -> float:
        """Stein's estimate of the denoiser's error on the middle of the input, as a share of its variance."""
        if prior not in self._risks:
            space, variance = self._model.system.space, self._report.var_to_denoiser
            side = int(_MOST_SAMPLES ** (1 / len(space.grid_axes)))
            middle = tuple(slice(max((length - side) // 2, 0), (length + side) // 2) for length in space.shape)
            noisy = np.ascontiguousarray(self._report.noisy[middle])
            estimate, slope = with_divergence(self._estimator(prior, noisy), noisy, variance, np.random.default_rng(0))
            self._risks[prior] = power(estimate - noisy) / variance + 2 * slope - 1
        return self._risks[prior]
