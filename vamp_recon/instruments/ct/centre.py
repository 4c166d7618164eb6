"""Find the rotation axis: its column, how sure that is, its lean, and for a fan which way the scan turns."""

from dataclasses import dataclass
from math import inf

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, map_coordinates

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.sinogram import (
    air_levels,
    bad_columns,
    beam_drift,
    bridge_columns,
    shows_faults,
    zingers,
)
from vamp_recon.operators.tomograph import is_full_turn

_WIDEST_GAP = np.deg2rad(6)
_SURE = 0.12  # columns, as a standard error: the centre of mass is only asked if mirrored views do worse
_UNMATCHED = 0.25  # of their variance, by which opposite rays may differ; in a row of air they differ by all of it
_LEAST_AVERAGED = 30  # views
_LEAST_LEAN = 0.5  # columns, from the first row to the last


@dataclass(frozen=True)
class Axis:
    centre: float
    doubt: float = inf  # the standard error, in columns


def without_faults(sinogram: Array, is_parallel: bool) -> Array:
    """For the search alone, which zingers, bad columns and a changing beam would each pull aside."""
    if not shows_faults(sinogram):
        return sinogram
    sinogram = bridge_columns(sinogram, bad_columns(sinogram, (sinogram.shape[1] - 1) / 2))
    sinogram = np.where(*zingers(sinogram), sinogram)
    drift = beam_drift(sinogram, is_parallel)
    return sinogram if drift is None else sinogram - drift[:, None]


def _view_at(sinogram: Array, angles: Array, angle: float) -> Array:
    """A view interpolated, or extrapolated, from the two nearest."""
    near, next_near = np.argsort(abs(angles - angle))[:2]
    share = (angle - angles[near]) / (angles[next_near] - angles[near])
    return sinogram[near] + (sinogram[next_near] - sinogram[near]) * share


def _mirror_mismatch(view: Array, opposite: Array) -> Array:
    """For each s, the squared difference of view[j] and opposite[s - j], over their variance where they overlap."""
    ones = np.ones(len(view))
    counts, squares = np.convolve(ones, ones), np.convolve(view**2, ones) + np.convolve(ones, opposite**2)
    sums = np.convolve(view, ones) + np.convolve(ones, opposite)
    floor = 0.01 * (view.var() + opposite.var()) * counts + 1e-30  # so that air does not match air
    return (squares - 2 * np.convolve(view, opposite) + floor) / (squares - sums**2 / (2 * counts) + floor)


def _vertex(values: Array, best: int) -> float:
    before, here, after = values[best - 1 : best + 2]
    return best + float(np.clip((before - after) / max(2 * (before - 2 * here + after), 1e-30), -0.5, 0.5))


def _doubt(views: Array, mirrored: Array) -> float:
    """Of the centre, from what views and their mirror images differ by. Smoothing ties 3.5 samples together."""
    slopes = np.gradient(views, axis=-1), np.gradient(mirrored, axis=-1)
    shared = float(np.sum(slopes[0] * slopes[1]))
    return float(np.sqrt(3.5 * np.sum(((views - mirrored) * sum(slopes) / 2) ** 2)) / shared / 2) if shared > 0 else inf


def _by_mirror(sinogram: Array, angles: Array) -> Axis:
    columns, span = np.arange(sinogram.shape[1]), float(np.ptp(angles))
    starts = (
        np.linspace(angles[0], angles[-1] - np.pi, min(1 + int((span / np.pi - 1) * len(angles) / 2), 32))
        if span > np.pi
        else [(angles[0] + angles[-1] - np.pi) / 2]
    )
    smooth = gaussian_filter1d(sinogram.astype(float), 1.0, axis=1)
    views, opposites = (np.array([_view_at(smooth, angles, at + turn) for at in starts]) for turn in (0, np.pi))
    mismatch = np.sum(list(map(_mirror_mismatch, views, opposites)), axis=0)
    margin = max(
        len(columns) // (20 if is_full_turn(angles) else 8), min(5, len(columns) // 2), 1
    )  # an offset scan overlaps little
    if mismatch[best := margin + int(np.argmin(mismatch[margin:-margin]))] > _UNMATCHED * len(views):
        return Axis(columns[-1] / 2)
    twice = _vertex(mismatch, best)
    shared = columns[abs(twice - columns - columns[-1] / 2) <= columns[-1] / 2]
    return Axis(
        twice / 2, _doubt(views[:, shared], np.array([np.interp(twice - shared, columns, each) for each in opposites]))
    )


def _by_mass(sinogram: Array, angles: Array) -> Axis:
    """The centre of mass traces a sinusoid about the axis, provided that the sample stays in view."""
    columns, levels = np.arange(sinogram.shape[1]), air_levels(sinogram)
    views = sinogram - np.median(sinogram[:, [0, 1, -2, -1]])
    if None in levels or not (views.sum(axis=1) > 0).all():
        return Axis(columns[-1] / 2)
    masses, design = (
        views @ columns / views.sum(axis=1),
        np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1),
    )
    centre, *_ = fit = (inverse := np.linalg.pinv(design)) @ masses
    doubt = np.sqrt(np.sum((masses - design @ fit) ** 2) / max(len(angles) - 3, 1e-9) * inverse[0] @ inverse[0])
    return (
        Axis(float(centre), float(doubt)) if columns[-1] / 8 < centre < 7 * columns[-1] / 8 else Axis(columns[-1] / 2)
    )


