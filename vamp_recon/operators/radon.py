"""Parallel-beam CT."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators import sinogram
from vamp_recon.operators.base import Operator, Scan
from vamp_recon.operators.projector import MARGIN, back_project, project, with_margins

_LEAST_VIEWS, _LEAST_DETECTORS = 8, 24  # with fewer, a fault cannot be told from the object
_ERROR_RUN = 5


def _pieces(length: int) -> list[slice]:
    size = -(-length // threads.count())
    return [slice(start, start + size) for start in range(0, length, size)]


class Radon(Operator):
    """Line integrals in pixel units, at `angles` in radians. Nothing is stored for each pixel and view."""

    single = True
    looks_random = False
    shift_invariant = True
    may_miss_pixels = True

    def __init__(self, angles: Array, detectors: int, centre: float | None = None, shape: Shape | None = None) -> None:
        self.signal_shape, self.measurement_shape = shape or (detectors, detectors), (len(angles), detectors)
        self.angles, self.centre = angles, (detectors - 1) / 2 if centre is None else centre
        if len(self.signal_shape) != 2 or min(self.signal_shape) < 1:
            raise InputError(f"/operator/shape is {shape}, but radon needs (rows, columns)")
        if not np.isfinite(angles).all():
            raise InputError("/operator/angles must be finite")
        if not -0.5 <= self.centre <= detectors - 0.5:
            raise InputError(f"/operator/centre is {centre:g}, but must be a detector index, 0 to {detectors - 1}")
        self._shape_is_default = shape is None
        cos, sin = np.cos(angles, dtype=float), np.sin(angles, dtype=float)
        origin = self.centre - (self.signal_shape[1] - 1) / 2 * cos + (self.signal_shape[0] - 1) / 2 * sin
        steep = abs(cos) >= abs(sin)
        self._path = (1 / np.maximum(abs(cos), abs(sin))).astype(np.float32)[:, None]
        # Views whose rays cross every row, then those that cross every column and so take the transpose.
        families = (steep, (origin, -sin, cos), False), (~steep, (origin, cos, -sin), True)
        self._families = [
            (views, np.stack(geometry, axis=1)[views], transposed)
            for views, geometry, transposed in families
            if views.any()
        ]

    def forward(self, x: Array) -> Array:
        y = np.empty(self.measurement_shape, x.dtype)
        for views, geometry, transposed in self._families:
            y[views] = self._project(with_margins(x.T if transposed else x), geometry)
        y *= self._path
        return y

    def adjoint(self, y: Array) -> Array:
        x, scaled = np.zeros(self.signal_shape, y.dtype), y * self._path
        for views, geometry, transposed in self._families:
            target = x.T if transposed else x
            target += self._back_project(with_margins(scaled[views]), geometry, target.shape)
        return x

    def _project(self, image: Array, geometry: Array) -> Array:
        detectors = self.measurement_shape[1]
        sums = with_margins(np.broadcast_to(np.float32(0), (len(geometry), detectors)))
        list(threads.in_order(lambda views: project(image, geometry[views], sums[views]), _pieces(len(geometry))))
        return sums[:, MARGIN : MARGIN + detectors]

    def _back_project(self, views: Array, geometry: Array, shape: Shape) -> Array:
        image = with_margins(np.broadcast_to(np.float32(0), shape))
        list(threads.in_order(lambda rows: back_project(views, geometry, rows.start, image[rows]), _pieces(shape[0])))
        return image[:, MARGIN : MARGIN + shape[1]]

    def holdout_shape(self) -> Shape:
        return (len(self.angles), 1)

    def estimate_noise(self, y: Array) -> float | None:
        if y.shape[1] < _LEAST_DETECTORS:
            return None
        if len(y) >= _LEAST_VIEWS:  # stripes are accounted for apart
            y = (y - y.mean(axis=0)) * (len(y) / (len(y) - 1)) ** 0.5
        return sum(sinogram.roughness(part) for part in (y.real, y.imag)) or None

    def noise_in(self, residual: Array, y: Array, rows: Array) -> float:
        """Over the rays that cross the object, and over runs of detectors if that shows more.

        Beam hardening and edge fringes are absent from air, and are not white.
        """
        weights, run = np.minimum(abs(y), np.quantile(abs(y), 0.9)) * rows + 1e-20, min(_ERROR_RUN, y.shape[1])
        sums = sliding_window_view(residual, run, axis=1).sum(axis=-1)
        singly = np.average(abs(residual) ** 2, weights=weights)
        return float(max(singly, np.average(abs(sums) ** 2, weights=weights[:, run // 2 :][:, : sums.shape[1]]) / run))

    def condition(self, y: Array, noise_known: bool) -> Scan:
        """Drop bad columns, zero the air, count stripes as noise, and make room for an object that is too wide."""
        views, detectors = y.shape
        if y.dtype.kind == "c" or views < _LEAST_VIEWS or detectors < _LEAST_DETECTORS:
            return Scan(self, y)
        notes, usable = [], None
        if 0 < (bad := sinogram.bad_columns(y, self.centre)).sum() < detectors / 4:
            y, usable = sinogram.bridge_columns(y, bad), ~bad
            notes.append(f"left out {bad.sum()} dead or faulty detector column(s)")
        levels = sinogram.air_levels(y)
        if (offset := sinogram.air_offset(y, levels)).any():
            y = y - offset
            notes.append("subtracted the level that air has at the detector's ends")
        operator, margin = self, 0
        if None in levels and self._shape_is_default and not sinogram.fills_only_the_square(y, self.angles):
            operator, margin = self._widened, (self._widened.signal_shape[0] - detectors) // 2
            notes.append("the object is wider than the detector, so the image is trustworthy only near the axis")
        inside = tuple(slice(margin, margin + length) for length in self.signal_shape)
        return Scan(operator, y, usable, sinogram.StripeFilter.fit(y), inside, tuple(notes))

    @cached_property
    def _widened(self) -> "Radon":
        detectors = self.measurement_shape[1]
        side = detectors + 2 * (detectors // 4)
        return Radon(self.angles, detectors, self.centre, (side, side))
