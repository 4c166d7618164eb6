"""CT's noise level: from y alone, and from a residual."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct import sinogram
from vamp_recon.operators.tomograph import Tomograph

_ERROR_RUN, _LONG_RUN = 5, 15  # columns
_RED = 2  # times more in the long runs than in the short: no scintillator blurs so far
_ROWS = 16  # that stand for all


def estimate_noise(scanner: Tomograph, y: Array) -> float | None:
    if scanner.columns < sinogram.LEAST_COLUMNS:
        return None
    y, views = scanner.as_stack(y)[:: len(scanner.as_stack(y)) // _ROWS + 1], len(scanner.angles)
    if views >= sinogram.LEAST_VIEWS:  # stripes are accounted for apart
        y = (y - y.mean(axis=1, keepdims=True)) * (views / (views - 1)) ** 0.5
    return sum(sinogram.roughness(part) for part in (y.real, y.imag)) or None


def _powers(residual: Array, weights: Array, run: int, axis: tuple[int, ...] | None = None) -> Array:
    """Of the sums over runs of columns, for each column in them."""
    run = min(run, residual.shape[-1])
    sums = sum(np.moveaxis(sliding_window_view(residual, run, axis=-1), -1, 0))
    return np.asarray(
        np.average(abs(sums) ** 2, axis, weights[..., run // 2 :][..., : residual.shape[-1] - run + 1]) / run
    )


def _in_sample(y: Array) -> Array:
    sizes = abs(y)
    return np.asarray(np.minimum(sizes, np.quantile(sizes[:: len(sizes) // 256 + 1], 0.9)))


def noise_in(residual: Array, y: Array, rows: Array) -> float:
    """Over the rays that cross the object, and over runs of detectors if that shows more.

    Beam hardening and edge fringes are absent from air, and are not white.
    """
    counted = rows.any(axis=-1)
    residual, weights = residual[counted], _in_sample(y[counted]) * rows[counted] + 1e-20
    return float(max(_powers(residual, weights, run) for run in (1, _ERROR_RUN)))


def fresh_noise_in(scanner: Tomograph, residual: Array, y: Array) -> float:
    """The part of `noise_in` that is new in each view, and so is noise, however it is blurred or follows the signal."""
    if len(scanner.angles) < sinogram.LEAST_VIEWS or residual.shape != scanner.measurement_shape:
        return 0.0
    residual, y = (scanner.as_stack(each)[:: len(scanner.as_stack(y)) // _ROWS + 1] for each in (residual, y))
    fresh, weights = np.diff(residual, 2, axis=1) / 6**0.5, _in_sample(y)[:, 1:-1] + 1e-20
    single, short, long = (np.median(_powers(fresh, weights, run, (0, 2))) for run in (1, _ERROR_RUN, _LONG_RUN))
    return float(max(single, short)) if long < _RED * short else 0.0