def parallel_axis(sinogram: Array, angles: Array) -> Axis:
    """Where opposite views mirror each other; or in a sparse or noisy scan, by the centre of mass."""
    angles, first = np.unique(angles, return_index=True)
    found = Axis((sinogram.shape[1] - 1) / 2)
    if min(len(angles), sinogram.shape[1]) < 4:
        return found
    if np.ptp(angles) > np.pi - _WIDEST_GAP:
        found = _by_mirror(sinogram[first], angles)
    return found if found.doubt < _SURE else min(found, _by_mass(sinogram[first], angles), key=lambda axis: axis.doubt)


def fan_axis(sinogram: Array, angles: Array, focal: float) -> tuple[Axis, float]:
    """Where each ray agrees with the one that runs back along it, and how badly. `focal` is D/pitch."""
    turned, first = np.unique((angles - angles.min()) % (2 * np.pi), return_index=True)
    smooth, count = gaussian_filter(sinogram[first].astype(float), (0, 1.0)), sinogram.shape[1]
    is_full, columns, some = is_full_turn(angles), np.arange(count), slice(None, None, len(turned) // 48 + 1)
    wrapped, places = np.vstack([smooth, smooth[:1]]), np.append(turned, 2 * np.pi)
    floor = 1e-3 * float(smooth.var()) + 1e-30  # so that air does not match air

    def pairs(centre: float) -> tuple[Array, Array]:
        near = columns[abs(2 * centre - columns - columns[-1] / 2) <= columns[-1] / 2]
        back = (turned[some, None] + np.pi - 2 * np.arctan((near - centre) / focal)) % (2 * np.pi)
        where = np.interp(back, places, np.arange(len(places))), np.broadcast_to(2 * centre - near, back.shape)
        seen = is_full | (back <= turned[-1])
        return smooth[some][:, near][seen], map_coordinates(
            wrapped, [each[seen] for each in where], order=1, mode="nearest"
        )

    def mismatch(centre: float) -> float:
        own, other = pairs(centre)
        return (
            float((np.mean((own - other) ** 2) + floor) / (own.var() + other.var() + floor)) if own.size > 16 else inf
        )

    step, reach = max(count / 128, 0.5), count * (0.45 if is_full else 0.2)
    centre = columns[-1] / 2
    while True:
        trials = centre + step * np.arange(-round(reach / step), round(reach / step) + 1)
        misses = np.array([mismatch(each) for each in trials])
        if not misses.min() < _UNMATCHED:
            return Axis(columns[-1] / 2), inf
        if step <= 0.125:
            return Axis(float(trials[misses.argmin()]), _doubt(*pairs(trials[misses.argmin()]))), float(misses.min())
        centre, reach, step = trials[misses.argmin()], step, step / 4


def cone_axis(sinogram: Array, angles: Array, focal: float) -> Axis:
    """Off the source's plane no ray runs back along another, but a full turn's mean view is still symmetric."""
    if is_full_turn(angles) and len(angles) >= _LEAST_AVERAGED:
        order = np.argsort(angles % (2 * np.pi))
        gaps = np.diff(turned := angles[order] % (2 * np.pi), append=turned[0] + 2 * np.pi)
        mean = np.average(sinogram[order], axis=0, weights=gaps + np.roll(gaps, 1))
        if (found := _by_mirror(np.stack([mean, mean]), np.array([0, np.pi]))).doubt < 4 * _SURE:
            return found
    return fan_axis(sinogram, angles, focal)[0]


def axis_line(rows: Array, axes: list[Axis], needs_proof: bool) -> tuple[Axis, float]:
    """The axis at row 0, and the columns that it moves from one row to the next: 0, if that lacks a needed proof."""
    centres, doubts = np.array([[axis.centre, max(axis.doubt, 0.02)] for axis in axes]).T
    good = doubts <= 4 * doubts.min()
    if not np.isfinite(doubts.min()):
        return axes[0], 0.0
    rows, centres, doubt = rows[good], centres[good], float(np.median(doubts[good]) / good.sum() ** 0.5)
    if len(rows) >= 3:
        first, second = np.triu_indices(len(rows), 1)
        slope = float(np.median((centres[second] - centres[first]) / (rows[second] - rows[first])))
        level = centres - slope * rows
        scatter = max(1.5 * float(np.median(abs(level - np.median(level)))), float(np.median(doubts[good])))
        if not needs_proof or abs(slope) * np.ptp(rows) > max(_LEAST_LEAN, 5 * scatter):
            return Axis(float(np.median(level)), doubt), slope
    return Axis(float(np.median(centres)), doubt), 0.0
