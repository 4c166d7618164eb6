"""`l1wav`: wavelet soft thresholding, with each subband's threshold chosen by SURE."""

import warnings
from itertools import count
from typing import Any

import numpy as np
import pywt

from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Estimator, Level
from vamp_recon.denoisers.planes import in_opponent_colours
from vamp_recon.space import Space

_WAVELET, _MODE = "sym4", "periodization"
_SHIFTS = (0, 1, 6)  # averaging over shifted copies removes most of the ringing
_COARSEST = 4  # samples along an axis that are left undecomposed, at the least


def sure_threshold(coefficients: Array, variance: float) -> float:
    """The soft threshold with the least Stein's unbiased risk estimate, for real or circular complex noise."""
    sizes = np.sort(abs(coefficients).ravel()).astype(float) / variance**0.5
    number = sizes.size
    if np.mean(sizes**2) < 1 + (2 / number) ** 0.5:  # no signal shows, and SURE would only fit the noise
        return float(np.sqrt(2 * np.log(number + 1) * variance))
    sizes = np.concatenate([[0], sizes])
    kept = np.arange(number, -1, -1)
    slopes = kept
    if coefficients.dtype.kind == "c":  # across its direction, a coefficient shrinks by threshold/size
        inverses = np.append(np.cumsum(1 / np.maximum(sizes[:0:-1], 1e-30))[::-1], 0)
        slopes = kept - sizes * inverses / 2
    risks = np.cumsum(sizes**2) + kept * sizes**2 + 2 * slopes
    return float(sizes[np.argmin(risks)] * variance**0.5)


def _decompose(signal: Array) -> list[Any]:
    axes = [axis for axis, length in enumerate(signal.shape) if length >= 2 * _COARSEST] or [
        int(np.argmax(signal.shape))
    ]
    levels = int(np.log2(max(min(signal.shape[axis] for axis in axes) / _COARSEST, 2)))
    levels = min(levels, 5 if signal.ndim > 1 else 8)
    # PyWavelets is orthonormal only where every level halves exactly.
    padding = [(0, -length % 2**levels if axis in axes else 0) for axis, length in enumerate(signal.shape)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about wrapping, which is meant
        return [axes, *pywt.wavedecn(np.pad(signal, padding, mode="symmetric"), _WAVELET, _MODE, levels, axes)]


def _soft(values: Array, threshold: float) -> Array:
    sizes = np.maximum(abs(values), max(threshold, 1e-30))
    return values * (1 - threshold / sizes)


def tune_wavelet(_: Array, level: Level, space: Space) -> Estimator:
    thresholds: dict[tuple[int, int, str], float] = {}  # chosen on the first call, and kept for the probe

    def shrink(signal: Array, plane: int) -> Array:
        axes, coarse, *details = _decompose(signal)
        for depth, bands in enumerate(details):
            for name, band in bands.items():
                if (plane, depth, name) not in thresholds:
                    thresholds[plane, depth, name] = sure_threshold(band, level.variance)
                bands[name] = _soft(band, thresholds[plane, depth, name])
        whole = pywt.waverecn([coarse, *details], _WAVELET, _MODE, axes)
        return np.ascontiguousarray(whole[tuple(map(slice, signal.shape))])

    def spin(signal: Array, plane: int) -> Array:
        axes = tuple(range(signal.ndim))
        return np.mean([np.roll(shrink(np.roll(signal, by, axes), plane), -by, axes) for by in _SHIFTS], axis=0)

    def estimate(noisy: Array) -> Array:
        axis, planes = space.colour_axis, count()
        if axis is None:
            return spin(noisy, 0)
        return in_opponent_colours(lambda plane: spin(plane, next(planes)), noisy, axis)

    return estimate
