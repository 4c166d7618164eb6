"""Write an estimate, or the log, for other programs."""

import filecmp
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from vamp_recon.containers.inputs import Inputs
from vamp_recon.containers.output import check_folder, check_replaceable, publish, staging
from vamp_recon.errors import InputError
from vamp_recon.files.export import arrays, pictures, volumes
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.export.selection import Selection
from vamp_recon.files.result_file import ResultFile

NUMBER = "{}"  # in a name, it stands for each slice's number
_LEAST_DIGITS = 4


@dataclass(frozen=True)
class _Format:
    write: Callable[[Selection, Path], None]
    require: Callable[[Outline], None] = lambda _: None  # refuses what it cannot hold
    by_slices: bool = False  # it can be written as one file a slice


_FORMATS = {
    ".npy": _Format(arrays.npy),
    ".mat": _Format(arrays.mat, arrays.require_mat),
    ".cfl": _Format(arrays.cfl_pair, arrays.require_cfl),
    ".nii": _Format(volumes.nifti, volumes.require_nifti),
    ".nii.gz": _Format(volumes.gzipped_nifti, volumes.require_nifti),
    ".mrc": _Format(volumes.mrc, pictures.require_grey),
    **dict.fromkeys((".ome.tif", ".ome.tiff"), _Format(pictures.ome_tiff, pictures.require_grey)),
    **dict.fromkeys((".tif", ".tiff"), _Format(pictures.tiff, pictures.require_picture, by_slices=True)),
    ".png": _Format(pictures.png, pictures.require_one_picture, by_slices=True),
    ".csv": _Format(arrays.log),
}


def format_of(path: Path) -> _Format:
    """Refuses a name that no estimate could be written to."""
    found = next((each for suffix, each in _FORMATS.items() if path.name.lower().endswith(suffix)), None)
    if found is None:
        raise InputError(f"{path}: its suffix must name a format: {', '.join(_FORMATS)}")
    if NUMBER in path.name and not found.by_slices:
        raise InputError(f"{path}: only TIFF and PNG are written as one file a slice")
    check_folder(path)
    return found


class Export:
    """The files that a name stands for, once its format is known to hold an estimate of this outline."""

    def __init__(self, path: Path, outline: Outline) -> None:
        self.path, self._format, self._by_slices = path, format_of(path), NUMBER in path.name
        count = outline.plane_count
        try:
            if not count:
                raise InputError("the result holds no items")
            if self._by_slices and outline.is_shard:
                raise InputError("every shard would number its slices alike; `merge` the shards, and export that")
            self._format.require(replace(outline, shape=outline.plane_shape) if self._by_slices else outline)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self.targets = [path, *[path.with_suffix(".hdr")] * (path.suffix.lower() == ".cfl")]
        if self._by_slices:
            digits = max(len(str(count - 1)), _LEAST_DIGITS)
            self.targets = [path.with_name(path.name.replace(NUMBER, f"{at:0{digits}}")) for at in range(count)]

    def _numbered(self, least_digits: int) -> list[Path]:
        """The files that are there, and that a viewer would take for slices of this series."""
        if not self._by_slices:
            return []
        pattern = re.compile(rf"\d{{{least_digits},}}".join(map(re.escape, self.path.name.split(NUMBER))))
        return sorted(each for each in self.path.parent.iterdir() if pattern.fullmatch(each.name))

    @cached_property
    def _stale(self) -> list[Path]:
        return sorted({*self._numbered(_LEAST_DIGITS)} - {*self.targets})

    def check(self, force: bool, inputs: Inputs, own: Collection[Path] = ()) -> None:
        """Refuse to harm any file but one of our `own`, or under `force` one that cannot be an input."""
        if raw := next((each for each in self._numbered(1) if each in inputs), None):
            raise InputError(f"{self.path} names {raw}, which is an input, and is never replaced; choose another name")
        # A problem file may not know its raw scan, so numbered pictures are ours to touch only if they say so.
        if foreign := next((each for each in self._numbered(_LEAST_DIGITS) if not pictures.is_our_slice(each)), None):
            raise InputError(
                f"{self.path} names {foreign}, which is not marked as a slice of ours, and is never replaced; remove "
                "such files, or choose another name"
            )
        if self._stale and not force:
            raise InputError(f"{self._stale[0]} is left from a longer export; pass --force to remove it")
        for each in self.targets:
            check_replaceable(each, force or each in own, inputs)

    def _render(self, selection: Selection, folder: Path) -> None:
        if not self._by_slices:
            return self._format.write(selection, folder / self.path.name)
        if self._format.write is pictures.png:  # one window for them all
            selection = replace(selection, window=selection.window or pictures.robust_window(selection))
        for at, each in enumerate(self.targets):
            self._format.write(replace(selection, plane=at), folder / each.name)
        return None

    def written_from(self, result: ResultFile) -> set[Path]:
        """Those of its files that hold just what this result gives."""
        if not (present := [each for each in self.targets if each.is_file()]):
            return set()
        with staging(self.path) as folder:
            self._render(Selection(result), folder)
            return {each for each in present if filecmp.cmp(each, folder / each.name, shallow=False)}

    def write(self, selection: Selection, force: bool, own: Collection[Path] = ()) -> None:
        """All of its files are whole before any gets its name."""
        with staging(self.path) as folder:
            self._render(selection, folder)
            publish({folder / each.name: each for each in self.targets}, lambda each: force or each in own)
            for each in self._stale:
                each.unlink(missing_ok=True)


def export(
    file: ResultFile,
    path: Path,
    force: bool,
    item: int | None = None,
    part: str | None = None,
    window: tuple[float, ...] | None = None,
) -> None:
    if part == "error" and not file.has("x_error"):
        raise InputError(f"{file.path} holds no error map; run again with --error-map")
    if part == "inclusion" and not file.has("inclusion"):
        raise InputError(f"{file.path} holds no /inclusion, which only the priors bg, gm and spike-slab give")
    if item is not None and file.is_batch and not file.has_item_axis:
        raise InputError(f"--item picks from a batch, but {file.path} holds one volume")
    if window is not None and (len(window) != 2 or window[0] >= window[1]):
        raise InputError("--window must be LOW,HIGH")
    if not file.items:
        raise InputError(f"{file.path} holds no items")
    selection = Selection(file, None if item is None else file.position(item), part, window)
    planned = Export(path, selection.outline)
    planned.check(force, file.inputs)
    planned.write(selection, force)
