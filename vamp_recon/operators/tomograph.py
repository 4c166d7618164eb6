"""What parallel-, fan- and cone-beam CT share: a circular orbit, and a flat detector."""

from abc import abstractmethod
from copy import copy
from types import EllipsisType
from typing import Self

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Scattered

_OFFSET_SHARE = 0.25  # of the detector's width: an axis this near its edge makes an offset scan
_WEDGE, _LEAST_VIEWS = np.deg2rad(15), 16


def is_full_turn(angles: Array) -> bool:
    """Whether no gap between views is much wider than the others, or than a quarter turn."""
    gaps = np.diff(ordered := np.unique(angles % (2 * np.pi)), append=ordered[0] + 2 * np.pi)
    return bool(gaps.max() <= min(max(4 * gaps.mean(), np.pi / 18), np.pi / 2))


class Tomograph(Operator):
    """`angles` are in radians, and `centre` is the column on which the rotation axis falls."""

    single = True
    view_axis = 0  # of the measurements
    source_distance = detector_distance = np.inf
    centre_row = 0.0  # the one through the middle of the whole volume, of which this may be a slab
    pitch: float  # of the detector's pixels
    voxel: float

    def _set_orbit(self, angles: Array, columns: int, centre: float | None, shape: Shape | None) -> None:
        self.angles, self.columns, self.shape_is_default = angles, columns, shape is None
        self.centre = (columns - 1) / 2 if centre is None else centre
        if not np.isfinite(angles).all():
            raise InputError("/operator/angles must be finite")
        if not -0.5 <= self.centre <= columns - 0.5:
            raise InputError(f"/operator/centre is {centre:g}, but must be a detector index, 0 to {columns - 1}")
        near, self.reach = sorted((self.centre + 0.5, columns - 0.5 - self.centre))
        self.is_offset = near < _OFFSET_SHARE * columns and is_full_turn(angles)

    @property
    def default_side(self) -> int:
        """An offset scan sees a field that is wider than its detector."""
        return 2 * round(self.reach) if self.is_offset else self.columns

    def fan_angles(self, columns: Array) -> Array:
        return np.arctan((columns - self.centre) * self.pitch / self.detector_distance)

    @property
    def field_radius(self) -> float:
        """In voxels: how far from the axis the outermost ray passes."""
        if self.source_distance == np.inf:
            return self.reach * self.pitch / self.voxel
        return float(self.source_distance * np.sin(self.fan_angles(np.array(self.centre + self.reach)))) / self.voxel

    def wedge_order(self) -> Array | None:
        """The views from one end of their range to the other, if they leave a wedge of directions unmeasured."""
        order = np.argsort(turned := self.angles % np.pi, kind="stable")
        gaps = np.diff(turned[order], append=turned[order[0]] + np.pi)
        is_wedge = gaps.max() > max(_WEDGE, 6 * (np.pi - gaps.max()) / len(gaps)) and len(gaps) >= _LEAST_VIEWS
        return np.roll(order, -1 - gaps.argmax()) if is_wedge else None

    def as_stack(self, y: Array) -> Array:
        """A view of the measurements as (rows, views, columns)."""
        return y[None] if y.ndim == 2 else y if self.view_axis else y.swapaxes(0, 1)

    def from_stack(self, stack: Array) -> Array:
        return stack[0] if len(self.measurement_shape) == 2 else stack if self.view_axis else stack.swapaxes(0, 1)

    def only(self, wanted: Array) -> Operator:
        views: Array = np.any(self.as_stack(np.broadcast_to(wanted, self.measurement_shape)), axis=0).max(axis=1)
        if views.all() or not views.any():
            return self
        fewer = self.changed(self.signal_shape, views=views)
        return Scattered(fewer, (*[slice(None)] * self.view_axis, views), self.measurement_shape)

    def at_angles(self, angles: Array) -> Self:
        other = copy(self)
        other.angles = angles
        return other.changed(self.signal_shape)

    def recentred(self, shift: float) -> Self:
        """With its axis this many columns further on, as far as the detector reaches."""
        shift = float(np.clip(shift, -self.centre, self.columns - 1 - self.centre))
        return self.changed(self.signal_shape, (shift, -shift))

    @abstractmethod
    def changed(self, shape: Shape, margins: tuple[float, float] = (0, 0), views: Array | EllipsisType = ...) -> Self:
        """The same scanner with another grid about the same middle, more columns on either side, or fewer views."""

    @abstractmethod
    def smeared(self, filtered: Array) -> Array:
        """The back-projection of filtered back-projection: each view adds its value, weighted by distance."""
