"""`peaks`: for spectra, which are near 0 but for peaks that are several samples wide, with tails.

Each sample is Gaussian, with the variance that it and its neighbours show.
"""

from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

from vamp_recon.arrays import Array, power
from vamp_recon.denoisers.base import Estimator, Level, with_divergence
from vamp_recon.space import Space

_WIDTHS = 0.7, 1.4, 2.8  # of the neighbourhood, in samples
_THRESHOLDS = 1, 2, 4  # on its power, over the noise's


def _shrunk(noisy: Array, variance: float, widths: list[float]) -> Array:
    nearby = gaussian_filter(abs(noisy) ** 2 / variance, widths)
    return noisy * (1 - 1 / np.maximum(nearby, 1))


def tune_peaks(noisy: Array, level: Level, space: Space) -> Estimator:
    """With the width and the threshold that have the least Stein's unbiased risk estimate."""

    def risk(estimator: Estimator) -> float:
        estimate, slope = with_divergence(estimator, noisy, level.variance, np.random.default_rng(0))
        return power(estimate - noisy) + 2 * slope * level.variance

    on_grid = np.isin(range(noisy.ndim), space.grid_axes)
    return min(
        (
            partial(_shrunk, variance=level.variance * threshold, widths=list(width * on_grid))
            for width in _WIDTHS
            for threshold in _THRESHOLDS
        ),
        key=risk,
    )
