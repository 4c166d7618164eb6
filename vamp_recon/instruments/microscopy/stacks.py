"""An image or a stack from a microscope, with its point spread function."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.containers.fields import Field
from vamp_recon.containers.stack import Stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.request import Request

_SAMPLED_PLANES = 16


def _dimmest(values: Array) -> float:
    """The level of the darkest patches, without their noise."""
    from scipy.ndimage import uniform_filter

    return float(np.quantile(uniform_filter(values.astype(float), 5, axes=(-2, -1)), 0.002))


def _kernel(psf: Array, request: Request) -> Array:
    """Without its background, with a sum of 1, and with its peak at the origin."""
    from scipy.ndimage import gaussian_filter

    kernel = psf - max(_dimmest(psf), 0) * (min(psf.shape[-2:]) > 15)
    if not kernel.sum() > 0:
        raise InputError("--psf has no light in it")
    peak = np.array(np.unravel_index(gaussian_filter(kernel, 1, mode="wrap").argmax(), kernel.shape))
    shift = np.array(kernel.shape) // 2 - peak
    if (abs(shift) > np.maximum(np.array(kernel.shape) // 8, 1)).any():
        request.notes.append(f"moved the PSF's peak from {tuple(peak.tolist())} to its middle")
        kernel = np.roll(kernel, shift, range(kernel.ndim))
    return np.asarray(kernel / kernel.sum())


def _plane(stack: Field, at: int) -> Array:
    return stack.numbers(at if stack.ndim == 3 else None).astype(np.float32)


def import_from(request: Request) -> Fields | None:
    if "psf" not in request.arrays:
        return None
    request.allow_only("a stack with its PSF", "psf", "slices")
    stack, psf = request.frames(request.source, "stack"), request.frames(request.arrays["psf"], "psf").reals().squeeze()
    if not 2 <= psf.ndim <= stack.ndim <= 3 or stack.shape[-1] <= 4 or stack.dtype.kind == "c":
        raise InputError(
            f"has shape {stack.shape} and --psf has {psf.shape}; give one channel, as a 2-D image or a 3-D stack"
        )
    planes = request.chosen("slices", stack.shape[0]) if stack.ndim == 3 else range(1)
    offset = max(_dimmest(np.array([_plane(stack, at) for at in planes[:: len(planes) // _SAMPLED_PLANES + 1]])), 0)
    request.notes.append(f"took the dimmest level, {offset:.4g}, as the camera's offset and the background")
    operator = {
        "kind": "convolution",
        "kernel": _kernel(psf, request),
        "boundary": "open",
        "axes": "z,y,x"[-2 * psf.ndim + 1 :],
    }
    y = Stack(len(planes), (_plane(stack, at) for at in planes)) if stack.ndim == 3 else _plane(stack, 0)
    return {"y": y, "operator": operator, "nonnegative": True, "noise_model": "photons", "offset": offset}
