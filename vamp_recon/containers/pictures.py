"""TIFF, PNG and MRC files as a stack of planes, with what the files say of its axes and of its pixels' size."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field
from vamp_recon.containers.paths import MRC_SUFFIXES, TIFF_SUFFIXES
from vamp_recon.containers.planes import UNNAMED, Planes
from vamp_recon.containers.source import blaming
from vamp_recon.errors import InputError


class Pictures(Field):
    """Each plane is decoded when it is asked for."""

    def __init__(self, name: str, planes: Planes) -> None:
        self.planes, self._first = planes, planes.readers[0]()
        super().__init__(name, planes.lengths + self._first.shape, planes.decode(self._first[:0]).dtype)

    def _plane(self, at: int, index: tuple[object, ...]) -> Array:
        if (plane := self.planes.readers[at]()).shape != self._first.shape:
            raise InputError(
                f"picture {at} of {self.name} has shape {plane.shape}, but the first has {self._first.shape}"
            )
        return self.planes.decode(plane[index])  # type: ignore[index]

    def read_stored(self, index: object) -> Array:
        index, lengths = index if isinstance(index, tuple) else (index,), self.planes.lengths
        chosen = np.arange(len(self.planes.readers)).reshape(lengths)[index[: len(lengths)]]
        values = np.stack([self._plane(at, index[len(lengths) :]) for at in np.ravel(chosen).tolist()])
        return values.reshape(np.shape(chosen) + values.shape[1:])


def _png(path: Path) -> Array:
    from PIL import Image

    with Image.open(path) as image:
        return np.asarray(
            image if image.mode.startswith(("I", "F", "L")) and image.mode != "LA" else image.convert("L")
        )


def _planes_in(path: Path, files: ExitStack, is_one_of_many: bool = False) -> Planes:
    with blaming(path):
        if path.suffix.lower() in MRC_SUFFIXES:
            from vamp_recon.containers.mrc import mrc_planes

            return mrc_planes(path, files)
        if path.suffix.lower() == ".png":
            return Planes([partial(_png, path)], (), (), [path])
        if path.suffix.lower() not in TIFF_SUFFIXES and not is_one_of_many:
            raise InputError("is not named as a TIFF, PNG or MRC file")
        from vamp_recon.containers.tiff import tiff_planes

        return tiff_planes(path, files, is_one_of_many)


def _plane_of(path: Path, at: int, count: int) -> Array:
    with ExitStack() as files, blaming(path):
        if len(readers := _planes_in(path, files, True).readers) != count:
            raise InputError(f"holds {len(readers)} picture(s), but the first file holds {count}")
        return np.array(readers[at]())


def open_pictures(paths: list[Path], files: ExitStack) -> Pictures:
    """All that one file holds; or several files, along one more axis. `files` closes them."""
    first = _planes_in(paths[0], files, len(paths) > 1)
    if len(paths) == 1:
        with blaming(paths[0]):
            return Pictures(paths[0].name, first)
    count = len(first.readers)
    readers: Sequence[Callable[[], Array]] = [
        partial(_plane_of, path, at, count) for path in paths for at in range(count)
    ]
    joined = replace(
        first, readers=readers, lengths=(len(paths), *first.lengths), axes=(UNNAMED, *first.axes), paths=paths
    )
    return Pictures(f"the pictures in {paths[0].parent}", joined)
