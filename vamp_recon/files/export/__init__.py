"""Write an estimate, or the log, for other programs."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from vamp_recon.containers.output import check_target, publishing
from vamp_recon.errors import InputError
from vamp_recon.files.export import arrays, pictures
from vamp_recon.files.export.selection import Selection
from vamp_recon.files.result_file import ResultFile

WRITERS: dict[str, Callable[[Selection, Path], None]] = {
    ".npy": arrays.npy,
    ".mat": arrays.mat,
    ".cfl": arrays.cfl_values,
    ".nii": pictures.nifti,
    ".nii.gz": pictures.gzipped_nifti,
    ".mrc": pictures.mrc,
    ".ome.tif": pictures.ome_tiff,
    ".ome.tiff": pictures.ome_tiff,
    ".tif": pictures.tiff,
    ".tiff": pictures.tiff,
    ".png": pictures.png,
    ".csv": arrays.log,
}
NUMBER = "{}"  # in a name, it stands for each slice's number


def check_export(path: Path, force: bool, inputs: list[Path]) -> Callable[[Selection, Path], None]:
    """The writer for this name, once it is known to be free."""
    suffix = next((each for each in WRITERS if path.name.lower().endswith(each)), None)
    if suffix is None:
        raise InputError(f"{path}: its suffix must name a format: {', '.join(WRITERS)}")
    if NUMBER in path.name and suffix not in (".tif", ".tiff", ".png"):
        raise InputError(f"{path}: only TIFF and PNG are written as one file a slice")
    for target in (path, path.with_suffix(".hdr")) if suffix == ".cfl" else (path,):
        check_target(target, force, inputs)
    return WRITERS[suffix]


def export(
    file: ResultFile,
    path: Path,
    force: bool,
    item: int | None = None,
    part: str | None = None,
    window: tuple[float, ...] | None = None,
) -> None:
    write = check_export(path, force, [file.path])
    if not file.items:
        raise InputError(f"{file.path} holds no items")
    if part == "error" and not file.has("x_error"):
        raise InputError(f"{file.path} holds no error map; run again with --error-map")
    if item is not None and file.is_batch and not file.has_item_axis:
        raise InputError(f"--item picks from a batch, but {file.path} holds one volume")
    if window is not None and (len(window) != 2 or window[0] >= window[1]):
        raise InputError("--window must be LOW,HIGH")
    selection = Selection(file, None if item is None else file.position(item), part, window)
    if NUMBER in path.name:
        _export_slices(selection, write, path, force)
    elif write is arrays.cfl_values:  # both are whole before either is renamed
        with publishing(path.with_suffix(".hdr"), force) as lengths, publishing(path, force) as values:
            lengths.write_text(arrays.cfl_header(selection))
            write(selection, values)
    else:
        with publishing(path, force) as temporary:
            write(selection, temporary)


def _export_slices(selection: Selection, write: Callable[[Selection, Path], None], path: Path, force: bool) -> None:
    count = selection.plane_count
    paths = [path.with_name(path.name.replace(NUMBER, f"{at:0{max(len(str(count - 1)), 4)}}")) for at in range(count)]
    for each in paths:
        check_target(each, force, [selection.file.path])
    if write is pictures.png:  # one window for them all
        selection = replace(selection, window=selection.window or pictures.robust_window(selection))
    for at, each in enumerate(paths):
        with publishing(each, force) as temporary:
            write(replace(selection, plane=at), temporary)
