"""A raw CT scan as a problem. A few rows of every view are looked at first, and then all is read once, in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import map_coordinates, median_filter

from vamp_recon.arrays import Array
from vamp_recon.containers.stack import Blocks
from vamp_recon.errors import InputError, listed
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.ct.centre import Axis, axis_line, fan_axis, parallel_axis, without_faults
from vamp_recon.instruments.ct.detector import BLOCK_VALUES, Detector
from vamp_recon.instruments.ct.raw import RawScan
from vamp_recon.instruments.request import Request
from vamp_recon.operators.tomograph import is_full_turn

_SAMPLED_ROWS = 9
_BLANK = 0.25  # of the light in the frames on either side
_STEEPEST = 0.1  # columns a row
_ASTRAY = 3  # columns
_UNSURE = 0.5  # columns
_PLAINLY = 0.7  # the mismatch with the scan turning the other way, over that as it is given


@dataclass(frozen=True)
class _Alignment:
    angles: Array
    centre: float | None
    tilt: float  # columns a row


def _blank_frames(sample: Array) -> Array:
    """Those without a beam, or without a reading."""
    light = np.nan_to_num(np.exp(-sample).mean(axis=(1, 2)))
    return np.asarray(light < _BLANK * median_filter(light, 7, mode="mirror"))


def _aligned(
    raw: RawScan, detector: Detector, sample: Array, rows: Array, angles: Array, request: Request
) -> _Alignment:
    """From every view, whichever are kept. `rows` count from the middle one."""
    notes = request.notes
    given = raw.centre if request.centre is None else request.centre
    sinograms = [without_faults(each, not raw.distances) for each in sample.swapaxes(0, 1)]
    if raw.distances and raw.pitch:
        focal = raw.distances[1] / (raw.pitch * (request.bin or 1))
        onward, backward = ([fan_axis(each, sign * angles, focal) for each in sinograms] for sign in (1, -1))
        ratios = [
            second / first for (_, first), (_, second) in zip(onward, backward, strict=True) if 0 < first < np.inf
        ]
        if is_reversed := bool(ratios) and (
            np.median(ratios) < _PLAINLY or (max(ratios) < 1.02 and min(ratios) < _PLAINLY**0.5)
        ):
            angles = -angles
            notes.append("the scan's rotation is reversed, so its angles were negated")
        axes = [axis for axis, _ in (backward if is_reversed else onward)]
    else:
        axes = [parallel_axis(each, angles) for each in sinograms]
    axis, tilt = axis_line(rows, axes)
    stored = detector.stored_column(axis.centre)
    found = Axis(stored, axis.doubt * (detector.stored_column(axis.centre + 1) - stored))
    if given is not None:
        if axis.doubt <= _UNSURE and abs(detector.column_of(given) - axis.centre) > _ASTRAY:
            notes.append(
                f"Warning: the rotation axis is given as column {given:g}, but the data show {found.centre:.1f}"
            )
        return _Alignment(angles, detector.column_of(given), 0.0)
    if raw.is_batch or (raw.distances and len(rows) < 2):
        tilt = 0.0
    notes.append(f"{_found(found, axis.doubt > _UNSURE)}; --centre overrides that when importing")
    if tilt:
        degrees = np.rad2deg(np.arctan(tilt / detector.row_step))
        notes.append(
            f"straightened an axis with a tilt of {degrees:.2f}°, "
            f"or {tilt * np.ptp(rows):.1f} columns over the rows looked at"
        )
    return _Alignment(angles, axis.centre, tilt)


def _found(axis: Axis, is_unsure: bool) -> str:
    """In the file's own columns, as --centre takes it."""
    if axis.doubt == np.inf:
        return "Warning: found no rotation axis, and took the middle"
    if is_unsure:
        return f"Warning: the rotation axis is unsure: column {axis.centre:.1f} ± {axis.doubt:.1f}"
    return f"found the rotation axis at column {axis.centre:.2f}"


