"""A point spread function as the kernel for a stack."""

from collections.abc import Mapping

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

_LEVEL = 1.25  # the brighter parts of a rim over the dimmer
_COARSEST = 1.2  # a PSF's step over the stack's, up to which interpolation loses little
_SAME_SIZE = 0.01  # two steps that differ by less than this share


def dimmest(values: Array) -> float:
    """The level of the darkest patches, without their noise."""
    from scipy.ndimage import uniform_filter

    return float(np.quantile(uniform_filter(values.astype(float), 5, axes=(-2, -1)), 0.002))


def _background(psf: Array) -> float:
    """The dimmest level, if the rim of the focal plane is level. A PSF's own tail still falls there."""
    if min(psf.shape[-2:]) <= 15:
        return 0.0
    plane = psf[np.unravel_index(psf.argmax(), psf.shape)[:-2]]
    rim = np.r_[plane[0], plane[-1], plane[:, 0], plane[:, -1]]
    scatter = np.median(abs(np.diff(rim, 2)))
    low, high = np.quantile(rim, [0.1, 0.9])
    return max(dimmest(psf), 0) if high < _LEVEL * low + 3 * scatter else 0.0


def centred_kernel(psf: Array, notes: list[str]) -> Array:
    """Without its background, with a sum of 1, and with its peak at the origin."""
    from scipy.ndimage import gaussian_filter

    kernel = psf - _background(psf)
    if not kernel.sum() > 0:
        raise InputError("--psf has no light in it")
    peak = np.array(np.unravel_index(gaussian_filter(kernel, 1, mode="wrap").argmax(), kernel.shape))
    shift = np.array(kernel.shape) // 2 - peak
    if (abs(shift) > np.maximum(np.array(kernel.shape) // 8, 1)).any():
        notes.append(f"moved the PSF's peak from {tuple(peak.tolist())} to its middle")
        kernel = np.roll(kernel, shift, range(kernel.ndim))
    return np.asarray(kernel / kernel.sum())


def resampled(kernel: Array, own: Mapping[str, float], wanted: Mapping[str, float], notes: list[str]) -> Array:
    """On the stack's grid, where both state their steps. A pixel sums the light on it, and a plane samples it."""
    from scipy.interpolate import CubicSpline

    changes = []
    for axis, name in enumerate("zyx"[-kernel.ndim :]):
        if not (name in own and name in wanted) or abs((ratio := wanted[name] / own[name]) - 1) < _SAME_SIZE:
            continue
        if ratio < 1 / _COARSEST:
            raise InputError(
                f"--psf has a step of {own[name]:.4g} µm along {name}, which is coarser than the stack's "
                f"{wanted[name]:.4g}; give one that is at least as fine"
            )
        places = np.arange((length := kernel.shape[axis]) + 1) - length // 2
        reach = int((length - 1) // 2 / ratio + 0.5 * (name != "z"))
        if name == "z":
            kernel = CubicSpline(places[:-1], kernel, axis)(np.arange(-reach, reach + 1) * ratio)
        else:
            light = CubicSpline(places - 0.5, np.insert(kernel.cumsum(axis), 0, 0, axis), axis)
            edges = np.clip((np.arange(-reach, reach + 2) - 0.5) * ratio, places[0] - 0.5, places[-1] - 0.5)
            kernel = np.diff(light(edges), axis=axis)
        changes.append(f"{name} from {own[name]:.4g} to {wanted[name]:.4g} µm")
    if changes:
        notes.append(f"resampled the PSF to the stack's steps: {', '.join(changes)}")
    return np.asarray(kernel / kernel.sum())
