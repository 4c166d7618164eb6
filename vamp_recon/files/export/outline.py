"""What is to be exported, apart from its values. It is known before the solve, as is whether a format holds it."""

from dataclasses import dataclass
from math import prod

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.files.geometry import Geometry
from vamp_recon.space import Space


@dataclass(frozen=True)
class Outline:
    shape: Shape  # of any items, and then of one signal
    space: Space
    geometry: Geometry
    itemsize: int
    is_shard: bool = False
    is_one_item: bool = False  # of a batch

    @property
    def is_whole(self) -> bool:
        return not (self.is_shard or self.is_one_item)

    @property
    def plane_shape(self) -> Shape:
        """A picture with its colours, or a whole 1-D signal."""
        axes = len(self.space.shape)
        return self.shape[-(axes if self.space.colour_axis is not None else min(axes, 2)) :]

    @property
    def leading(self) -> Shape:
        """The lengths of the axes before those: items, and frames or slices."""
        return self.shape[: -len(self.plane_shape)]

    @property
    def plane_count(self) -> int:
        return prod(self.leading)

    @property
    def is_rgb(self) -> bool:
        return self.space.colour_axis is not None and self.plane_shape[self.space.colour_axis] == 3

    @property
    def voxel(self) -> tuple[float, float, float] | None:
        """The steps between slices, rows and columns, if they are known."""
        space, geometry = self.space, self.geometry
        if space.spacing is None or not space.is_image:
            return None
        steps = [step for name, step in zip(space.axes, space.spacing, strict=True) if name in "zyx"]
        between = float(np.linalg.norm(np.array(geometry.affine)[:3, 2])) if geometry.affine else geometry.slice_spacing
        return steps[0] if len(steps) == 3 else between or steps[-1], steps[-2], steps[-1]

    @property
    def hyperstack(self) -> Array:
        """The planes' numbers, arranged as (positions, times, channels, slices)."""
        planes, slices, axes = np.arange(self.plane_count), self.geometry.slices, self.space.axes
        if self.geometry.hyperstack and self.is_whole and not planes.size % prod(self.geometry.hyperstack):
            return planes.reshape(*self.geometry.hyperstack, -1)
        frames = self.leading[-1] if len(axes) == 3 and axes[0] == "t" else 1
        if len(axes) == 3 and axes[0] != "t":
            slices = self.leading[-1]
        if not slices or planes.size // frames % slices:
            slices = planes.size // frames
        # The items of a series are its slices, and each holds all its frames.
        return planes.reshape(-1, slices, frames).swapaxes(1, 2).reshape(1, -1, 1, slices)
