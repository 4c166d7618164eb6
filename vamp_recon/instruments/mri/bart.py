"""BART k-space, with optional maps, sampling pattern and trajectory."""

from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.cfl import read_cfl
from vamp_recon.containers.fields import Field
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.request import Request


def _lengths(field: Field) -> Shape:
    return field.shape + (1,) * 5


def _flat_axis(kspace: Field) -> int:
    """Which of BART's three space axes a 2-D scan leaves out."""
    lengths = _lengths(kspace)[:3]
    if 1 not in lengths:
        raise InputError(f"{kspace.name} is 3-D, {lengths}; take the inverse FFT of the readout and move it to axis 13")
    return 2 - lengths[::-1].index(1)


def _planes(field: Field, flat_axis: int) -> Array:
    """(items, coils, rows, columns), from BART's three space axes, its coil axis, and whatever follows them."""
    values = field.read_stored(()).T if field.reversed else field.read_stored(())
    lengths = list(_lengths(field))
    if lengths[4] > 1:
        raise InputError(f"{field.name} holds {lengths[4]} sets of maps; make one, with `bart ecalib -m1`")
    if lengths.pop(flat_axis) > 1:
        raise InputError(f"{field.name} has dimensions {field.shape}, but the scan has 1 along axis {flat_axis}")
    return values.reshape(*lengths[:3], -1, order="F").transpose(3, 2, 0, 1)


def read_bart(path: Path, request: Request) -> Fields:
    request.allow_only("BART k-space", "maps", "mask", "coords", "slices", "shape")
    stored = read_cfl(path)
    is_cartesian = "coords" not in request.arrays
    kspace = _planes(stored, _flat_axis(stored) if is_cartesian else 0)
    kept = request.chosen("slices", len(kspace))

    def for_items(name: str) -> Array | None:
        if (field := request.optional(name)) is None:
            return None
        values = _planes(field, _flat_axis(stored if is_cartesian else field))
        if len(values) not in (1, len(kspace)):
            raise InputError(f"--{name} holds {len(values)} slices, but the k-space holds {len(kspace)}")
        return values[0] if len(values) == 1 else values[kept[0]] if len(kept) == 1 else values[list(kept)]

    maps, pattern = for_items("maps"), for_items("mask")
    operator: Fields = {"kind": "mri", "maps": maps, "mask": None if pattern is None else pattern != 0}
    if (trajectory := request.optional("coords")) is not None:
        coords = trajectory.reals()
        if coords.shape[0] != 3 or coords[2].any() or coords[0].size != kspace[0, 0].size:
            raise InputError(f"--coords has shape {coords.shape}, but needs one 2-D trajectory of (3, samples, spokes)")
        reach = tuple(2 * int(np.ceil(abs(axis).max())) for axis in coords[:2])
        shape = request.shape or (reach if maps is None else maps.shape[-2:])
        points = np.moveaxis(coords[:2], 0, -1).reshape(*kspace.shape[2:], 2)
        operator = {"kind": "nufft", "maps": maps, "coords": points, "shape": shape}
    return {"y": one_or_stack(len(kept), (kspace[item] for item in kept)), "operator": operator}
