"""The faults of real CT scans, as they show in a sinogram of (views, detectors)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array
from vamp_recon.instruments.outliers import neighbours

LEAST_VIEWS, LEAST_COLUMNS = 8, 24  # with fewer, a fault cannot be told from the object
_MAD_TO_SIGMA = 1.4826
_WILD_SCATTERS, _WILD_LOCALLY = 8, 5  # times the typical noise, and the larger departures nearby
_WILD_SHARES = 0.05, 0.3  # of the sinogram's range, downwards and upwards
_NEIGHBOURS = 7  # columns in the running median that a column is compared with


def shows_faults(sinogram: Array) -> bool:
    return sinogram.shape[-2] >= LEAST_VIEWS and sinogram.shape[-1] >= LEAST_COLUMNS


def roughness(values: Array) -> float:
    """The variance of white noise along the last axis, from the median size of fourth differences."""
    return float((_MAD_TO_SIGMA * np.median(abs(np.diff(values, 4)))) ** 2 / 70)


def bad_columns(sinogram: Array, centre: float) -> Array:
    """A mask of the detectors that are stuck, or stand far from their neighbours in nearly all views.

    A thin ring about the axis also stands out, but on both sides of it, and so is kept.
    """
    padded = np.pad(sinogram, ((0, 0), (_NEIGHBOURS // 2,) * 2), mode="edge")
    departures = sinogram - np.median(sliding_window_view(padded, _NEIGHBOURS, axis=1), axis=-1)
    usual, scatter = np.median(departures, axis=0), roughness(sinogram) ** 0.5
    stuck = (np.ptp(sinogram, axis=0) == 0) & (np.median(abs(departures), axis=0) > 0)
    suspect = abs(usual) > max(8 * scatter, 0.01 * float(np.ptp(np.median(sinogram, axis=0))))
    steady = np.quantile(departures * np.sign(usual), 0.1, axis=0) > 0.25 * abs(usual)
    columns = np.arange(len(suspect))
    opposite = [np.interp(2 * centre - columns + step, columns, usual, 0, 0) for step in (-1, -0.5, 0, 0.5, 1)]
    mirrored = np.max(opposite * np.sign(usual), axis=0) > 0.25 * abs(usual)
    varies = np.mean(np.ptp(sinogram, axis=0) > 0) > 0.99 * np.mean(~stuck) and not stuck.all()
    bad = (suspect & steady & ~mirrored) | (stuck & varies & (scatter > 0))
    return bad & (bad.mean() < 0.25)  # so many would be the sample's own doing


def bridge_columns(sinogram: Array, bad: Array) -> Array:
    """The sinogram with its bad columns interpolated from their neighbours."""
    columns = np.arange(len(bad))
    return np.array([np.interp(columns, columns[~bad], view[~bad]) for view in sinogram], sinogram.dtype)


def zingers(sinogram: Array) -> tuple[Array, Array]:
    """A mask of the rays that lie far beyond both their neighbours on the detector, and the mean of those.

    A thin dense feature does so too, but upwards, and a grain does so in most views.
    """
    padded = sinogram[:, np.r_[3, 2, : sinogram.shape[1], -3, -4]]  # an end is held against the next two
    left, right, wild = padded[:, 1:-3], padded[:, 3:-1], np.zeros(sinogram.shape, bool)
    walls = np.minimum(abs(left - padded[:, :-4]), abs(right - padded[:, 4:]))  # a real dip has steep sides
    beyond = sinogram - np.clip(sinogram, np.minimum(left, right), np.maximum(left, right))
    scatter, span = roughness(sinogram) ** 0.5, float(np.ptp(sinogram - beyond))
    places = np.nonzero(abs(beyond) > np.maximum(_WILD_SCATTERS * scatter, span * np.where(beyond < 0, *_WILD_SHARES)))
    # Where few photons arrive, the noise is stronger.
    wild[places] = abs(beyond[places]) > _WILD_LOCALLY * neighbours(abs(beyond), places, (2, 4))[:, -6]
    wild &= abs(beyond) > 2 * walls
    for lag in (-3, -2, 2, 3):  # and fine structure goes the other way too, close by
        wild &= beyond * (beyond + 2 * np.roll(beyond, lag, axis=1)) > 0
    wild[:, [0, -1]] &= sinogram[:, [0, -1]] < -_WILD_SCATTERS * scatter  # the sample may end there
    for sign in (1, -1):
        if (own := wild & (sign * beyond > 0)).any() and np.mean(
            (sign * beyond).max(axis=1) > 0.3 * np.median(abs(beyond[own]))
        ) > 0.7:
            wild &= ~own
    # The rays on either side of a zinger lie beyond theirs the other way, but by less.
    sizes = np.pad(abs(beyond), ((0, 0), (1, 1)))
    return wild & (abs(beyond) >= np.maximum(sizes[:, :-2], sizes[:, 2:])), (left + right) / 2


def _ends(sinogram: Array, inward: int = 0) -> Array:
    """(2, views): the mean of a few columns at either end of the detector, or of those `inward` widths further in."""
    width = max(2, sinogram.shape[1] // 40)
    return np.array([side[:, inward * width :][:, :width].mean(axis=1) for side in (sinogram, sinogram[:, ::-1])])


def air_levels(sinogram: Array) -> list[float | None]:
    """What each end of the detector reads, or None if it is not air: low, level, and alike in most views.

    Inside a wide sample the ends are level too, but they lie high above 0 for what rises between them.
    """
    (views, columns), outer, inner = sinogram.shape, _ends(sinogram), _ends(sinogram, 2)
    peak, noise = float(np.quantile(sinogram, 0.99) - min(sinogram.min(), 0)), roughness(sinogram) ** 0.5
    bulk, scatter = float(sinogram.mean(axis=0).max()), noise / max(2, columns // 40) ** 0.5
    levels: list[float | None] = []
    for ends, rise in zip(outer, np.median(inner - outer, axis=1), strict=True):
        level = float(np.median(ends))
        is_flat = abs(rise) < max(0.01 * abs(level), 0.003 * bulk) + 4 * scatter / views**0.5 + 0.3 * scatter
        is_low = level < 0.02 * min(peak, 2 * bulk) + 3 * scatter / views**0.5
        levels.append(level if is_low or (is_flat and level < 0.3 * (bulk - level)) else None)
    return levels


def air_offset(sinogram: Array, levels: list[float | None]) -> Array:
    """What each detector would read with no object, where that clearly is not 0."""
    known = [level for level in levels if level is not None]
    floor = max(roughness(sinogram) ** 0.5 / 2, 0.015 * float(np.ptp(sinogram)))  # less may be the sample's own scatter
    # A corner of the object can raise one end alone, so both must agree that there is an offset.
    if not known or min(map(abs, known)) < floor:
        return np.zeros(sinogram.shape[1], sinogram.dtype)
    return np.linspace(known[0], known[-1], sinogram.shape[1], dtype=sinogram.dtype)


def beam_drift(sinogram: Array, is_parallel: bool) -> Array | None:
    """For each view, what a change in the beam has added to it, if both ends of the detector are air and show it."""
    left, right = (ends - np.median(ends) for ends in _ends(sinogram))
    drift = np.where(abs(left) < abs(right), left, right)  # the sample may reach one end
    apart = _MAD_TO_SIGMA * np.median(abs(left - right)) + 1e-3 * float(np.ptp(sinogram))
    if drift.std() < 1.5 * apart:
        return None
    totals = sinogram.mean(axis=1)
    if is_parallel:  # every view then has the same total, which tells the drift with far less noise
        if (totals - drift).std() >= 0.7 * totals.std():
            return None
        drift = totals - np.median(totals - drift)
    return None if None in air_levels(sinogram - drift[:, None]) else np.asarray(drift)


def sample_radius(sinogram: Array, centre: float) -> float:
    """In columns, of the cylinder whose shadow falls off as this sample's does; infinite if it does not."""
    squares, offsets = np.quantile(sinogram, 0.25, axis=0) ** 2, (np.arange(sinogram.shape[1]) - centre) ** 2
    outer = offsets > 0.3 * offsets.max()
    if squares[[0, -1]].max() < 0.05 * squares.max():  # only its thin fringes overrun the detector
        return 0.0
    slope, middle = np.polyfit(offsets[outer], squares[outer].astype(float), 1)
    return float(np.sqrt(-middle / slope)) if slope < 0 < middle else np.inf


def fills_only_the_square(sinogram: Array, angles: Array) -> bool:
    """Whether the views along both image axes, and only those, catch the whole object, as for a square picture."""
    masses = sinogram.sum(axis=1)
    along_axes = masses[[np.argmin(abs(np.sin(angles))), np.argmin(abs(np.cos(angles)))]]
    return bool(along_axes.min() > 0.98 * masses.max() > 1.01 * masses.min())
