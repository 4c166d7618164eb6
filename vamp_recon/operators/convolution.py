"""Blur by a known kernel."""

import numpy as np
import scipy.fft

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.space import Space

BOUNDARIES = ("periodic", "valid")


def spread_kernel(kernel: Array, space: Space) -> Array:
    """The kernel with an axis for each of the signal's: it blurs each colour, or else each leading index, alone."""
    shape = space.shape
    if kernel.ndim > len(shape):
        raise InputError(f"/operator/kernel has shape {kernel.shape}: more axes than the signal's {shape}")
    if kernel.ndim == len(shape) - 1 and space.colour_axis is not None:
        return np.expand_dims(kernel, space.colour_axis)
    return kernel.reshape((1,) * (len(shape) - kernel.ndim) + kernel.shape)


class Convolution(Operator):
    """As scipy.ndimage.convolve(mode="wrap") or scipy.signal.convolve(mode="valid")."""

    kind = "convolution"

    def __init__(self, kernel: Array, shape: Shape | Space, boundary: str) -> None:
        if boundary not in BOUNDARIES:
            raise InputError(f"/operator/boundary is {boundary!r}; use {' or '.join(BOUNDARIES)}")
        self._act_on(Space.of(shape))
        shape = self.measurement_shape = self._grid = self.signal_shape
        kernel = spread_kernel(kernel, self.space)
        self._periodic, self.is_complex = boundary == "periodic", kernel.dtype.kind == "c"
        origin = [length // 2 for length in kernel.shape]
        if not self._periodic:
            self.measurement_shape = tuple(n - k + 1 for n, k in zip(shape, kernel.shape, strict=True))
            if min(self.measurement_shape) < 1:
                raise InputError(f"/operator/kernel {kernel.shape} is larger than the signal {shape}")
            self._grid = tuple(scipy.fft.next_fast_len(length, real=True) for length in shape)
            origin = [length - 1 for length in kernel.shape]
        self.kernel, self._origin = kernel, origin
        self._response = self._fft(self._wrapped(self._grid), self._grid)

    def _wrapped(self, grid: Shape) -> Array:
        """The kernel on a periodic grid, with its origin at 0."""
        wrapped = np.zeros(grid, complex if self.is_complex else float)
        places = [(np.arange(k) - o) % n for k, o, n in zip(self.kernel.shape, self._origin, grid, strict=True)]
        np.add.at(wrapped, np.ix_(*places), self.kernel)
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

    def power_response(self) -> Array:
        return abs(scipy.fft.fftn(self._wrapped(self.measurement_shape))) ** 2

    def gram_eigenvalues(self) -> Array | None:
        return self.power_response() if self._periodic else None

    def solve_gram(self, y: Array, shift: float) -> Array:
        return self._filter(y, 1 / (abs(self._response) ** 2 + shift), self.measurement_shape)
