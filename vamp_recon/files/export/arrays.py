"""Formats that keep the numbers as they are."""

import csv
from math import prod
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.containers import cfl
from vamp_recon.errors import InputError
from vamp_recon.files.export.selection import Selection

_MOST_MAT_BYTES = 2**31


def npy(selection: Selection, path: Path) -> None:
    with path.open("wb") as file:
        header = {"descr": selection.read(0).dtype.str, "fortran_order": False, "shape": selection.shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(x.tobytes() for x in selection.planes())


def mat(selection: Selection, path: Path) -> None:
    import scipy.io

    if (size := selection.read(0).nbytes * selection.plane_count) >= _MOST_MAT_BYTES:
        raise InputError("a .mat variable holds at most 2 GiB; choose one --item, or read the result with h5read")
    memory.require("the .mat file", 3 * size)
    with path.open("wb") as file:
        scipy.io.savemat(file, {"x": selection.whole()}, oned_as="column")


def _item_shape(selection: Selection) -> tuple[int, ...]:
    return selection.shape[-len(selection.file.space.shape) :]


def _bart_dimensions(selection: Selection) -> list[int]:
    """Items go back on the axes that they came from, or else on the axis of slices; and frames on that of time."""
    shape, stored = _item_shape(selection), selection.file.geometry.bart_items
    items, lengths = prod(selection.shape) // prod(shape), [1] * cfl.AXES
    if stored and prod(stored) == items and len(stored) == cfl.AXES:
        lengths = list(stored)
    else:
        lengths[cfl.SLICE_AXIS] = items
    if selection.file.space.axes[0] == "t":
        lengths[cfl.TIME_AXIS], shape = shape[0], shape[1:]
    lengths[: len(shape)] = shape
    return lengths


def cfl_header(selection: Selection) -> str:
    return cfl.header(tuple(_bart_dimensions(selection)))


def cfl_values(selection: Selection, path: Path) -> None:
    lengths, shape, is_series = _bart_dimensions(selection), _item_shape(selection), selection.file.space.axes[0] == "t"
    frames = shape[0] if is_series else 1
    planes = prod(shape[is_series:]) // prod(selection.plane_shape)  # in one frame
    faster = prod(lengths[3 : cfl.TIME_AXIS]) if is_series else 1  # items whose axes come before that of time
    order = np.arange(selection.plane_count).reshape(-1, faster, frames, planes).swapaxes(1, 2).reshape(-1, planes)
    memory.require("the .cfl file's volume", 24 * prod(shape[is_series:]))
    with path.open("wb") as file:
        for run in order:
            file.write(np.reshape([selection.read(at) for at in run], shape[is_series:]).astype(cfl.DTYPE).tobytes("F"))


def _as_cell(value: object) -> object:
    """Spreadsheets run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def log(selection: Selection, path: Path) -> None:
    table, items = selection.file.log, selection.file.items
    wanted = np.isin(table["item"], items if selection.position is None else items[selection.position])
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(column[wanted].tolist() for column in table.values()), strict=True)
        csv.writer(file).writerows(map(_as_cell, row) for row in (list(table), *rows))
