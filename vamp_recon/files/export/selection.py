"""The part of a result that is to be written, read a plane at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.source import blaming
from vamp_recon.files.result_file import ResultFile

PARTS: dict[str, Callable[[Array], Array]] = {"magnitude": np.abs, "phase": np.angle, "real": np.real, "imag": np.imag}


@dataclass(frozen=True)
class Selection:
    file: ResultFile
    position: int | None  # of one item of a batch
    part: str | None
    window: tuple[float, ...] | None = None
    plane: int | None = None  # only this one

    @property
    def _index(self) -> tuple[int, ...]:
        return (self.position,) if self.position is not None and self.file.has_item_axis else ()

    @property
    def plane_shape(self) -> Shape:
        """A picture with its colours, or a whole 1-D signal."""
        space = self.file.space
        return self.file.values("x").shape[
            -(len(space.shape) if space.colour_axis is not None else min(len(space.shape), 2)) :
        ]

    @property
    def leading(self) -> Shape:
        """The lengths of the axes before those: items, and frames or slices."""
        return self.file.values("x").shape[len(self._index) : -len(self.plane_shape)]

    @property
    def shape(self) -> Shape:
        return (self.leading if self.plane is None else ()) + self.plane_shape

    @property
    def plane_count(self) -> int:
        return prod(self.leading) if self.plane is None else 1

    def read(self, at: int, real: bool = False) -> Array:
        field = self.file.values("x_error" if self.part == "error" else "x")
        with blaming(self.file.path):
            x = field.read_stored(
                (*self._index, *map(int, np.unravel_index(at if self.plane is None else self.plane, self.leading)))
            )
        return (
            PARTS[self.part or "magnitude"](x)
            if self.part in PARTS or (real and self.part is None and np.iscomplexobj(x))
            else x
        )

    def planes(self, real: bool = False) -> Iterator[Array]:
        return (self.read(at, real) for at in range(self.plane_count))

    def whole(self, real: bool = False) -> Array:
        first = self.read(0, real)
        return np.fromiter(self.planes(real), np.dtype((first.dtype, first.shape)), self.plane_count).reshape(
            self.shape
        )

    @property
    def voxel(self) -> tuple[float, float, float] | None:
        """The steps between slices, rows and columns, if they are known."""
        space, geometry = self.file.space, self.file.geometry
        if space.spacing is None or not space.is_image:
            return None
        steps = [step for name, step in zip(space.axes, space.spacing, strict=True) if name in "zyx"]
        between = float(np.linalg.norm(np.array(geometry.affine)[:3, 2])) if geometry.affine else geometry.slice_spacing
        return steps[0] if len(steps) == 3 else between or steps[-1], steps[-2], steps[-1]
