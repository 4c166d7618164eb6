"""Apply a denoiser of real 2-D images to complex values, colours and volumes."""

from collections.abc import Callable

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.space import Space

RealDenoiser = Callable[[Array, float], Array]  # (noisy, sigma) -> estimate


def by_parts(denoise: RealDenoiser, noisy: Array, sigma: float) -> Array:
    """Denoise the real and imaginary parts, each of which holds half of the variance."""
    if noisy.dtype.kind != "c":
        return denoise(noisy, sigma)
    part = sigma * 0.5**0.5
    return denoise(noisy.real, part) + 1j * denoise(noisy.imag, part)


def in_opponent_colours(denoise: Callable[[Array], Array], noisy: Array, axis: int) -> Array:
    """Denoise brightness and colour differences, one at a time. The rotation keeps the noise white."""
    index = np.arange(noisy.shape[axis])
    rotation = np.cos(np.pi / index.size * np.outer(index, index + 0.5))
    rotation = (rotation / np.linalg.norm(rotation, axis=1, keepdims=True)).astype(noisy.real.dtype)
    planes = np.stack([denoise(plane) for plane in np.tensordot(rotation, noisy, (1, axis))])
    return np.ascontiguousarray(np.moveaxis(np.tensordot(rotation.T, planes, 1), 0, axis))


def by_planes(denoise: RealDenoiser, space: Space, noisy: Array, sigma: float) -> Array:
    """Denoise an image; each opponent colour of a colour image; or each plane of a volume or series."""
    if noisy.ndim == 2:
        return by_parts(denoise, noisy, sigma)
    if (axis := space.colour_axis) is not None:
        return in_opponent_colours(lambda plane: by_parts(denoise, plane, sigma), noisy, axis)
    axis = space.stack_axis
    return np.stack([by_parts(denoise, plane, sigma) for plane in np.moveaxis(noisy, axis, 0)], axis)
