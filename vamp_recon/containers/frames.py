"""A stack of detector frames, wherever it is kept, read a part at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import ArrayField, Field
from vamp_recon.containers.source import blaming
from vamp_recon.errors import InputError


class Pages(Field):
    """Pictures of one shape, each of which is decoded when it is asked for."""

    def __init__(self, name: str, pages: Sequence[Callable[[], Array]], stacked: bool) -> None:
        self._pages, first = pages, pages[0]()
        super().__init__(name, (len(pages),) * stacked + first.shape, first.dtype)
        self._stacked, self._shape = stacked, first.shape

    def _page(self, at: int) -> Array:
        if (page := self._pages[at]()).shape != self._shape:
            raise InputError(f"picture {at} of {self.name} has shape {page.shape}, but the first has {self._shape}")
        return page

    def read_stored(self, index: object) -> Array:
        index = index if isinstance(index, tuple) else (index,)
        if not self._stacked:
            return self._page(0)[index]
        chosen = np.arange(len(self._pages))[index[0] if index else slice(None)]
        return (
            self._page(int(chosen))[index[1:]]
            if chosen.ndim == 0
            else np.stack([self._page(at)[index[1:]] for at in chosen])
        )


def _picture(path: Path) -> Array:
    import tifffile
    from PIL import Image

    with blaming(path):
        if path.suffix.lower() == ".png":
            with Image.open(path) as image:
                return np.asarray(
                    image if image.mode.startswith(("I", "F", "L")) and image.mode != "LA" else image.convert("L")
                )
        return tifffile.imread(path)


def open_pictures(paths: list[Path], is_many: bool, on_close: Callable[[Callable[[], None]], object]) -> Field:
    """One picture a file; or all that one TIFF, PNG or MRC file holds."""
    path = paths[0]
    if is_many or path.suffix.lower() == ".png":
        return Pages(f"the pictures in {path.parent}", [partial(_picture, each) for each in paths], len(paths) > 1)
    with blaming(path):
        if path.suffix.lower() not in (".tif", ".tiff"):
            import mrcfile

            on_close((mapped := mrcfile.mmap(path)).close)
            return ArrayField(path.name, mapped.data)
        import tifffile

        on_close((tiff := tifffile.TiffFile(path)).close)
        series = tiff.series[0]
        if len(tiff.series) > 1 or (series.ndim == 3 and len(tiff.pages) == series.shape[0]):
            return Pages(path.name, [page.asarray for page in tiff.pages], len(tiff.pages) > 1)
        if series.dataoffset is not None:  # ImageJ keeps a large stack behind one page
            return ArrayField(path.name, tifffile.memmap(path, mode="r"))
        memory.require(path.name, 2 * prod(series.shape) * series.dtype.itemsize)
        return ArrayField(path.name, series.asarray())


@dataclass(frozen=True)
class Frames:
    """A field seen as (frames, rows, columns). `axes` names its own: column, with view, row or both."""

    field: Field
    axes: tuple[str, ...]
    chosen: Array | None = None  # of its frames

    def _length(self, name: str) -> int:
        return self.field.shape[self.axes.index(name)] if name in self.axes else 1

    @property
    def shape(self) -> Shape:
        return (
            self._length("view") if self.chosen is None else len(self.chosen),
            self._length("row"),
            self._length("column"),
        )

    def read(self, frames: Sequence[int] | Array, rows: Sequence[int] | Array) -> Array:
        """In single precision. A file is read by a list along one axis, and by a range along the other."""
        wanted = {"view": np.asarray(frames) if self.chosen is None else self.chosen[frames], "row": np.asarray(rows)}
        stored = self.axes[::-1] if self.field.reversed else self.axes
        listed = max(wanted, key=lambda name: (np.ptp(wanted[name]) + 1) / len(wanted[name]) * (name in stored))
        index, places = dict.fromkeys(stored, slice(None)), {}
        for name, values in wanted.items():
            unique, places[name] = np.unique(values, return_inverse=True)
            if name != listed or np.ptp(unique) < len(unique):
                index[name], places[name] = slice(unique[0], unique[-1] + 1), values - unique[0]
            else:
                index[name] = unique.tolist()
        values = self.field.read_stored(tuple(index[name] for name in stored))
        order = ("view", "row", "column")
        values = values.transpose([stored.index(name) for name in order if name in stored])
        values = np.expand_dims(values, [at for at, name in enumerate(order) if name not in stored])
        return values[np.ix_(places["view"], places["row"])].astype(np.float32)
