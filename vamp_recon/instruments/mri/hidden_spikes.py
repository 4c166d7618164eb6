"""Spikes that are no stronger than the signal about them. They show as a wave across the image's flat regions."""

from functools import reduce

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array

_TRIED = 8  # places, one after another
_REFITS = 4
_HARMLESS = 1e-4  # of the peak's power
_PROPOSED, _PATCH = 2, 4  # the first in place of _OVER_NEXT, where the coils then confirm it
_CHANCE = 4.0  # the gain that noise alone offers
_OVER_NEXT = 8  # times more that a spike flattens the image than the best change after it does


def edgeless_powers(kspace: Array, axes: tuple[int, ...]) -> Array:
    """The spectrum of the image's differences, once its edges are clipped. A stripe is faint, but everywhere."""
    image, powers = scipy.fft.ifftn(np.fft.ifftshift(kspace, axes), axes=axes), np.zeros(kspace.shape)
    for axis in axes:
        steps = np.roll(image, -1, axis) - image
        steps /= np.maximum(abs(steps), np.median(abs(steps.ravel()[::7])) + 1e-30)
        powers += abs(scipy.fft.fftn(steps, axes=axes)) ** 2
    return np.fft.fftshift(powers, axes)


def _waves(kspace: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """For each sample, the amount to take from it, and what that gains in Σ log(floor + |∇ image|²).

    It is one step of reweighted least squares, in which edges and texture count for little.
    """
    image = scipy.fft.ifftn(kspace, axes=axes, norm="ortho")
    steps = [np.roll(image, -1, axis) - image for axis in axes]
    squares = np.sum([abs(each) ** 2 for each in steps], axis=0)
    weights = 1 / (squares + np.quantile(squares.ravel()[::7], 0.25) + 1e-12)
    pull, stiffness = np.zeros_like(kspace), np.full(kspace.shape, 1e-12)
    for axis, step in zip(axes, steps, strict=True):
        response = np.exp(2j * np.pi * np.fft.fftfreq(kspace.shape[axis])) - 1
        response = response.reshape(-1, *[1] * (kspace.ndim - axis - 1))
        pull += scipy.fft.fftn(weights * step, axes=axes, norm="ortho") * response.conj()
        stiffness += abs(response) ** 2
    stiffness *= weights.mean(axes, keepdims=True)
    return pull / stiffness, abs(pull) ** 2 / stiffness


def _flatten(kspace: Array, free: Array, axes: tuple[int, ...]) -> Array:
    """Refits the `free` samples in place, and returns what refitting each other one would gain."""
    for _ in range(_REFITS):
        amounts, gains = _waves(kspace, axes)
        kspace[free] -= amounts[free]
    return gains * ~free


def refitted(kspace: Array, free: Array, axes: tuple[int, ...]) -> Array:
    """With the values at which the `free` samples leave the image flattest."""
    kspace, free = np.fft.ifftshift(kspace, axes), np.fft.ifftshift(free, axes)
    for _ in range(3):
        _flatten(kspace, free, axes)
    return np.fft.fftshift(kspace, axes)


def hidden_spikes(
    kspace: Array,
    known: Array,
    eligible: Array,
    axes: tuple[int, ...],
    least_power: float,
    over_next: float = _OVER_NEXT,
) -> Array:
    """A mask of the `eligible` samples that hold a spike of over `least_power`, beside those that are `known`."""
    from scipy.ndimage import maximum_filter

    measured, free, eligible = (np.fft.ifftshift(each, axes) for each in (kspace, known, eligible))
    eligible &= maximum_filter(abs(measured), 3, mode="wrap") ** 2 > least_power  # where the signal can hide one
    flattened, tried, gains = measured.copy(), [], []
    for _ in range(_TRIED):
        gain = _flatten(flattened, free, axes) * eligible
        tried.append(gain.argmax())
        gains.append(max(gain.max(), _CHANCE))
        free.flat[tried[-1]] |= gain.any()
    clear = np.flatnonzero(np.array(gains[:-1]) > over_next * np.array(gains[1:]))
    found = np.zeros(free.shape, bool)
    found.flat[tried[: clear.max(initial=-1) + 1]] = True
    return np.fft.fftshift(found & (abs(flattened - measured) ** 2 > least_power), axes)


def despiked(region: Array) -> Array:
    """A calibration region, (coils, ...), without any spike. Maps would take one in, and so hide it from the fit."""
    axes, powers = tuple(range(region.ndim - 1)), np.sum(abs(region) ** 2, axis=0)
    taper = reduce(np.multiply.outer, (np.hanning(length + 2)[1:-1] for length in powers.shape))  # against ringing
    if region.ndim > 3 or min(powers.shape) < 2 * _PATCH or not powers.any():
        return region
    tapered = region * (taper / abs(region).max())
    strongest = tapered[np.argmax(abs(tapered).reshape(len(region), -1).sum(axis=1))]
    is_mean = np.all(np.array(powers.shape) // 2 == np.indices(powers.shape).T, axis=-1).T
    wild = hidden_spikes(strongest, np.zeros(powers.shape, bool), ~is_mean & (taper > 0.1), axes, _HARMLESS, _PROPOSED)
    if not wild.any():
        return region
    refits = np.array([refitted(coil, wild, axes) for coil in tapered]) * (abs(region).max() / taper)
    mended = np.where(wild, refits, region).astype(region.dtype)
    return mended if _log_volume(mended) < _log_volume(region) else region


def _log_volume(region: Array) -> float:
    """Of its patches. Smooth maps keep them in few dimensions; a spike adds more, as does a real peak's loss."""
    patches = sliding_window_view(region, (_PATCH, _PATCH), axis=(1, 2))
    patches = np.moveaxis(patches, 0, -1).reshape(-1, _PATCH**2 * len(region))
    return float(np.log(np.linalg.svd(patches, compute_uv=False) + 1e-30).sum())
