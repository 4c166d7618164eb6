"""A raw CT scan as a problem. A few rows of every view are looked at first, and then all is read once, in blocks."""

from collections.abc import Iterator
from dataclasses import replace
from math import cos

import numpy as np
from scipy.ndimage import median_filter

from vamp_recon.arrays import Array
from vamp_recon.containers.stack import Blocks
from vamp_recon.errors import InputError, listed
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.ct.alignment import Alignment, Sample
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import RawScan
from vamp_recon.instruments.ct.rough_lean import rough_lean
from vamp_recon.instruments.ct.straightening import Straightened, Straightening, upright
from vamp_recon.instruments.request import Request
from vamp_recon.operators.tomograph import is_full_turn

_SAMPLED_ROWS = 9
_BLANK = 0.25  # of the light in the frames on either side


def _blank_frames(sample: Array) -> Array:
    """Those without a beam, or without a reading."""
    light = np.nan_to_num(np.exp(-sample.clip(-50)).mean(axis=(1, 2)))
    return np.asarray(light < _BLANK * median_filter(light, 7, mode="mirror"))


def _sampled(raw: RawScan, request: Request) -> tuple[Detector, Sample]:
    detector, views = Detector(raw, request), np.arange(len(raw.angles))
    rows = np.arange(height := detector.shape[0])
    if height > _SAMPLED_ROWS:
        rows = np.unique(np.linspace(0, height - 1, _SAMPLED_ROWS + 2)[1:-1].round().astype(int))
    counts = detector.read(raw.projections, views, rows)
    detector.learn_values(counts)
    integrals = detector.converted(counts, rows)
    is_lit = ~(_blank_frames(integrals) & detector.is_counting)
    return detector, Sample(views[is_lit], rows, integrals[is_lit])


def _with_rough_lean(raw: RawScan, request: Request) -> RawScan:
    if raw.lean is not None or (degrees := rough_lean(raw, request)) is None:
        return raw
    if degrees > 45:
        request.notes.append(
            "the rotation axis is nearer horizontal than upright. The data do not tell its two ends apart: a --lean "
            "of 180° less gives the volume's mirror image"
        )
    return replace(raw, lean=float(np.deg2rad(degrees)))


def problem_of(raw: RawScan, request: Request) -> Fields:
    if len(raw.angles) != (count := raw.projections.shape[0]):
        raise InputError(f"there are {len(raw.angles)} angles, but {count} views")
    if abs(request.columns.step or 1 if request.columns else 1) != 1:
        raise InputError("--columns takes no step; use --bin")
    if raw.is_offset and not is_full_turn(raw.angles):
        request.notes.append(
            "Warning: field_of_view is Half, but the scan is not a full turn, so part of the field is unseen"
        )
    raw = upright(_with_rough_lean(raw, request))
    (detector, sample), views = _sampled(raw, request), np.array(request.chosen("views", count))
    if (blank := views[~np.isin(views, sample.views)]).size:
        request.notes.append(f"left out {blank.size} blank frame(s): view {listed(blank)}")
    if not (views := views[np.isin(views, sample.views)]).size:
        raise InputError("every view that is kept is blank")
    alignment = Alignment(raw, detector, sample, request)
    operator = _operator(raw, detector, alignment.straightening, request)
    operator |= {"angles": alignment.angles[views], "angle_unit": "radians"}
    is_cone, straightened = operator["kind"] == "cone", Straightened(detector, alignment.straightening)

    def laid_out(frames: Array) -> Array:
        return frames if is_cone else frames[:, 0] if detector.shape[0] == 1 else frames.swapaxes(0, 1)

    def blocks() -> Iterator[tuple[tuple[slice, ...], Array]]:
        source = straightened.detector
        source.below_dark = 0
        for at in range(0, len(views), source.views_at_once):
            some = slice(at, at + source.views_at_once)
            index = (slice(None),) * (detector.shape[0] > 1 and not is_cone) + (some,)
            yield index, laid_out(straightened.integrals(views[some]))
        if source.below_dark:
            request.notes.append(f"took {source.below_dark} count(s) below the dark level as 0")

    fields = {
        "y": Blocks(laid_out(np.broadcast_to(0, (len(views), *detector.shape))).shape, blocks()),
        "operator": operator,
    }
    if detector.is_counting:
        fields |= {"noise_model": "photons", "flat": laid_out(straightened.flat[None])}
    spacing = _row_spacing(raw, detector) if operator["kind"] == "radon" else None
    geometry = {"unit": raw.unit, "slice_spacing": spacing, "rows_run_up": raw.rows_run_up}
    return fields | {"nonnegative": True, "geometry": geometry}


def _row_spacing(raw: RawScan, detector: Detector) -> float | None:
    pitch = raw.row_pitch or raw.pitch
    return pitch and pitch * detector.row_step * detector.rows.shape[1]


def _operator(raw: RawScan, detector: Detector, straightening: Straightening, request: Request) -> Fields:
    pitch, is_turned = raw.pitch and raw.pitch * detector.bin, not straightening.is_negligible(detector)
    centre = straightening.centre if is_turned else straightening.axis_at(float(detector.heights.mean()))
    fields: Fields = {"shape": request.shape, "pitch": pitch, "centre": detector.column_of(centre)}
    is_volume = len(detector.rows) > 1 and not (raw.is_batch or request.batch) and detector.row_step == 1
    if raw.distances is None or pitch is None:
        spacing = [_row_spacing(raw, detector), pitch, pitch] if is_volume and pitch else None
        return fields | {"kind": "radon", "axes": "z,y,x" if is_volume else None, "spacing": spacing}
    source, distance = raw.distances[0] / cos(straightening.swing), raw.distances[1]
    fields |= {"source_distance": source, "detector_distance": distance}
    if not is_volume:
        return fields | {"kind": "fan"}
    # The central ray stays where it was on the whole detector, and the volume lies where the kept rows look.
    centre_row = (straightening.foot[0] - detector.heights[0]) / (detector.heights[1] - detector.heights[0])
    height = ((len(detector.rows) - 1) / 2 - centre_row) * pitch * source / distance
    return fields | {"kind": "cone", "centre_row": centre_row, "height": height}