def _straightened(views: Array, alignment: _Alignment, are_neighbours: bool) -> Array:
    """Turned back by the tilt, which for a small angle is a shear along each axis."""
    if not alignment.tilt:
        return views
    rows, columns = np.indices(views.shape[1:], dtype=float)
    rows = np.clip(rows - alignment.tilt * (columns - (alignment.centre or 0)) * are_neighbours, 0, views.shape[1] - 1)
    places = [rows, columns + alignment.tilt * (rows - (views.shape[1] - 1) / 2)]
    if abs(alignment.tilt) > _STEEPEST:  # rows that are so far out of line cannot be interpolated between
        places = [np.rint(rows), columns + alignment.tilt * (np.rint(rows) - (views.shape[1] - 1) / 2)]
    return np.array([map_coordinates(view, places, order=3, mode="nearest") for view in views])


def problem_of(raw: RawScan, request: Request) -> Fields:
    count = raw.projections.shape[0]
    if len(raw.angles) != count:
        raise InputError(f"there are {len(raw.angles)} angles, but {count} views")
    if raw.is_offset and not is_full_turn(raw.angles):
        request.notes.append(
            "Warning: field_of_view is Half, but the scan is not a full turn, so part of the field is unseen"
        )
    detector = Detector(raw, request)
    (height, width), views = detector.shape, np.array(request.chosen("views", count))
    rows = (
        np.unique(np.linspace(0, height - 1, _SAMPLED_ROWS + 2)[1:-1].round().astype(int))
        if height > _SAMPLED_ROWS
        else np.arange(height)
    )
    sample = detector.read(raw.projections, np.arange(count), rows)
    detector.learn_values(sample, request)
    sample, detector.below_dark = detector.integrals(sample, rows), 0
    blank = _blank_frames(sample) & detector.is_counting
    if blank[views].any():
        request.notes.append(f"left out {blank[views].sum()} blank frame(s): view {listed(views[blank[views]])}")
    if not (views := views[~blank[views]]).size:
        raise InputError("every view that is kept is blank")
    alignment = _aligned(raw, detector, sample[~blank], rows - (height - 1) / 2, raw.angles[~blank], request)
    angles = alignment.angles[np.searchsorted(np.flatnonzero(~blank), views)]
    operator = _operator(raw, detector, request) | {
        "angles": angles,
        "angle_unit": "radians",
        "centre": alignment.centre,
    }
    is_cone = operator["kind"] == "cone"

    def laid_out(frames: Array) -> Array:
        return frames if is_cone else frames[:, 0] if height == 1 else frames.swapaxes(0, 1)

    def blocks() -> Iterator[tuple[tuple[slice, ...], Array]]:
        at_once = max(BLOCK_VALUES // (height * width), 1)
        for at in range(0, len(views), at_once):
            values = detector.integrals(detector.read(raw.projections, views[at : at + at_once]))
            index = (slice(None),) * (height > 1 and not is_cone) + (slice(at, at + at_once),)
            yield index, laid_out(_straightened(values, alignment, detector.row_step == 1))
        if detector.below_dark:
            request.notes.append(f"took {detector.below_dark} count(s) below the dark level as 0")

    fields = {
        "y": Blocks(laid_out(np.broadcast_to(0, (len(views), height, width))).shape, blocks()),
        "operator": operator,
    }
    if detector.is_counting:
        fields |= {"noise_model": "photons", "flat": laid_out(detector.flat[None])}
    spacing = operator["pitch"] * detector.row_step if operator["pitch"] and operator["kind"] == "radon" else None
    return fields | {"nonnegative": True, "geometry": {"unit": raw.unit, "slice_spacing": spacing}}


def _operator(raw: RawScan, detector: Detector, request: Request) -> Fields:
    fields: Fields = {"shape": request.shape, "pitch": raw.pitch and raw.pitch * (request.bin or 1)}
    if abs(request.columns.step or 1 if request.columns else 1) != 1:
        raise InputError("--columns takes no step; use --bin")
    is_volume = len(detector.rows) > 1 and not (raw.is_batch or request.batch) and detector.row_step == 1
    if raw.distances is None:
        return fields | {"kind": "radon", "axes": "z,y,x" if is_volume else None}
    fields |= {"source_distance": raw.distances[0], "detector_distance": raw.distances[1]}
    if not is_volume:
        return fields | {"kind": "fan"}
    # The central ray stays where it was on the whole detector.
    first, step = detector.rows[0].mean(), detector.rows[1].mean() - detector.rows[0].mean()
    return fields | {"kind": "cone", "centre_row": ((raw.projections.shape[1] - 1) / 2 - first) / step}
