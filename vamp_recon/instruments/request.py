"""What `vamp-recon import` was asked for, and the arrays that its options name."""

import glob
import re
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.cfl import read_cfl
from vamp_recon.containers.fields import Field, Group, sparse_matrix
from vamp_recon.containers.source import Source, UnknownFormat, blaming, open_source
from vamp_recon.errors import InputError

_PICTURE_SUFFIXES, MRC_SUFFIXES = (".tif", ".tiff", ".png"), (".mrc", ".mrcs", ".st", ".ali")


def split_name(text: str) -> tuple[Path, str | None]:
    """FILE, or FILE:VARIABLE. BART names its files without their suffix."""
    path, _, variable = (text, "", "") if Path(text).exists() or ":" not in text else text.rpartition(":")
    pair = Path(f"{path}.cfl")
    return pair if pair.exists() and not Path(path).exists() else Path(path), variable or None


def in_order(values: Array, axes: tuple[str, ...], order: tuple[str, ...]) -> Array:
    """The array with its `axes` in this order."""
    if len(axes) != values.ndim or len(set(axes) & set(order)) != len(axes):
        raise InputError(
            f"--axes is {','.join(axes)}, but an array of shape {values.shape} needs {values.ndim} different names "
            f"from {', '.join(order)}"
        )
    return values.transpose([axes.index(name) for name in order if name in axes])


def is_cfl(path: Path) -> bool:
    return path.suffix.lower() in (".cfl", ".hdr")


def is_picture(path: Path) -> bool:
    """Whether it holds only frames, with no names."""
    return path.suffix.lower() in (*_PICTURE_SUFFIXES, *MRC_SUFFIXES, ".xtekct")


def is_many(path: Path) -> bool:
    return path.is_dir() or (not path.exists() and any(sign in str(path) for sign in "*?["))


def files_named(path: Path) -> list[Path]:
    """The file; or a folder's pictures, or those that match a pattern, in natural order: 2 before 10."""
    if not is_many(path):
        return [path]
    if path.is_dir():
        found = [
            each
            for each in path.iterdir()
            if each.suffix.lower() in _PICTURE_SUFFIXES and not each.name.startswith(".")
        ]
    else:  # a folder that exists is taken as it is written, brackets and all
        folder = next(each for each in path.parents if each.is_dir())
        found = [folder / each for each in glob.glob(str(path.relative_to(folder)), root_dir=folder)]
    if not found:
        raise InputError(f"{path}: holds no TIFF or PNG files" if path.is_dir() else f"{path}: matches no files")
    return sorted(
        found, key=lambda each: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", str(each))]
    )


_OPTIONS = (
    "views",
    "slices",
    "centre",
    "angle_unit",
    "shape",
    "values",
    "axes",
    "batch",
    "bin",
    "columns",
    "source_distance",
    "detector_distance",
    "pitch",
)


@dataclass
class Request:
    source: str
    arrays: dict[str, str]  # the FILE[:VARIABLE] of each of matrix, maps, mask, coords, angles and truth
    views: slice | None = None
    slices: slice | None = None
    centre: float | None = None
    angle_unit: str | None = None
    shape: Shape | None = None
    noise_var: float | None = None
    nonnegative: bool | None = None
    values: str | None = None  # of a TIFF sinogram
    axes: tuple[str, ...] | None = None  # of a plain array, as it is stored
    batch: bool | None = None  # keep slices or frames apart
    source_distance: float | None = None
    detector_distance: float | None = None
    pitch: float | None = None
    bin: int | None = None
    columns: slice | None = None
    follow_links: bool = False
    notes: list[str] = field(default_factory=list)
    opened: list[Source] = field(default_factory=list)
    pictures: list[Path] = field(default_factory=list)
    files: ExitStack = field(default_factory=ExitStack)

    @property
    def path(self) -> Path:
        return split_name(self.source)[0]

    @property
    def variable(self) -> str | None:
        return split_name(self.source)[1]

    @property
    def asks_for_more(self) -> bool:
        """Whether any option is given that only an import has."""
        return bool(self.arrays or self.variable) or any(
            getattr(self, name) is not None for name in (*_OPTIONS, "nonnegative")
        )

    @cached_property
    def root(self) -> Group | None:
        """The source's named arrays, or None if it is a picture or a BART file, which have no names."""
        try:
            return (
                None if is_cfl(self.path) or is_picture(self.path) or is_many(self.path) else self.open(self.path).root
            )
        except UnknownFormat as error:
            raise InputError(f"{error}, nor TIFF or BART .cfl; convert it to one of those") from error

    def open(self, path: Path) -> Source:
        with blaming(path):
            source = open_source(path, follow_links=self.follow_links)
        self.files.callback(source.close)
        self.opened.append(source)
        return source

    def allow_only(self, what: str, *names: str) -> None:
        """Refuse options that this kind of source would ignore."""
        given = [name for name in _OPTIONS if getattr(self, name) is not None]
        if unused := [name for name in (*given, *self.arrays) if name not in (*names, "truth")]:
            raise InputError(f"--{unused[0].replace('_', '-')} does not apply to {what}")

    def array(self, text: str, usual_name: str) -> tuple[Any, bool]:
        """The field or sparse matrix that `text` names, and whether its author works column-major."""
        path, variable = split_name(text)
        if is_cfl(path):
            return read_cfl(path), True
        source = self.open(path)
        root = source.root
        with blaming(path):
            if variable is None and root.get("indptr") is not None:
                return sparse_matrix(root), False
            if variable is None and {"format", "shape", "data"} <= set(root.names()):  # save_npz's other layouts
                import scipy.sparse

                return scipy.sparse.load_npz(path), False
            names = root.names()
            *groups, name = (variable or (names[0] if len(names) == 1 else usual_name)).strip("/").split("/")
            group = root.group(*groups) if groups else root
            if group is None or (member := group.get(name)) is None:
                raise InputError(f"has no {variable or name!r}; write {path.name}:NAME with one of {', '.join(names)}")
            return member if isinstance(member, Field) else sparse_matrix(member), source.column_major

    def frames(self, text: str, usual_name: str = "") -> Field:
        """Pictures, or else the array that `text` names."""
        from vamp_recon.containers.frames import open_pictures

        path = split_name(text)[0]
        if is_picture(path) or is_many(path):
            others = {
                each
                for name in ("flats", "darks")
                if self.arrays.get(name, text) != text
                for each in files_named(split_name(self.arrays[name])[0])
            }
            paths = [each for each in files_named(path) if each not in others or text != self.source]
            if not paths or not paths[0].is_file():
                raise InputError(f"{path}: no such file")
            self.pictures += paths
            return open_pictures(paths, is_many(path), self.files.callback)
        if not isinstance(member := self.array(text, usual_name)[0], Field):
            raise InputError(f"{text} is a sparse matrix; save it as a full array")
        return member

    def optional(self, name: str) -> Field | None:
        if name not in self.arrays:
            return None
        member, _ = self.array(self.arrays[name], name)
        if not isinstance(member, Field):
            raise InputError(f"--{name} is a sparse matrix; save it as a full array")
        return member

    def chosen(self, name: str, count: int) -> range:
        """Which of `count` views or slices to keep."""
        kept = range(count)[getattr(self, name) or slice(None)]
        if not kept:
            raise InputError(f"--{name} selects none of the {count} in the file")
        return kept
