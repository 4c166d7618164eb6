"""Write an estimate, or the log, for other programs."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.containers import cfl
from vamp_recon.containers.output import check_target, publishing
from vamp_recon.errors import InputError
from vamp_recon.files.result_file import ResultFile
from vamp_recon.space import Space

PARTS: dict[str, Callable[[Array], Array]] = {"magnitude": np.abs, "phase": np.angle, "real": np.real, "imag": np.imag}
_MOST_MAT_BYTES = 2**31


@dataclass(frozen=True)
class Selection:
    """The items of a result that are to be written, which are read one at a time."""

    file: ResultFile
    positions: Sequence[int]
    stacked: bool  # whether they get a leading axis
    part: str | None

    def estimates(self, real: bool = False) -> Iterator[Array]:
        for position in self.positions:
            x = (result := self.file.result(position)).x
            if self.part == "error" and result.x_error is not None:
                yield result.x_error
                continue
            yield PARTS[self.part or "magnitude"](x) if self.part or (real and np.iscomplexobj(x)) else x

    def shape(self, item: Shape) -> Shape:
        return (len(self.positions),) * self.stacked + item


def _npy(selection: Selection, path: Path) -> None:
    first = next(selection.estimates())
    with path.open("wb") as file:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": selection.shape(first.shape)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(x.tobytes() for x in selection.estimates())


def _mat(selection: Selection, path: Path) -> None:
    import scipy.io

    first = next(selection.estimates())
    if (size := first.nbytes * len(selection.positions)) >= _MOST_MAT_BYTES:
        raise InputError("a .mat variable holds at most 2 GiB; choose one --item, or read the result with h5read")
    memory.require("the .mat file", 3 * size)
    x = np.reshape(list(selection.estimates()), selection.shape(first.shape))
    with path.open("wb") as file:
        scipy.io.savemat(file, {"x": x}, oned_as="column")


def _cfl(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(x.astype(cfl.DTYPE).tobytes("F") for x in selection.estimates())


def _picture(x: Array, space: Space) -> tuple[Array, bool]:
    """The array with any three colours last, and whether it has them."""
    if x.ndim == 1:
        raise InputError("the estimate is 1-D, so it is no picture; export it as .npy or .mat, or use `plot`")
    axis = space.colour_axis
    return (np.moveaxis(x, axis, -1), True) if axis is not None and x.shape[axis] == 3 else (x, False)


def _tiff(selection: Selection, path: Path) -> None:
    import tifffile

    first, is_colour = _picture(next(selection.estimates(real=True)), selection.file.space)
    with tifffile.TiffWriter(path, bigtiff=4 * first.size * len(selection.positions) > 2**32 - 2**25) as tiff:
        for x in selection.estimates(real=True):
            tiff.write(
                _picture(x, selection.file.space)[0].astype(np.float32),
                contiguous=True,
                photometric="rgb" if is_colour else "minisblack",
            )


def _png(selection: Selection, path: Path) -> None:
    from PIL import Image

    x, is_colour = _picture(next(selection.estimates(real=True)), selection.file.space)
    if len(selection.positions) > 1 or x.ndim > 2 + is_colour:
        raise InputError("a PNG holds one picture; choose one with --item, or export a .tif stack")
    levels = np.nan_to_num((x - x.min()) / (np.ptp(x) or 1))
    Image.fromarray(np.round(255 * levels).astype(np.uint8)).save(path, "PNG")


def _as_cell(value: object) -> object:
    """Spreadsheets run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _csv(selection: Selection, path: Path) -> None:
    log = selection.file.log
    wanted = np.isin(log["item"], [selection.file.items[position] for position in selection.positions])
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(column[wanted].tolist() for column in log.values()), strict=True)
        csv.writer(file).writerows(map(_as_cell, row) for row in (list(log), *rows))


WRITERS = {".npy": _npy, ".mat": _mat, ".cfl": _cfl, ".tif": _tiff, ".tiff": _tiff, ".png": _png, ".csv": _csv}


def export(file: ResultFile, path: Path, item: int | None, part: str | None, force: bool) -> None:
    if (write := WRITERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: its suffix must name a format: {', '.join(WRITERS)}")
    if not file.items:
        raise InputError(f"{file.path} holds no items")
    if part == "error" and not file.has("x_error"):
        raise InputError(f"{file.path} holds no error map; run again with --error-map")
    positions = range(len(file.items)) if item is None else [file.position(item)]
    selection = Selection(file, positions, file.is_batch and item is None, part)
    header = path.with_suffix(".hdr")
    for target in (path, header) if write is _cfl else (path,):
        check_target(target, force, [file.path])
    if write is not _cfl:
        with publishing(path, force) as temporary:
            write(selection, temporary)
        return
    # Both are whole before either is renamed.
    with publishing(header, force) as lengths, publishing(path, force) as values:
        shape = next(selection.estimates()).shape
        lengths.write_text(cfl.header((*shape, *[1] * (cfl.SLICE_AXIS - len(shape)), len(positions))))
        write(selection, values)
