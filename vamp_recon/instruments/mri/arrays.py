"""K-space and what goes with it, as plain arrays."""

from contextlib import suppress
from math import prod

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field, Group
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.mri.checks import NO_3D_TRAJECTORY
from vamp_recon.instruments.request import Request, in_order

_ORDER = ("echo", "item", "t", "coil", "z", "y", "x")  # of y in a problem file, where the first two are one
_COMPANIONS = ("maps", "mask", "coords")
_MOST_COILS = 128


def _find_kspace(root: Group, request: Request) -> Field | None:
    """The array that is named, or called kspace, or the only one that could be."""
    is_meant = request.arrays.keys() & set(_COMPANIONS) or {"coil", "x"} & set(request.axes or ())
    if request.variable or root.get("kspace") is not None:
        field = request.array(request.source, "kspace")[0]
        return (
            field
            if isinstance(field, Field) and (is_meant or not request.variable or field.dtype.kind == "c")
            else None
        )
    names = {name.lower() for name in root.names()}
    if names >= {"y", "operator"} or names >= {"y", "kind"}:
        return None
    fields = []
    for name in names - set(_COMPANIONS):
        with suppress(InputError):  # such as a MATLAB object
            fields.append(root.get(name))
    found = [
        each
        for each in fields
        if isinstance(each, Field)
        and not each.is_vector
        and (each.dtype.kind == "c" or (is_meant and len(fields) == 1))
    ]
    if len(found) > 1:
        raise InputError(
            f"holds several complex arrays; write {request.path.name}:NAME "
            f"with one of {', '.join(each.name[1:] for each in found)}"
        )
    return next(iter(found), None) if found or not is_meant else request.array(request.source, "kspace")[0]


def _guessed_axes(kspace: Field, maps: Field | None) -> tuple[str, ...]:
    shape = kspace.shape
    if len(shape) == 2:
        return ("y", "x")
    if (
        len(shape) == 3
        and ((maps and maps.shape == shape) or 2 * shape[0] <= min(*shape[1:], 2 * _MOST_COILS))
        and 2 * shape[2] > min(shape[:2])
    ):
        return ("coil", "y", "x")
    if maps and maps.shape == shape[1:] and len(shape) in (3, 4):
        return ("item", "coil", "y", "x") if len(shape) == 4 else ("item", "y", "x")
    examples = {3: "y,x,coil or coil,y,x", 4: "coil,z,y,x or item,coil,y,x or t,coil,y,x"}.get(
        len(shape), "item,t,coil,y,x"
    )
    raise InputError(
        f"{kspace.name} has shape {shape}, which can be read in several ways; pass --axes, such as {examples}"
    )


def _arranged(values: Array, axes: tuple[str, ...], name: str, *dropped: set[str]) -> Array:
    """With its axes in a problem file's order: the k-space's, perhaps less the first of `dropped` that fits."""
    for absent in (set(), *dropped):
        if len(own := tuple(axis for axis in axes if axis not in absent)) == values.ndim:
            return in_order(values, own, _ORDER)
    if name == "mask" and values.ndim == 1:
        return values
    raise InputError(f"{name} has shape {values.shape}, which does not suit the axes {','.join(axes)}; see --axes")


def read_kspace(root: Group, request: Request) -> Fields | None:
    if (kspace := _find_kspace(root, request)) is None:
        return None
    request.allow_only("k-space", *_COMPANIONS, "shape", "axes")
    maps, mask, coords = (request.optional(name) or root.optional(name) for name in _COMPANIONS)
    if coords is not None:
        return _non_cartesian(kspace, maps, mask, coords, root, request)
    axes = request.axes or _guessed_axes(kspace, maps)
    if not {"y", "x"} <= set(axes) or {"t", "z"} <= set(axes):
        raise InputError(f"--axes is {','.join(axes)}, but k-space needs y and x, and at most one of t and z")
    y = _arranged(kspace.numbers(), axes, "k-space")
    if "coil" not in axes and {"item", "echo"} & set(axes) and maps is None:
        y = np.expand_dims(y, len({"item", "echo", "t"} & set(axes)))
    without_maps = ({"t"}, {"echo", "t"}, {"item", "echo", "t"})
    without_mask = ({"coil"}, {"coil", "echo"}, {"coil", "item", "echo"}, {"coil", "item", "echo", "t"})
    sensitivities = maps and _arranged(maps.numbers(), axes, "maps", *without_maps)
    sampled = mask and _arranged(mask.mask(), axes, "mask", *without_mask)
    space = [axis for axis in _ORDER[2:] if axis in axes and axis != "coil"]
    operator: Fields = {"kind": "mri", "axes": ",".join(space), "maps": sensitivities, "mask": sampled}
    if "echo" not in axes:
        return {"y": y, "operator": operator}
    counts = y.shape[: 1 + ("item" in axes)]
    for name, own in ("maps", len(set(axes) & {"coil", "z", "y", "x"})), ("mask", len(space)):
        if (values := operator[name]) is not None and values.ndim > own and len(counts) > 1:
            is_each_own = values.shape[:2] == counts and values.ndim > own + 1
            operator[name] = np.concatenate(list(values) if is_each_own else [values] * counts[0])
    return _echoes_as_items(y, operator, counts)


def _echoes_as_items(y: Array, operator: Fields, counts: Shape) -> Fields:
    """`counts` are those of the echoes, and of any slices."""
    slices = prod(counts[1:])
    return {
        "y": y.reshape(-1, *y.shape[len(counts) :]),
        "operator": operator | {"slice_index": np.arange(prod(counts)) % slices},
        "geometry": {"slices": slices},
    }


def _non_cartesian(
    kspace: Field, maps: Field | None, mask: Field | None, coords: Field, root: Group, request: Request
) -> Fields:
    """With --axes, y and x stand for the samples' own axes, such as spoke and readout."""
    if 3 in (coords.shape[0], coords.shape[-1]) and coords.shape[-1] != 2:
        raise InputError(f"its trajectory has shape {coords.shape}; {NO_3D_TRAJECTORY}, along the last axis")
    stored, axes = root.optional("shape"), request.axes
    y, sensitivities = kspace.numbers(), maps.numbers() if maps else None
    if axes:
        y = _arranged(y, axes, "k-space")
        is_last = sensitivities is not None and axes[-1] == "coil" and sensitivities.ndim == 3
        sensitivities = np.moveaxis(sensitivities, -1, 0) if is_last and sensitivities is not None else sensitivities
    shape = request.shape or (
        stored.integers() if stored else None if sensitivities is None else sensitivities.shape[-2:]
    )
    if shape is None:
        raise InputError("non-Cartesian k-space needs the image's size; pass --shape NY,NX")
    operator: Fields = {
        "kind": "nufft",
        "maps": sensitivities,
        "coords": coords.reals(),
        "shape": shape,
        "mask": mask and mask.mask(),
    }
    operator |= {"axes": "t,y,x"} if "t" in (axes or ()) else {}
    if axes and "echo" in axes:
        return _echoes_as_items(y, operator, y.shape[: 1 + ("item" in axes)])
    return {"y": y, "operator": operator}
