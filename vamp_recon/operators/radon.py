"""Parallel-beam CT."""

from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import Self

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.projector import MARGIN, back_project, bands, blank_sinogram, project
from vamp_recon.operators.tomograph import Tomograph
from vamp_recon.space import Space


class Radon(Tomograph):
    """Line integrals at `angles` in radians, through pixels that are as wide as the detector's.

    With `slices`, the signal is a volume and the measurements are (slices, views, detectors). With a `pitch`, the
    signal is attenuation per that unit of length, and otherwise per pixel. Nothing is stored for each pixel and view.
    """

    kind = "radon"

    def __init__(
        self,
        angles: Array,
        detectors: int,
        centre: float | None = None,
        shape: Shape | None = None,
        slices: int | None = None,
        pitch: float | None = None,
    ) -> None:
        self._set_orbit(angles, detectors, centre, shape)
        stack, plane = (slices,) if slices else (), tuple(shape or (self.default_side,) * 2)
        if len(plane := plane[plane[:-2] == stack != () :]) != 2 or min(plane) < 1:
            raise InputError(f"/operator/shape is {shape}, but radon needs ({f'{slices}, ' * len(stack)}rows, columns)")
        axes = ("z", "y", "x")[not stack :]
        self._act_on(Space(stack + plane, axes, None if pitch is None else (pitch,) * len(axes)))
        self.measurement_shape, self.view_axis = (*stack, len(angles), detectors), len(stack)
        self.pitch = self.voxel = pitch or 1.0
        self.centre_row = ((slices or 1) - 1) / 2
        cos, sin = np.cos(angles, dtype=float), np.sin(angles, dtype=float)
        origin = self.centre - (plane[1] - 1) / 2 * cos + (plane[0] - 1) / 2 * sin
        steep = abs(cos) >= abs(sin)
        self._path = (self.pitch / np.maximum(abs(cos), abs(sin))).astype(np.float32)[:, None]
        # Views whose rays cross every row, then those that cross every column and so take the transpose.
        families = (steep, -sin, cos, False), (~steep, cos, -sin, True)
        self._families = [
            (views, np.stack([origin[views], per_row[views] / per_column[views], per_column[views]], 1), transposed)
            for views, per_row, per_column, transposed in families
            if views.any()
        ]

    def changed(self, shape: Shape, margins: tuple[float, float] = (0, 0), views: Array | EllipsisType = ...) -> Self:
        slices, pitch = shape[0] if len(shape) == 3 else None, self.pitch if self.space.spacing else None
        other = type(self)(
            self.angles[views], self.columns + round(sum(margins)), self.centre + margins[0], shape, slices, pitch
        )
        other.centre_row = self.centre_row
        return other

    def smeared(self, filtered: Array) -> Array:
        return self.adjoint(filtered) / self.pitch

    def forward(self, x: Array) -> Array:
        y = np.empty(self.measurement_shape, x.dtype)
        self._by_slices(self._forward, np.ascontiguousarray(x, np.float32), y)
        return y

    def adjoint(self, y: Array) -> Array:
        x = np.full(self.signal_shape, 0, np.float32)  # written at once: a page that is read first faults twice
        self._by_slices(self._adjoint, y, x)
        return x.astype(y.dtype, copy=False)

    @staticmethod
    def _by_slices(apply: Callable[[Array, Array], None], source: Array, target: Array) -> None:
        """Threads share the slices of a volume, or else the work on the one slice."""
        sources, targets = (each.reshape(-1, *each.shape[-2:]) for each in (source, target))
        list(threads.in_order(lambda at: apply(sources[at], targets[at]), range(len(sources))))

    def _forward(self, x: Array, y: Array) -> None:
        for views, geometry, transposed in self._families:
            sums = blank_sinogram(len(geometry), self.columns)
            list(threads.in_order(partial(_project, x, transposed, geometry, sums), threads.pieces(len(sums))))
            y[views] = sums[:, MARGIN : MARGIN + self.columns] * self._path[views]

    def _adjoint(self, y: Array, x: Array) -> None:
        for views, geometry, transposed in self._families:
            weighted = blank_sinogram(len(geometry), self.columns)
            weighted[:, MARGIN : MARGIN + self.columns] = y[views] * self._path[views]
            list(threads.in_order(partial(back_project, weighted, geometry, x, transposed), bands(x.shape[transposed])))


def _project(image: Array, transposed: bool, geometry: Array, sums: Array, views: slice) -> None:
    project(image, transposed, geometry[views], sums[views])
