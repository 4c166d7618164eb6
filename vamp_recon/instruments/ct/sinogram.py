"""The faults of real CT scans, as they show in a sinogram of (views, detectors)."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array

_MAD_TO_SIGMA = 1.4826
_NEIGHBOURS = 7  # columns in the running median that a column is compared with


def roughness(values: Array) -> float:
    """The variance of white noise along the last axis, from the median size of fourth differences."""
    return float((_MAD_TO_SIGMA * np.median(abs(np.diff(values, 4)))) ** 2 / 70)


def bad_columns(sinogram: Array, centre: float) -> Array:
    """A mask of the detectors that are stuck, or stand far from their neighbours in most views.

    A thin ring about the axis also stands out, but on both sides of it, and so is kept.
    """
    padded = np.pad(sinogram, ((0, 0), (_NEIGHBOURS // 2,) * 2), mode="edge")
    departures = sinogram - np.median(sliding_window_view(padded, _NEIGHBOURS, axis=1), axis=-1)
    typical, scatter = abs(np.median(departures, axis=0)), roughness(sinogram) ** 0.5
    stuck = (np.ptp(sinogram, axis=0) == 0) & (np.median(abs(departures), axis=0) > 0)
    suspect = typical > max(8 * scatter, 0.01 * float(np.ptp(np.median(sinogram, axis=0))))
    columns = np.arange(len(suspect))
    mirrored = np.interp(2 * centre - columns, columns, np.convolve(suspect, np.ones(3), "same"), 0, 0) > 0
    varies = np.mean(np.ptp(sinogram, axis=0) > 0) > 0.99 * np.mean(~stuck) and not stuck.all()
    return (suspect & ~mirrored) | (stuck & varies & (scatter > 0))


def bridge_columns(sinogram: Array, bad: Array) -> Array:
    """The sinogram with its bad columns interpolated from their neighbours."""
    columns = np.arange(len(bad))
    return np.array([np.interp(columns, columns[~bad], view[~bad]) for view in sinogram], sinogram.dtype)


def air_levels(sinogram: Array) -> list[float | None]:
    """What each end of the detector reads, or None if it is not air: low, level, and alike in most views."""
    width, peak = max(2, sinogram.shape[1] // 40), float(np.quantile(sinogram, 0.99) - min(sinogram.min(), 0))
    allowed = 0.01 * peak + 3 * (roughness(sinogram) / width) ** 0.5
    levels: list[float | None] = []
    for side in (sinogram, sinogram[:, ::-1]):
        outer, inner = side[:, :width].mean(axis=1), side[:, width : 2 * width].mean(axis=1)
        level = float(np.median(outer))
        flat = abs(np.median(inner - outer)) < allowed / 2 and np.median(abs(outer - level)) < 2 * allowed
        levels.append(level if level < 0.02 * peak or (flat and level < 0.4 * peak) else None)
    return levels


def air_offset(sinogram: Array, levels: list[float | None]) -> Array:
    """What each detector would read with no object, where that clearly is not 0."""
    known = [level for level in levels if level is not None]
    floor = max(roughness(sinogram) ** 0.5, 0.002 * float(np.ptp(sinogram)))
    # A corner of the object can raise one end alone, so both must agree that there is an offset.
    if not known or min(map(abs, known)) < floor:
        return np.zeros(sinogram.shape[1], sinogram.dtype)
    return np.linspace(known[0], known[-1], sinogram.shape[1], dtype=sinogram.dtype)


def fills_only_the_square(sinogram: Array, angles: Array) -> bool:
    """Whether the views along both image axes, and only those, catch the whole object, as for a square picture."""
    masses = sinogram.sum(axis=1)
    along_axes = masses[[np.argmin(abs(np.sin(angles))), np.argmin(abs(np.cos(angles)))]]
    return bool(along_axes.min() > 0.98 * masses.max() > 1.01 * masses.min())


@dataclass(frozen=True)
class StripeFilter:
    """Whitens stripes: it scales what all views share by `weight`. It is its own adjoint."""

    weight: float

    @classmethod
    def fit(cls, sinogram: Array) -> "StripeFilter | None":
        shared = sinogram.mean(axis=0)
        stripes, noise = len(sinogram) * roughness(shared), roughness(sinogram - shared)
        if not stripes > 3 * noise > 0:
            return None
        # Rounded to a power of two, so that the slices of a scan mostly share one operator.
        return cls(2.0 ** round(np.log2(max(noise / stripes, 1e-4)) / 2))

    def __call__(self, values: Array, rows: Array) -> Array:
        shared = (values * rows).sum(axis=0) / int(rows.sum(axis=0).max())
        return values - rows * ((1 - self.weight) * shared).astype(values.dtype)
