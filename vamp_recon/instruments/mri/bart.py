"""BART k-space, with optional maps, sampling pattern and trajectory."""

from math import prod
from pathlib import Path

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers import cfl
from vamp_recon.containers.fields import Field
from vamp_recon.containers.stack import one_or_stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.request import Request

_COILS, _SETS, _TIME, _BATCH = 3, 4, 10, 15


def _lengths(field: Field) -> Shape:
    return (field.shape + (1,) * cfl.AXES)[: cfl.AXES]


def _space_axes(field: Field) -> list[int]:
    """Which of BART's three space axes a scan uses: all of them, or for a slice two."""
    lengths = _lengths(field)[:3]
    return [axis for axis in range(3) if 1 not in lengths or axis != 2 - lengths[::-1].index(1)]


def _arranged(field: Field, space: list[int], is_series: bool) -> Array:
    """(items, frames, sets, coils, *space). Items are all of BART's other axes, with the last slowest."""
    values = field.part(()).reshape(_lengths(field), order="F")
    if any(values.shape[axis] > 1 for axis in range(3) if axis not in space):
        raise InputError(f"{field.name} has dimensions {field.shape}, but the scan lies along axes {space}")
    named = [*[_TIME] * is_series, _SETS, _COILS, *space]
    values = values.transpose(*(axis for axis in reversed(range(cfl.AXES)) if axis not in named), *named)
    return values.reshape(-1, *[1] * (not is_series), *values.shape[-len(named) :])


def read_bart(path: Path, request: Request) -> Fields:
    request.allow_only("BART k-space", "maps", "mask", "coords", "slices", "shape", "batch")
    stored, trajectory = cfl.read_cfl(path), request.optional("coords")
    space = [1, 2] if trajectory else _space_axes(stored)
    is_series = _lengths(stored)[_TIME] > 1 and len(space) == 2 and not request.batch
    kspace = _arranged(stored, space, is_series)[:, :, 0]
    kept, frames = request.chosen("slices", len(kspace)), slice(None) if is_series else 0

    def for_items(field: Field, space: list[int]) -> Array:
        """Without the axis of items, if they share it or there is only one."""
        values = _arranged(field, space, is_series)
        if len(values) not in (1, len(kspace)):
            raise InputError(f"{field.name} holds {len(values)} slices, but the k-space holds {len(kspace)}")
        return values if len(values) == 1 else values[list(kept)]

    def shared_or_stacked(values: Array) -> Array:
        return values[0] if len(values) == 1 else values

    axes = ["t", "y", "x"] if is_series else ["z", "y", "x"][-len(space) :]
    operator: Fields = {"kind": "mri", "axes": ",".join(axes)}
    if maps := request.optional("maps"):
        sets = for_items(maps, _space_axes(maps) if trajectory else space)[:, 0]
        if sets.shape[1] > 2:
            raise InputError(f"{maps.name} holds {sets.shape[1]} sets of maps, but at most two are used")
        operator |= {
            name: shared_or_stacked(sets[:, at]) for at, name in enumerate(["maps", "second_maps"][: sets.shape[1]])
        }
    pattern = request.optional("mask")
    sampled = np.broadcast_to(
        True if pattern is None else for_items(pattern, space)[:, :, 0] != 0, (len(kept), *kspace.shape[1:])
    )
    if trajectory:
        coords = np.moveaxis(for_items(trajectory, [0, 1, 2])[:, :, 0, 0].real, 2, -1)
        if coords.shape[-1] != 3 or coords[..., 2].any() or coords.shape[2:4] != kspace.shape[-2:]:
            raise InputError(
                f"--coords has shape {trajectory.shape}, but needs (3, samples, spokes) with the third row 0; "
                "3-D non-Cartesian scans cannot be reconstructed"
            )
        reach = tuple(2 * int(np.ceil(abs(coords[..., axis]).max())) for axis in (0, 1))
        coords = np.broadcast_to(coords[..., :2], (len(coords), *kspace.shape[1:2], *coords.shape[2:4], 2))[:, frames]
        operator |= {"kind": "nufft", "shape": request.shape or (operator["maps"].shape[-2:] if maps else reach)}
        operator["coords"] = shared_or_stacked(coords.swapaxes(-2, -3))  # spokes first, so that they are held out whole
    parts = ((kspace[item] * sampled[at])[frames] for at, item in enumerate(kept))
    y = one_or_stack(len(kept), (part.swapaxes(-1, -2) if trajectory else part for part in parts))
    others = [
        1 if axis < 5 or (is_series and axis == _TIME) else length for axis, length in enumerate(_lengths(stored))
    ]
    places = np.indices(others[::-1], sparse=True)[::-1]
    slices = places[cfl.SLICE_AXIS] + others[cfl.SLICE_AXIS] * places[_BATCH]  # its other axes show one slice again
    operator["slice_index"] = np.broadcast_to(slices, others[::-1]).ravel()[list(kept)] if len(kept) > 1 else None
    geometry = {
        "bart_items": others if prod(others) == len(kept) else None,
        "bart_space": None if trajectory else space,
    }
    return {"y": y, "operator": operator, "geometry": geometry}
