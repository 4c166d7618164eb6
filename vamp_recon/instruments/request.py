"""What `vamp-recon import` was asked for, and the arrays that its options name."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.cfl import read_cfl
from vamp_recon.containers.fields import Field, Group, sparse_matrix
from vamp_recon.containers.inputs import Inputs
from vamp_recon.containers.paths import files_named, is_cfl, is_many, is_picture, moved_name, split_name
from vamp_recon.containers.pictures import Pictures, open_pictures
from vamp_recon.containers.source import Source, blaming, open_source
from vamp_recon.errors import InputError


def in_order(values: Array, axes: tuple[str, ...], order: tuple[str, ...]) -> Array:
    """The array with its `axes` in this order."""
    if len(axes) != values.ndim or len(set(axes) & set(order)) != len(axes):
        raise InputError(
            f"--axes is {','.join(axes)}, but an array of shape {values.shape} needs {values.ndim} different names "
            f"from {', '.join(order)}"
        )
    return values.transpose([axes.index(name) for name in order if name in axes])


_OPTIONS = (
    "views",
    "slices",
    "centre",
    "lean",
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
    "offset",
)


@dataclass
class Request:
    source: str
    arrays: dict[str, str]  # the FILE[:VARIABLE] of each of matrix, maps, mask, coords, angles and truth
    views: slice | None = None
    slices: slice | None = None
    centre: float | None = None
    lean: float | None = None  # of the rotation axis, in degrees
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
    offset: float | None = None  # of a camera
    bin: int | None = None
    columns: slice | None = None
    follow_links: bool = False
    notes: list[str] = field(default_factory=list)
    opened: list[Source] = field(default_factory=list)
    also_read: list[Path] = field(default_factory=list)  # files that no option names, such as those beside the source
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
        return None if is_cfl(self.path) or is_picture(self.path) or is_many(self.path) else self.open(self.path).root

    @property
    def inputs(self) -> Inputs:
        """The files that are named, and any others that have been read so far."""
        named = (path for text in (self.source, *self.arrays.values()) for path in files_named(split_name(text)[0]))
        return Inputs([*named, *self.also_read, *(path for source in self.opened for path in source.paths)])

    def record(self, holder: Path) -> dict[str, Any]:
        """The options that were given, as the command line takes them, to be kept in the file `holder`."""
        given = {name: value for name in (*_OPTIONS, "nonnegative") if (value := getattr(self, name)) is not None}
        for name, value in given.items():
            if isinstance(value, slice):
                given[name] = ":".join("" if end is None else str(end) for end in (value.start, value.stop, value.step))
        files = {name: moved_name(text, Path(), holder.resolve().parent) for name, text in self.arrays.items()}
        return {"options": given, "files": files}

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

    def pictures(self, text: str) -> list[Path]:
        """The files that `text` names. Flats and darks that lie among the source's are not part of it."""
        path, apart = split_name(text)[0], [self.arrays.get(name) for name in ("flats", "darks", "psf")]
        others = {
            each.resolve()
            for name in apart
            if name and text == self.source
            for each in files_named(split_name(name)[0])
        }
        paths = [each for each in files_named(path) if not is_many(path) or each.resolve() not in others]
        if not paths:
            raise InputError(f"{path}: holds no TIFF or PNG files" if path.is_dir() else f"{path}: matches no files")
        if not paths[0].is_file():
            raise InputError(f"{path}: no such file")
        return paths

    def open_pictures(self, paths: list[Path]) -> Pictures:
        pictures = open_pictures(paths, self.files)
        self.also_read += pictures.planes.paths
        if pictures.planes.is_flipped:
            self.notes.append(f"flipped {pictures.name} as the Orientation tag says; rows and columns count after that")
        return pictures

    def frames(self, text: str, usual_name: str = "") -> Field:
        """Pictures, or else the array that `text` names."""
        path = split_name(text)[0]
        if is_picture(path) or is_many(path):
            return self.open_pictures(self.pictures(text))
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
