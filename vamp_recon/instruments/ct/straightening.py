"""Projections as a detector would have taken them whose columns lie along the rotation axis.

Places are (height, across), in pixels of the whole picture once any flips are undone.
"""

from dataclasses import dataclass, replace
from math import atan2, cos, inf, sin, tan

import numpy as np
from scipy.ndimage import map_coordinates

from vamp_recon.arrays import Array
from vamp_recon.containers.frames import Frames
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import NEGLIGIBLE, RawScan

_SPLINE_REACH = 4  # rows


def upright(raw: RawScan) -> RawScan:
    """Turned by whole quarters, which needs no interpolation, until its axis leans by at most 45°."""
    quarters = round((raw.lean or 0) / (np.pi / 2))
    for _ in range(quarters % 4):
        swapped = {"row": "column", "column": "row", "view": "view"}
        stacks = {
            name: replace(frames, axes=tuple(swapped[axis] for axis in frames.axes))
            for name in ("projections", "flats", "darks")
            if isinstance(frames := getattr(raw, name), Frames)
        }
        pitches = (raw.row_pitch, raw.pitch) if raw.row_pitch else (raw.pitch, None)
        raw = replace(
            raw, flips=(raw.flips[1], not raw.flips[0]), pitch=pitches[0], row_pitch=pitches[1], centres=(), foot=None
        )
        raw = replace(raw, **stacks)  # type: ignore[arg-type]
    return replace(raw, lean=raw.lean - quarters * np.pi / 2, quarter_turns=quarters) if raw.lean else raw


@dataclass(frozen=True)
class Straightening:
    """A turn about the `foot` of the beam; and where the axis lies beside that, a swing about the source to face it."""

    lean: float
    foot: tuple[float, float]
    offset: float = 0.0  # of the axis from the foot
    focal: float = inf  # the source's distance from the detector
    aspect: float = 1.0  # a pixel's height over its width

    @property
    def centre(self) -> float:
        """The axis's place across a straightened picture."""
        return self.foot[1] + self.offset

    @property
    def swing(self) -> float:
        return atan2(self.offset, self.focal)

    def axis_at(self, height: float) -> float:
        """Its place across the picture as it was taken."""
        return self.foot[1] + self.offset / cos(self.lean) + (height - self.foot[0]) * self.aspect * tan(self.lean)

    def through(self, place: tuple[float, float], lean: float, keeps_foot: bool) -> "Straightening":
        """For an axis through this place. Unless the foot is known, it is taken to lie on the axis."""
        across = place[1] + (self.foot[0] - place[0]) * self.aspect * tan(lean)
        if keeps_foot:
            return replace(self, lean=lean, offset=(across - self.foot[1]) * cos(lean))
        return replace(self, lean=lean, foot=(self.foot[0], across))

    def sources(self, heights: Array, across: Array) -> tuple[Array, Array]:
        """Where places of the straightened picture lie in the one that was taken."""
        side, up = across - self.centre, (heights - self.foot[0]) * self.aspect
        zoom = 1 / (cos(self.swing) - side / self.focal * sin(self.swing))
        side, up = self.offset + side * zoom / cos(self.swing), up * zoom
        return (
            self.foot[0] + (up * cos(self.lean) - side * sin(self.lean)) / self.aspect,
            self.foot[1] + side * cos(self.lean) + up * sin(self.lean),
        )

    def _rim(self, detector: Detector) -> Array:
        return np.array(self.sources(detector.heights[[0, -1], None], detector.across))

    def distance_from(self, other: "Straightening", detector: Detector) -> float:
        """The most that the two differ in where they take a value from, in binned pixels."""
        return float(abs(self._rim(detector) - other._rim(detector)).max()) / detector.bin

    def is_negligible(self, detector: Detector) -> bool:
        return self.distance_from(Straightening(0.0, self.foot), detector) <= NEGLIGIBLE


class Straightened:
    """The rows that a detector keeps, read with as many others as straightening them takes."""

    def __init__(self, detector: Detector, straightening: Straightening, rows: Array | slice = slice(None)) -> None:
        self.detector, self._rows, self._places = detector, rows, None
        if straightening.is_negligible(detector):
            return
        heights, across = straightening.sources(detector.heights[rows, None], detector.across)
        margin = _SPLINE_REACH * detector.bin
        self.detector = band = detector.spanning(heights.min() - margin, heights.max() + margin)
        # Beyond the detector's top and bottom, the sample is taken to go on along the axis.
        inside = np.clip(heights, band.heights[0], band.heights[-1])
        across = across + (inside - heights) * straightening.aspect * tan(straightening.lean)
        self._rows, self._places = (
            slice(None),
            [(inside - band.heights[0]) / band.rows.shape[1], band.column_of(across)],
        )

    def _resampled(self, frames: Array, order: int) -> Array:
        if self._places is None:
            return frames
        return np.array([map_coordinates(frame, self._places, order=order, mode="nearest") for frame in frames])

    @property
    def flat(self) -> Array:
        return np.asarray(self._resampled(self.detector.flat[None, self._rows], 1)[0])

    def integrals(self, views: Array, order: int = 3) -> Array:
        """(views, rows, columns), by splines of this order."""
        detector = self.detector
        blocks = (views[at : at + detector.views_at_once] for at in range(0, len(views), detector.views_at_once))
        return np.concatenate([self._resampled(detector.integrals(some, self._rows), order) for some in blocks])
