"""Filtered back-projection, and its cone-beam form by Feldkamp, Davis and Kress."""

from math import hypot

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.operators.cone import Cone
from vamp_recon.operators.tomograph import Tomograph, is_full_turn

_FEATHER = np.deg2rad(10)  # at the ends of a short scan


def _ray_weights(scanner: Tomograph) -> Array:
    """(views, columns): the angle that each view stands for, shared smoothly between the two rays on one line."""
    ordered, place, repeats = np.unique(
        np.round(scanner.angles % (2 * np.pi), 9), return_inverse=True, return_counts=True
    )
    gaps, is_full = np.diff(ordered, append=ordered[0] + 2 * np.pi), is_full_turn(scanner.angles)
    last = int(gaps.argmax())
    span = 2 * np.pi - gaps[last]
    gaps[last] = gaps[last] if is_full or len(gaps) == 1 else span / (len(gaps) - 1)
    steps, start = ((gaps + np.roll(gaps, 1)) / 2 / repeats)[place], ordered[(last + 1) % len(gaps)] - gaps[last] / 2

    def presence(angles: Array, columns: Array) -> Array:
        turned = (angles - start) % (2 * np.pi)
        inside = (
            np.clip(np.minimum(turned, span + gaps[last] - turned) / _FEATHER, 0, 1)
            if not is_full
            else np.ones(angles.shape)
        )
        edge = np.clip(
            np.minimum(columns + 0.5, scanner.columns - 0.5 - columns) / (scanner.columns - scanner.reach + 1e-9), 0, 1
        )
        return np.sin(np.pi / 2 * inside) ** 2 * (np.sin(np.pi / 2 * edge) ** 2 if scanner.is_offset else 1)

    angles, columns = np.broadcast_arrays(scanner.angles[:, None], np.arange(scanner.columns))
    own = presence(angles, columns) + 1e-12
    other = presence(angles + np.pi - 2 * scanner.fan_angles(columns), 2 * scanner.centre - columns)
    return steps[:, None] * own / (own + other)


def filtered_back_projection(scanner: Tomograph, y: Array) -> tuple[Array, Array]:
    """The images from the even and from the odd views, whose mean is the image from all."""
    side = int(np.ceil(hypot(*scanner.signal_shape[-2:]) / 2 / scanner.field_radius * scanner.reach * 1.2))
    before, after = (max(round(side - each), 0) for each in (scanner.centre, scanner.columns - 1 - scanner.centre))
    wide = scanner.changed(scanner.signal_shape, (before, after))
    stack = scanner.as_stack(y / scanner.slant.reshape(y.shape[1:]) if isinstance(scanner, Cone) else y)
    length = scipy.fft.next_fast_len(2 * wide.columns, True)
    lags = np.minimum(np.arange(length), length - np.arange(length))
    ramp = scipy.fft.rfft(np.where(lags % 2, -1 / (np.pi * np.maximum(lags, 1)) ** 2, (lags == 0) / 4)).real
    at_axis = scanner.pitch * (scanner.source_distance / scanner.detector_distance if isinstance(scanner, Cone) else 1)
    weights, filtered = _ray_weights(scanner).astype(np.float32), np.empty((*stack.shape[:2], wide.columns), np.float32)
    for sinogram, row in zip(stack, filtered, strict=True):
        # A sample that overruns the detector fades out beyond it, or its edge would ring.
        padded = np.pad(sinogram * weights, ((0, 0), (before, after)), "linear_ramp")
        row[:] = scipy.fft.irfft(scipy.fft.rfft(padded, length) * (ramp / at_axis), length)[:, : wide.columns]
    ranks = np.argsort(np.argsort(scanner.angles % (2 * np.pi)))[:, None] % 2
    even, odd = (wide.smeared(wide.from_stack(filtered * np.float32(2) * (ranks == half))) for half in (0, 1))
    return even, odd
