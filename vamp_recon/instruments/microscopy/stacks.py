"""An image or a stack from a microscope, with its point spread function. Positions, times and channels are items."""

from collections.abc import Mapping
from itertools import product
from math import prod

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field
from vamp_recon.containers.paths import MRC_SUFFIXES, is_many, require_even_numbering, split_name
from vamp_recon.containers.pictures import Pictures
from vamp_recon.containers.planes import UNNAMED
from vamp_recon.containers.stack import Blocks
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.microscopy.psf import centred_kernel, dimmest, resampled
from vamp_recon.instruments.request import Request

_SAMPLED_PLANES = 16
_ORDER = ("item", "t", "c", "z")  # of the axes before a plane's, in a problem file


def _microns(field: Field) -> Mapping[str, float]:
    return field.planes.microns if isinstance(field, Pictures) else {}


def _leading_axes(stack: Field, request: Request) -> tuple[str, ...]:
    """By --axes, or else as the file names them. The only axis without a name is depth."""
    if stack.ndim < 2 or stack.shape[-1] <= 4 or stack.dtype.kind not in "buif":
        raise InputError(f"has shape {stack.shape} and holds {stack.dtype}; give grey planes of real numbers")
    axes = stack.planes.axes if isinstance(stack, Pictures) else (UNNAMED,) * (stack.ndim - 2)
    axes = request.axes or (*(name or "z" for name in axes), "y", "x")
    if len(axes) != stack.ndim or axes[-2:] != ("y", "x") or len(set(axes) & set(_ORDER)) != stack.ndim - 2:
        raise InputError(
            f"has shape {stack.shape}, which needs {stack.ndim} different names, not {','.join(axes)}; pass --axes "
            f"with some of {', '.join(_ORDER)} and then y,x"
        )
    return axes[:-2]


def _kernel(request: Request, stack: Field) -> Array:
    psf = request.frames(request.arrays["psf"], "psf")
    if not 2 <= (values := psf.reals().squeeze()).ndim <= 3:
        raise InputError(f"--psf has shape {psf.shape}; give that of one channel, as a 2-D image or a 3-D stack")
    if isinstance(psf, Pictures) and not request.axes and (others := set(psf.planes.axes) - {"z", UNNAMED}):
        raise InputError(
            f"--psf has an axis of {others.pop()}, not of z; give one channel's, or pass --axes if it is z"
        )
    return resampled(centred_kernel(values, request.notes), _microns(psf), _microns(stack), request.notes)


def import_from(request: Request) -> Fields | None:
    if "psf" not in request.arrays:
        return None
    request.allow_only("a stack with its PSF", "psf", "slices", "axes", "offset")
    stack = request.frames(request.source, "stack")
    axes, kernel = _leading_axes(stack, request), _kernel(request, stack)
    if (is_volume := kernel.ndim == 3) and "z" not in axes:
        raise InputError(
            f"has the axes {','.join((*axes, 'y', 'x'))} and no depth, but --psf is 3-D; give a 2-D PSF, or pass "
            "--axes z,y,x if the file is wrong"
        )
    for text in (request.source,) * (is_volume and axes[0] == "z") + (request.arrays["psf"],):
        if is_many(split_name(text)[0]):
            require_even_numbering(request.pictures(text), "save them as one stack")
    kept = dict.fromkeys(_ORDER, range(1)) | {
        name: range(length) for name, length in zip(axes, stack.shape, strict=False)
    }
    sliced = max(axes, key=_ORDER.index, default="z")
    kept[sliced] = request.chosen("slices", len(kept[sliced]))
    places = [dict(zip(_ORDER, each, strict=True)) for each in product(*kept.values())]

    def plane(at: int) -> Array:
        return stack.part((*(places[at][name] for name in axes), slice(None), slice(None))).astype(np.float32)

    *hyperstack, depth = map(len, kept.values())
    items = prod(hyperstack) * (1 if is_volume else depth)
    by_channel = np.arange(len(places)).reshape(-1, hyperstack[-1], depth).swapaxes(0, 1).reshape(hyperstack[-1], -1)
    offsets = [request.offset or 0.0]
    if request.offset is None:  # each channel has a background of its own
        some = np.unique(np.linspace(0, by_channel.shape[1] - 1, _SAMPLED_PLANES).astype(int))
        offsets = [max(dimmest(np.array([plane(at) for at in each[some]])), 0) for each in by_channel]
        request.notes.append(
            f"took the dimmest level, {', '.join(f'{each:.4g}' for each in offsets)}, as the camera's offset and the "
            "background; --offset overrides that"
        )
    leading = (items,) * (items > 1) + (depth,) * is_volume
    planes = ((np.unravel_index(at, leading), plane(at)) for at in range(len(places)))

    steps = dict(_microns(stack))
    if "z" in steps:
        steps["z"] *= abs(kept["z"].step)
    if is_volume and abs(kept["z"].step) != 1:
        raise InputError("--slices takes no step with a 3-D PSF, which needs every plane")
    if (is_sized := {"y", "x"} <= steps.keys()) and is_volume and "z" not in steps:
        request.notes.append("the file gives no step along z, so the export takes that of a pixel")
    spacing = [steps.get(name, steps["x"]) for name in "zyx"[-kernel.ndim :]] if is_sized else None
    operator = {"kind": "convolution", "kernel": kernel, "boundary": "open", "spacing": spacing}
    return {
        "y": Blocks(leading + stack.shape[-2:], planes),
        "operator": operator | {"axes": ",".join("zyx"[-kernel.ndim :])},
        "nonnegative": True,
        "noise_model": "photons",
        "offset": np.resize(np.repeat(offsets, 1 if is_volume else depth), items) if offsets[1:] else offsets[0],
        "geometry": {
            "unit": "um" if is_sized else None,
            "slice_spacing": steps.get("z") if "z" in axes else None,
            "hyperstack": hyperstack,
            "rows_run_up": request.path.suffix.lower() in MRC_SUFFIXES,
        },
    }
