"""The part of a result that is to be written, read a plane at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.source import blaming
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.result_file import ResultFile

PARTS: dict[str, Callable[[Array], Array]] = {"magnitude": np.abs, "phase": np.angle, "real": np.real, "imag": np.imag}


@dataclass(frozen=True)
class Selection:
    file: ResultFile
    position: int | None = None  # of one item of a batch
    part: str | None = None
    window: tuple[float, ...] | None = None
    plane: int | None = None  # only this one

    @property
    def _index(self) -> tuple[int, ...]:
        return (self.position,) if self.position is not None and self.file.has_item_axis else ()

    @cached_property
    def _all_planes(self) -> Outline:
        file, x = self.file, self.file.values("x")
        itemsize = x.dtype.itemsize // (1 + (x.dtype.kind == "c" and self.part is not None))
        is_shard = not self._index and len(file.items) < file.settings["items"]
        return Outline(x.shape[len(self._index) :], file.space, file.geometry, itemsize, is_shard, bool(self._index))

    @property
    def outline(self) -> Outline:
        whole = self._all_planes
        return whole if self.plane is None else replace(whole, shape=whole.plane_shape, is_one_item=True)

    def read(self, at: int, real: bool = False) -> Array:
        field = self.file.values({"error": "x_error", "inclusion": "inclusion"}.get(self.part or "", "x"))
        place = np.unravel_index(at if self.plane is None else self.plane, self._all_planes.leading)
        with blaming(self.file.path):
            x = field.read_stored((*self._index, *map(int, place)))
        return (
            PARTS[self.part or "magnitude"](x)
            if self.part in PARTS or (real and self.part is None and np.iscomplexobj(x))
            else x
        )

    def planes(self, real: bool = False) -> Iterator[Array]:
        return (self.read(at, real) for at in range(self.outline.plane_count))

    def whole(self) -> Array:
        first, outline = self.read(0), self.outline
        planes = np.fromiter(self.planes(), np.dtype((first.dtype, first.shape)), outline.plane_count)
        return planes.reshape(outline.shape)
