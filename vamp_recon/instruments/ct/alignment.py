"""Where a scan's rotation axis lies, and which way it turns: as it is given, as its file says, or as its data show."""

from dataclasses import dataclass, replace
from math import atan2, inf

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.centre import Axis, axis_line, fan_axis, parallel_axis, without_faults
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import NEGLIGIBLE, RawScan
from vamp_recon.instruments.ct.straightening import Straightened, Straightening
from vamp_recon.instruments.request import Request

_ASTRAY = 3  # columns
_UNSURE = 0.5  # columns
_PLAINLY = 0.7  # the mismatch with the scan turning the other way, over that as it is given
_MOST_PASSES = 4
_SETTLED = 1.0  # pixels: a row that is off by less holds the same slice of the sample


@dataclass(frozen=True)
class Sample:
    """A few rows of every view that is not blank."""

    views: Array
    rows: Array  # among those that the detector keeps
    integrals: Array  # (views, rows, columns)


def _is_reversed(sinograms: list[Array], angles: Array, focal: float) -> bool:
    onward, backward = ([fan_axis(each, sign * angles, focal)[1] for each in sinograms] for sign in (1, -1))
    ratios = [second / first for first, second in zip(onward, backward, strict=True) if 0 < first < inf]
    return bool(ratios) and bool(np.median(ratios) < _PLAINLY or (max(ratios) < 1.02 and min(ratios) < _PLAINLY**0.5))


class Alignment:
    """From every view, whichever are kept. The axis's place is that at the middle of the kept rows."""

    def __init__(self, raw: RawScan, detector: Detector, sample: Sample, request: Request) -> None:
        self._raw, self._detector, self._sample, self._request = raw, detector, sample, request
        self._middle, self.angles = float(detector.heights.mean()), raw.angles
        _, height, width = raw.projections.shape
        self._focal = raw.distances[1] / raw.pitch if raw.distances and raw.pitch else inf
        foot = raw.foot or ((height - 1) / 2 if raw.distances else self._middle, (width - 1) / 2)
        aspect = raw.row_pitch / raw.pitch if raw.row_pitch and raw.pitch else 1.0
        self.straightening = Straightening(0.0 if raw.is_batch else raw.lean or 0.0, foot, 0.0, self._focal, aspect)
        doubt = self._fit()
        self._place(Axis(self.straightening.axis_at(self._middle), doubt * detector.bin))
        if raw.quarter_turns or (self.straightening.lean and not self.straightening.is_negligible(detector)):
            degrees = np.rad2deg(self.straightening.lean) + 90 * raw.quarter_turns
            request.notes.append(f"straightened an axis that leans by {degrees:.2f}°; --lean overrides that")

    def _move(self, place: tuple[float, float], lean: float) -> None:
        self.straightening = self.straightening.through(place, lean, self._raw.foot is not None)

    def _sinograms(self) -> list[Array]:
        integrals = self._sample.integrals
        if not self.straightening.is_negligible(self._detector):
            rows = Straightened(self._detector, self.straightening, self._sample.rows)
            integrals = rows.integrals(self._sample.views, order=1)
        return [without_faults(each, not self._raw.distances) for each in integrals.swapaxes(0, 1)]

    def _check_direction(self, sinograms: list[Array]) -> None:
        if not _is_reversed(sinograms, self.angles[self._sample.views], self._focal / self._detector.bin):
            return
        if self._raw.states_direction:
            self._request.notes.append(
                "Warning: the data fit a rotation the other way than the file says; if it is wrong, give its angles "
                "negated with --angles"
            )
        else:
            self.angles = -self.angles
            self._request.notes.append("the scan's rotation is reversed, so its angles were negated")

    def _fit(self) -> float:
        """Rows cut across the slices of a leaning axis, so it is measured again once they are straightened."""
        detector, may_lean = self._detector, self._request.lean is None and not self._raw.is_batch
        heights, doubt, has_leant = detector.heights[self._sample.rows] - self._middle, inf, False
        for count in range(_MOST_PASSES):
            sinograms, before = self._sinograms(), self.straightening
            if self._raw.distances and not count:
                self._check_direction(sinograms)
            angles, focal = self.angles[self._sample.views], self._focal / detector.bin
            axes = [
                fan_axis(each, angles, focal)[0] if focal < inf else parallel_axis(each, angles) for each in sinograms
            ]
            axis, slope = axis_line(heights, axes, needs_proof=not has_leant)
            ends = detector.place_of(axis.centre + np.array([0, slope]))
            (low, high), (left, right) = before.sources(self._middle + np.arange(2), ends)
            has_leant |= may_lean and slope != 0
            lean = atan2(right - left, (high - low) * before.aspect) if has_leant else before.lean
            self._move((low, left), lean)
            doubt, moved = axis.doubt, before.through((low, left), before.lean, False)
            if self.straightening.distance_from(before if self._raw.foot else moved, detector) < _SETTLED:
                break
        return doubt

    def _place(self, found: Axis) -> None:
        """A file's own figure may be stale or counted in another way, so it stands only where the data allow it."""
        detector, notes, given = self._detector, self._request.notes, self._request.centre
        is_sure, column = found.doubt <= _UNSURE * detector.bin, detector.flipped(found.centre)
        if given is not None:
            if is_sure and abs(given - column) > _ASTRAY * detector.bin:
                notes.append(f"Warning: the rotation axis is given as column {given:g}, but the data show {column:.1f}")
            return self._move((self._middle, detector.flipped(given)), self.straightening.lean)
        rise = found.centre - self.straightening.axis_at((self._raw.projections.shape[1] - 1) / 2)
        stated = min(
            (detector.flipped(each) + rise for each in self._raw.centres),
            key=lambda each: abs(each - found.centre),
            default=None,
        )
        if stated is not None and (not is_sure or abs(stated - found.centre) < max(3 * found.doubt, NEGLIGIBLE)):
            unsure = "" if is_sure else "Warning: the data do not show the rotation axis; "
            said = f"{unsure}took the file's rotation axis, at column {detector.flipped(stated):.2f}"
            self._move((self._middle, stated), self.straightening.lean)
        else:
            said = _found(replace(found, centre=column), is_sure)
            said += "" if stated is None else f", where the file has {detector.flipped(stated):.2f}"
        return notes.append(f"{said}; --centre overrides that when importing")


def _found(axis: Axis, is_sure: bool) -> str:
    """In the file's own columns, as --centre takes it."""
    if axis.doubt == inf:
        return "Warning: found no rotation axis, and took the middle"
    if not is_sure:
        return f"Warning: the rotation axis is unsure: column {axis.centre:.1f} ± {axis.doubt:.1f}"
    return f"found the rotation axis at column {axis.centre:.2f}"
