"""Where a scan's rotation axis lies, and which way it turns: as it is given, as its file says, or as its data show."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from math import atan2, inf

import numpy as np
from scipy.ndimage import uniform_filter

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.centre import Axis, axis_line, cone_axis, fan_axis, parallel_axis, without_faults
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import NEGLIGIBLE, RawScan
from vamp_recon.instruments.ct.straightening import Straightened, Straightening
from vamp_recon.instruments.request import Request

_ASTRAY = 1.2  # columns
_UNSURE = 0.5  # columns
_PLAINLY = 0.7  # the mismatch with the scan turning the other way, over that as it is given
_FAINT = 0.15  # of the contrast in the strongest row
_MOST_PASSES = 4
_SETTLED = 1.0  # pixels: a row that is off by less holds the same slice of the sample


@dataclass(frozen=True)
class Sample:
    """A few rows of every view that is not blank."""

    views: Array
    rows: Array  # among those that the detector keeps
    integrals: Array  # (views, rows, columns)


def _hold_the_sample(sinograms: list[Array]) -> Array:
    """In a row of air, noise can match itself by chance."""
    contrasts = np.array([uniform_filter(each, 3).std() for each in sinograms])
    return np.asarray(contrasts >= _FAINT * contrasts.max())


def _fan_axis(sinogram: Array, angles: Array, focal: float) -> Axis:
    return fan_axis(sinogram, angles, focal)[0]


def _is_reversed(sinograms: list[Array], angles: Array, focal: float) -> bool:
    sinograms = list(compress(sinograms, _hold_the_sample(sinograms)))
    onward, backward = ([fan_axis(each, sign * angles, focal)[1] for each in sinograms] for sign in (1, -1))
    pairs = [(first, second) for first, second in zip(onward, backward, strict=True) if 0 < min(first, second) < inf]
    ratios = [min(second, 1) / min(first, 1) for first, second in pairs]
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

    def _measured(self, sinograms: list[Array], needs_proof: bool) -> tuple[tuple[float, float], float, float]:
        """A place on the axis, its lean and that place's doubt, from rows that are straightened as things stand."""
        detector, now, angles = self._detector, self.straightening, self.angles[self._sample.views]
        find = partial(cone_axis if len(sinograms) > 1 else _fan_axis, focal=self._focal / detector.bin)
        axes = [
            (find if self._raw.distances else parallel_axis)(each, angles) if holds else Axis((each.shape[1] - 1) / 2)
            for each, holds in zip(sinograms, _hold_the_sample(sinograms), strict=True)
        ]
        axis, slope = axis_line(detector.heights[self._sample.rows] - self._middle, axes, needs_proof)
        ends = detector.place_of(axis.centre + np.array([0, slope]))
        (low, high), (left, right) = now.sources(self._middle + np.arange(2), ends)
        may_lean = slope and self._request.lean is None and not self._raw.is_batch
        return (low, left), atan2(right - left, (high - low) * now.aspect) if may_lean else now.lean, axis.doubt

    def _fit(self) -> float:
        """Rows cut across the slices of a leaning axis, so it is measured again once they are straightened.

        A lean that does not then shrink was the sample's own doing.
        """
        start, sinograms, last_move = self.straightening.lean, self._sinograms(), inf
        if self._raw.distances:
            self._check_direction(sinograms)
        first = place, lean, doubt = self._measured(sinograms, needs_proof=True)
        for _ in range(_MOST_PASSES):
            before = self.straightening  # a mere shift needs no second look
            before = before if self._raw.foot else before.through(place, before.lean, keeps_foot=False)
            self._move(place, lean)
            if (move := self.straightening.distance_from(before, self._detector)) <= _SETTLED:
                break
            if move > last_move / 2:
                self._move(first[0], start)
                return first[2]
            (place, lean, doubt), last_move = self._measured(self._sinograms(), needs_proof=lean == start), move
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
