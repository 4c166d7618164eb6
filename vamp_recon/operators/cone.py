"""Fan- and cone-beam CT, with a flat detector on a circular orbit."""

from types import EllipsisType
from typing import Self

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.footprints import back_project, back_project_fan, blank_columns, project, project_fan, run_up
from vamp_recon.operators.tomograph import Tomograph
from vamp_recon.space import Space


class Cone(Tomograph):
    """Line integrals on a `detector` of (rows, columns), laid out as (views, rows, columns); `angles` are in radians.

    The source is `source_distance` from the axis and `detector_distance` from the detector, whose pixels are `pitch`
    apart. Lengths share one unit, and the signal is attenuation per that unit. The central ray lands on `centre` and
    `centre_row`, and `height` is how many voxels the signal's middle lies above it.
    """

    kind = "cone"

    def __init__(
        self,
        angles: Array,
        detector: Shape,
        source_distance: float,
        detector_distance: float,
        pitch: float,
        centre: float | None = None,
        centre_row: float | None = None,
        voxel: float | None = None,
        shape: Shape | None = None,
        height: float = 0.0,
    ) -> None:
        if not (
            0 < source_distance <= detector_distance < np.inf
            and 0 < pitch < np.inf
            and 0 < (1 if voxel is None else voxel) < np.inf
        ):
            raise InputError(
                "/operator needs a positive pitch and voxel, and a detector_distance (from the source) of at least the "
                "source_distance (to the axis)"
            )
        self._set_orbit(angles, detector[-1], centre, shape)
        self.source_distance, self.detector_distance, self.pitch = source_distance, detector_distance, pitch
        self.voxel, self.height = voxel or pitch * source_distance / detector_distance, height
        self._is_cone, self.rows = len(detector) == 2, detector[0] if len(detector) == 2 else 1
        self.centre_row = (self.rows - 1) / 2 if centre_row is None else centre_row
        shape = tuple(shape or (*detector[:-1], self.default_side, self.default_side))
        if len(shape) != len(detector) + 1:
            raise InputError(f"/operator/shape is {shape}, but {self.kind} needs ({'nz, ' * self._is_cone}ny, nx)")
        if np.hypot(shape[-2], shape[-1]) / 2 * self.voxel >= source_distance:
            raise InputError(
                f"/operator/shape {shape}, in voxels of {self.voxel:g}, reaches the source; check the units"
            )
        self._act_on(Space(shape, ("z", "y", "x")[-len(shape) :], (self.voxel,) * len(shape)))
        self.measurement_shape, self._planes = (len(angles), *detector), shape[0] if self._is_cone else 1
        self._turns = np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(float)
        edges = self.centre + 0.5, self.centre_row + 0.5, height - self._planes / 2
        self._scanner = np.array([source_distance / self.voxel, detector_distance / pitch, *edges], np.float32)
        across, up = np.arange(self.columns) - self.centre, np.arange(self.rows) - self.centre_row
        self.slant = np.sqrt(1 + np.add.outer(up**2, across**2) * (pitch / detector_distance) ** 2).astype(np.float32)

    def changed(self, shape: Shape, margins: tuple[float, float] = (0, 0), views: Array | EllipsisType = ...) -> Self:
        other, detector = (
            object.__new__(type(self)),
            (*self.measurement_shape[1:-1], self.columns + round(sum(margins))),
        )
        lengths = self.source_distance, self.detector_distance, self.pitch
        Cone.__init__(
            other,
            self.angles[views],
            detector,
            *lengths,
            self.centre + margins[0],
            self.centre_row,
            self.voxel,
            shape,
            self.height,
        )
        return other

    def planes_seen(self, rows: tuple[float, float], radius: float) -> tuple[float, float]:
        """The lowest and highest that rays between these rows get within `radius` of the axis, all in voxels."""
        depths = self.source_distance / self.voxel + np.array([[-radius], [radius]])
        heights = depths * (np.array(rows) - self.centre_row) * self.pitch / self.detector_distance
        return float(heights.min()), float(heights.max())

    def rows_seeing(self, heights: tuple[float, float], radius: float) -> tuple[float, float]:
        """The other way round."""
        depths = self.source_distance / self.voxel + np.array([[-radius], [radius]])
        rows = self.centre_row + np.array(heights) / depths * self.detector_distance / self.pitch
        return float(rows.min()), float(rows.max())

    def forward(self, x: Array) -> Array:
        signal, views = np.ascontiguousarray(x, np.float32), np.zeros(self.measurement_shape, np.float32)

        def work(some: slice) -> None:
            (project if self._is_cone else project_fan)(signal, self._scanner, self._turns[some], views[some])
            views[some] *= self.slant * self.voxel

        list(threads.in_order(work, threads.pieces(len(views))))
        return views.astype(x.dtype, copy=False)

    def adjoint(self, y: Array) -> Array:
        return self._back_projected(y, self.slant * self.voxel, 1)

    def smeared(self, filtered: Array) -> Array:
        zoom = self.detector_distance / self.source_distance * self.voxel / self.pitch
        return self._back_projected(filtered, zoom**-2, 2)

    def _back_projected(self, y: Array, weights: Array | float, fan_power: int) -> Array:
        x, height = np.zeros(self.signal_shape, np.float32), self.signal_shape[-2]
        if self._is_cone:
            views = blank_columns(len(y) * self.columns, self.rows).reshape(len(y), self.columns, -1)
            list(threads.in_order(lambda view: run_up(y[view] * weights, views[view]), range(len(y))))
        else:
            views = np.ascontiguousarray(y * weights, np.float32)

        def work(part: slice) -> None:
            if self._is_cone:
                back_project(views, self.rows, self._scanner, self._turns, x, part)
            else:
                back_project_fan(views, self._scanner, self._turns, (height - 1) / 2 - part.start, x[part], fan_power)

        list(threads.in_order(work, threads.pieces(height)))
        return x.astype(y.dtype, copy=False)


class Fan(Cone):
    """One plane and one detector row of a `Cone`: the measurements are (views, columns). It is ASTRA's `fanflat`."""

    kind = "fan"

    def __init__(
        self,
        angles: Array,
        columns: int,
        source_distance: float,
        detector_distance: float,
        pitch: float,
        centre: float | None = None,
        voxel: float | None = None,
        shape: Shape | None = None,
    ) -> None:
        super().__init__(angles, (columns,), source_distance, detector_distance, pitch, centre, None, voxel, shape)
