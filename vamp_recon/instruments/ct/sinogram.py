"""The faults of real CT scans, as they show in a sinogram of (views, detectors)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array
from vamp_recon.instruments.outliers import neighbours

_MAD_TO_SIGMA = 1.4826
_WILD_SCATTERS, _WILD_LOCALLY = 8, 5  # times the typical noise, and the larger departures nearby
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


def zingers(sinogram: Array) -> tuple[Array, Array]:
    """A mask of the rays that stand far from their neighbours on the detector, and what those neighbours read.

    A small dense grain does so too, but in most views, and always upwards.
    """
    from scipy.ndimage import median_filter

    medians = median_filter(sinogram, (1, 5), mode="mirror")
    departures, wild = sinogram - medians, np.zeros(sinogram.shape, bool)
    scatter = max(roughness(sinogram) ** 0.5, 1e-3 * float(np.ptp(medians)))
    places = np.nonzero(abs(departures) > _WILD_SCATTERS * scatter)
    nearby = neighbours(medians, places, (0, 2))
    # Where few photons arrive, the noise is stronger.
    local = np.maximum(neighbours(abs(departures), places, (2, 4))[:, -5], scatter)
    wild[places] = abs(departures[places]) > np.maximum(2 * (nearby[:, -1] - nearby[:, 0]), _WILD_LOCALLY * local)
    for sign in (1, -1):
        if (
            np.mean((sign * departures > 0.3 * np.median(abs(departures[wild])) if wild.any() else wild).any(axis=1))
            > 0.7
        ):
            wild &= sign * departures < 0
    return wild, medians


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
