"""A signal with holes."""

import numpy as np

from vamp_recon.arrays import Array, Shape, channel_axis
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator, check_signal_shape

_QUIET_SHARE = 0.25


class Mask(Operator):
    """y = x where the mask is set."""

    looks_random = False
    noise_shows = True

    def __init__(self, mask: Array) -> None:
        if not mask.any():
            raise InputError("/operator/mask is empty: no value is marked as measured")
        self._mask, self.signal_shape = mask, check_signal_shape(mask.shape)
        self.measurement_shape = (int(mask.sum()),)

    @property
    def data_shape(self) -> Shape:
        return self.signal_shape

    def forward(self, x: Array) -> Array:
        return x[self._mask]

    def adjoint(self, y: Array) -> Array:
        x = np.zeros(self.signal_shape, y.dtype)
        x[self._mask] = y
        return x

    def pack(self, data: Array) -> Array:
        return self.forward(data)

    def unpack(self, y: Array) -> Array:
        return self.adjoint(y)

    def gram_diagonal(self) -> Array | None:
        return np.ones(self.measurement_shape)

    def _differences(self, values: Array, lag: int) -> tuple[Array, Array]:
        """At each place, the sum of half the squared differences from the samples `lag` further on, and their count."""
        squares, counts = np.zeros(values.shape), np.zeros(values.shape)
        for axis in set(range(values.ndim)) - {channel_axis(values.shape)}:
            before, after = ((slice(None),) * axis + (part,) for part in (slice(None, -lag), slice(lag, None)))
            paired = self._mask[before] & self._mask[after]
            squares[before] += paired * abs(values[before] - values[after]) ** 2 / 2
            counts[before] += paired
        return squares, counts

    def estimate_noise(self, y: Array) -> float | None:
        """From differences of samples one and two apart, carried back to a distance of 0, where the signal is quiet.

        Some stripes of the signal choose the quiet parts and others are measured, so as not to favour small noise.
        """
        from scipy.ndimage import uniform_filter

        values = self.unpack(y)
        (squares, counts), (far_squares, far_counts) = self._differences(values, 1), self._differences(values, 2)
        stripe = np.indices(values.shape, sparse=True)[int(channel_axis(values.shape) == 0)] % 6
        width = int(np.ceil((90 * counts.size / max(counts.sum(), 1)) ** (1 / values.ndim)))
        nearby = uniform_filter(counts * (stripe < 2), width)
        activity = uniform_filter(squares * (stripe < 2), width) / np.maximum(nearby, 1e-12)
        measured = (stripe >= 3) & (stripe < 5) & (nearby > 1e-9)
        if min(counts[measured].sum(), far_counts[measured].sum()) < 100:
            return None
        quiet = measured & (activity <= np.quantile(activity[measured], _QUIET_SHARE))
        near, far = (
            sums[quiet].sum() / max(n[quiet].sum(), 1) for sums, n in ((squares, counts), (far_squares, far_counts))
        )
        return float(np.clip(2 * near - far, near / 4, near))
