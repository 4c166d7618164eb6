"""Formats that keep the numbers as they are."""

import csv
from math import prod
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.containers import cfl
from vamp_recon.errors import InputError
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.export.selection import Selection

_MOST_MAT_BYTES = 2**31
_MAT_TEXT_BYTES = 116  # of its header


def npy(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": selection.read(0).dtype.str, "fortran_order": False, "shape": selection.outline.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(x.tobytes() for x in selection.planes())


def require_mat(outline: Outline) -> None:
    if (size := outline.itemsize * prod(outline.shape)) >= _MOST_MAT_BYTES:
        raise InputError("a .mat variable holds at most 2 GiB; choose one --item, or read the result with h5read")
    memory.require("the .mat file", 3 * size)


def mat(selection: Selection, path: Path) -> None:
    import scipy.io

    with path.open("wb") as file:
        scipy.io.savemat(file, {"x": selection.whole()}, oned_as="column")
        file.seek(0)
        file.write(b"MATLAB 5.0 MAT-file".ljust(_MAT_TEXT_BYTES))  # the library puts the time there


def _frame_shape(outline: Outline) -> tuple[int, ...]:
    return outline.shape[(outline.space.axes[0] == "t") - len(outline.space.shape) :]


def _bart_dimensions(outline: Outline) -> list[int]:
    """Space and items go back on the axes that they came from; or else on the first, and on the axis of slices."""
    shape, geometry = _frame_shape(outline), outline.geometry
    items, lengths = prod(outline.shape[: -len(outline.space.shape)]), [1] * cfl.AXES
    if (stored := geometry.bart_items) and prod(stored) == items and len(stored) == cfl.AXES:
        lengths = list(stored)
    else:
        lengths[cfl.SLICE_AXIS] = items
    if outline.space.axes[0] == "t":
        lengths[cfl.TIME_AXIS] = outline.space.shape[0]
    for axis, length in zip(geometry.bart_space or range(len(shape)), shape, strict=True):
        lengths[axis] = length
    return lengths


def require_cfl(outline: Outline) -> None:
    memory.require("the .cfl file's volume", 24 * prod(_frame_shape(outline)))


def cfl_pair(selection: Selection, path: Path) -> None:
    outline = selection.outline
    lengths, shape, is_series = _bart_dimensions(outline), _frame_shape(outline), outline.space.axes[0] == "t"
    frames, planes = outline.space.shape[0] if is_series else 1, prod(shape) // prod(outline.plane_shape)
    faster = prod(lengths[3 : cfl.TIME_AXIS]) if is_series else 1  # items whose axes come before that of time
    order = np.arange(outline.plane_count).reshape(-1, faster, frames, planes).swapaxes(1, 2).reshape(-1, planes)
    path.with_suffix(".hdr").write_text(cfl.header(tuple(lengths)))
    with path.open("wb") as file:
        for run in order:
            file.write(np.reshape([selection.read(at) for at in run], shape).astype(cfl.DTYPE).tobytes("F"))


def _as_cell(value: object) -> object:
    """Spreadsheets run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def log(selection: Selection, path: Path) -> None:
    table, items = selection.file.log, selection.file.items
    wanted = np.isin(table["item"], items if selection.position is None else items[selection.position])
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(column[wanted].tolist() for column in table.values()), strict=True)
        csv.writer(file).writerows(map(_as_cell, row) for row in (list(table), *rows))
