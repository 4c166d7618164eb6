"""Blur by a known kernel."""

import numpy as np
import scipy.fft

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape, channel_axis
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator, check_signal_shape
from vamp_recon.operators.noise_floor import noise_floor, radial_frequency

BOUNDARIES = ("periodic", "valid")


def spread_kernel(kernel: Array, shape: Shape) -> Array:
    """The kernel with an axis for each of `shape`: it blurs each colour, or else each leading index, alone."""
    if kernel.ndim > len(shape):
        raise InputError(f"/operator/kernel has shape {kernel.shape}: more axes than the signal's {shape}")
    if kernel.ndim == 2 and channel_axis(shape) == 2:
        return kernel[..., None]
    return kernel.reshape((1,) * (len(shape) - kernel.ndim) + kernel.shape)


class Convolution(Operator):
    """As scipy.ndimage.convolve(mode="wrap") or scipy.signal.convolve(mode="valid")."""

    looks_random = False
    noise_shows = True

    def __init__(self, kernel: Array, shape: Shape, boundary: str) -> None:
        if boundary not in BOUNDARIES:
            raise InputError(f"/operator/boundary is {boundary!r}; use {' or '.join(BOUNDARIES)}")
        self.signal_shape = self.measurement_shape = self._grid = check_signal_shape(shape)
        kernel = spread_kernel(kernel, shape)
        self._periodic, self.is_complex = boundary == "periodic", kernel.dtype.kind == "c"
        origin = [length // 2 for length in kernel.shape]
        if not self._periodic:
            self.measurement_shape = tuple(n - k + 1 for n, k in zip(shape, kernel.shape, strict=True))
            if min(self.measurement_shape) < 1:
                raise InputError(f"/operator/kernel {kernel.shape} is larger than the signal {shape}")
            self._grid = tuple(scipy.fft.next_fast_len(length, real=True) for length in shape)
            origin = [length - 1 for length in kernel.shape]
        self._kernel, self._origin = kernel, origin
        self._response = self._fft(self._wrapped(self._grid), self._grid)

    def _wrapped(self, grid: Shape) -> Array:
        """The kernel on a periodic grid, with its origin at 0."""
        wrapped = np.zeros(grid, complex if self.is_complex else float)
        places = [(np.arange(k) - o) % n for k, o, n in zip(self._kernel.shape, self._origin, grid, strict=True)]
        np.add.at(wrapped, np.ix_(*places), self._kernel)
        return wrapped

    def _fft(self, values: Array, grid: Shape) -> Array:
        return (scipy.fft.fftn if self.is_complex else scipy.fft.rfftn)(values, grid, workers=threads.count())

    def _filter(self, values: Array, response: Array, shape: Shape) -> Array:
        spectrum = self._fft(values, self._grid)
        spectrum *= response
        inverse = scipy.fft.ifftn if self.is_complex else scipy.fft.irfftn
        return np.ascontiguousarray(inverse(spectrum, self._grid, workers=threads.count())[tuple(map(slice, shape))])

    def forward(self, x: Array) -> Array:
        return self._filter(x, self._response, self.measurement_shape)

    def adjoint(self, y: Array) -> Array:
        return self._filter(y, self._response.conj(), self.signal_shape)

    def _power_response(self) -> Array:
        return abs(scipy.fft.fftn(self._wrapped(self.measurement_shape))) ** 2

    def gram_eigenvalues(self) -> Array | None:
        return self._power_response() if self._periodic else None

    def solve_gram(self, y: Array, shift: float) -> Array:
        return self._filter(y, 1 / (abs(self._response) ** 2 + shift), self.measurement_shape)

    def estimate_noise(self, y: Array) -> float | None:
        """From the blur's stop band, under a window that keeps the borders from leaking into it."""
        window = np.ones(())
        for length in y.shape:
            window = np.multiply.outer(window, np.hanning(length + 2)[1:-1] if length > 4 else np.ones(length))
        powers = abs(scipy.fft.fftn((y - y.mean()) * window)) ** 2 / np.sum(window**2)
        return noise_floor(powers, radial_frequency(y.shape), self._power_response())
