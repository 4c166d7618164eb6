"""`tv`: the proximal map of isotropic total variation, by fast gradient projection (Beck and Teboulle, 2009).

Colours, and real and imaginary parts, share their edges.
"""

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.compiled import kernel
from vamp_recon.space import Space

# By the number of axes: the weight in standard deviations of the noise, and the steps that a flat run needs.
_WEIGHTS, _STEPS = (2.0, 0.6, 0.4), (200, 10, 8)
_PIECE = 2**16  # values that a thread takes at a time


@kernel
def _primal(noisy: Array, dual: Array, strides: Array, gains: Array, x: Array, start: int, stop: int) -> None:
    """x = noisy + div(dual). The dual is 0 wherever a difference would cross an edge."""
    for channel in range(len(x)):
        x[channel, start:stop] = noisy[channel, start:stop]
        for axis in range(len(strides)):
            stride, gain, first = strides[axis], gains[axis], max(start, strides[axis])
            out, here = x[channel, start:stop], dual[axis, channel, start:stop]
            for i in range(len(out)):
                out[i] += gain * here[i]
            out, behind = x[channel, first:stop], dual[axis, channel, first - stride :]
            for i in range(len(out)):
                out[i] -= gain * behind[i]


@kernel
def _dual(
    x: Array,
    inside: Array,
    strides: Array,
    steps: Array,
    momentum: float,
    ahead: Array,
    last: Array,
    start: int,
    stop: int,
) -> None:
    """A gradient step from `ahead`, projected on the unit ball and extrapolated past `last`."""
    sizes, one, push = np.zeros(stop - start, np.float32), np.float32(1), np.float32(momentum)
    for axis in range(len(strides)):
        step, valid = steps[axis], inside[axis, start:stop]
        for channel in range(len(x)):
            moved, here, after = (
                ahead[axis, channel, start:stop],
                x[channel, start:],
                x[channel, start + strides[axis] :],
            )
            for i in range(min(len(moved), len(after))):
                moved[i] += step * np.float32(valid[i]) * (after[i] - here[i])
                sizes[i] += moved[i] * moved[i]
    for i in range(len(sizes)):
        sizes[i] = one / np.sqrt(max(sizes[i], one))
    for axis in range(len(strides)):
        for channel in range(len(x)):
            moved, before = ahead[axis, channel, start:stop], last[axis, channel, start:stop]
            for i in range(len(moved)):
                projected = moved[i] * sizes[i]
                moved[i] = projected + push * (projected - before[i])
                before[i] = projected


def proximal(channels: Array, weight: float, gains: list[float], steps: int) -> Array:
    """argmin ½‖x − channels‖² + weight Σ‖∇x‖, for (channels, *grid) values. `gains` scale each axis's steps."""
    grid = channels.shape[1:]
    noisy = np.ascontiguousarray(channels.reshape(len(channels), -1) / weight, np.float32)
    axes = [axis for axis, length in enumerate(grid) if length > 1]
    if not axes:
        return channels
    strides = np.array([np.prod(grid[axis + 1 :]) for axis in axes], np.int64)
    scales, inside = np.array(gains, np.float32)[axes], np.ones((len(axes), *grid), np.uint8)
    for index, axis in enumerate(axes):
        np.moveaxis(inside[index], axis, 0)[-1] = 0
    inside, lengths = inside.reshape(len(axes), -1), scales / (4 * scales @ scales)
    (ahead, last), x = np.zeros((2, len(axes), *noisy.shape), np.float32), np.empty_like(noisy)
    pieces = [(start, min(start + _PIECE, x.shape[1])) for start in range(0, x.shape[1], _PIECE)]

    def on_pieces(work: object, *arguments: object) -> None:
        list(threads.in_order(lambda piece: work(*arguments, *piece), pieces))  # type: ignore[operator]

    for step in range(steps):
        on_pieces(_primal, noisy, ahead, strides, scales, x)
        on_pieces(_dual, x, inside, strides, lengths, step / (step + 3), ahead, last)
    noisy[:] = 0  # the change alone, so that a signal in double precision keeps it
    on_pieces(_primal, noisy, last, strides, scales, x)
    return channels + x.reshape(channels.shape) * weight


def total_variation(noisy: Array, sigma: float, space: Space) -> Array:
    """Denoise a real or complex signal whose noise has E|w|² = sigma²."""
    colour, is_complex = space.colour_axis, noisy.dtype.kind == "c"
    channels = noisy[None] if colour is None else np.moveaxis(noisy, colour, 0)
    sigma *= len(channels) ** 0.5
    if is_complex:
        channels = np.concatenate([channels.real, channels.imag])
    order = max(sum(length > 1 for length in channels.shape[1:]), 1) - 1
    result = proximal(channels, _WEIGHTS[order] * sigma, list(space.closeness), _STEPS[order])
    if is_complex:
        result = result[: len(result) // 2] + 1j * result[len(result) // 2 :]
    return np.ascontiguousarray(result[0] if colour is None else np.moveaxis(result, 0, colour), noisy.dtype)
