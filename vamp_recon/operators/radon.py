"""Parallel-beam CT."""

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.projector import MARGIN, back_project, project, with_margins


def _pieces(length: int) -> list[slice]:
    size = -(-length // threads.count())
    return [slice(start, start + size) for start in range(0, length, size)]


class Radon(Operator):
    """Line integrals in pixel units, at `angles` in radians. Nothing is stored for each pixel and view."""

    single = True
    kind = "radon"

    def __init__(self, angles: Array, detectors: int, centre: float | None = None, shape: Shape | None = None) -> None:
        self.signal_shape, self.measurement_shape = shape or (detectors, detectors), (len(angles), detectors)
        self.angles, self.centre = angles, (detectors - 1) / 2 if centre is None else centre
        if len(self.signal_shape) != 2 or min(self.signal_shape) < 1:
            raise InputError(f"/operator/shape is {shape}, but radon needs (rows, columns)")
        if not np.isfinite(angles).all():
            raise InputError("/operator/angles must be finite")
        if not -0.5 <= self.centre <= detectors - 0.5:
            raise InputError(f"/operator/centre is {centre:g}, but must be a detector index, 0 to {detectors - 1}")
        self.shape_is_default = shape is None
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
