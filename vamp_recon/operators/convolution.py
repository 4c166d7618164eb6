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
    """As scipy.ndimage.convolve(mode="wrap") or scipy.signal.convolve(mode="valid").

    In place of a name, `boundary` may say how many samples along each axis go unmeasured, half at either end, of a
    periodic blur. A few are enough to keep the borders from wrapping round.
    """

    kind = "convolution"

    def __init__(self, kernel: Array, shape: Shape | Space, boundary: str | Shape) -> None:
        if isinstance(boundary, str) and boundary not in BOUNDARIES:
            raise InputError(f"/operator/boundary is {boundary!r}; use periodic or valid, or in a file open")
        self._act_on(Space.of(shape))
        shape, self.kernel = self.signal_shape, spread_kernel(kernel, self.space)
        whole = np.array(self.kernel.shape) - 1
        self.margins = tuple((whole * (boundary == "valid")).tolist()) if isinstance(boundary, str) else boundary
        self.is_complex, self._periodic = kernel.dtype.kind == "c", not any(self.margins)
        self.measurement_shape = tuple(n - lost for n, lost in zip(shape, self.margins, strict=True))
        if min(self.measurement_shape) < 1:
            raise InputError(f"/operator/kernel {self.kernel.shape} is larger than the signal {shape}")
        # Where nothing wraps round, any longer grid will do.
        self._grid = tuple(
            scipy.fft.next_fast_len(n, True) if lost >= most > 0 else n
            for n, lost, most in zip(shape, self.margins, whole, strict=True)
        )
        self._origin = [length // 2 + lost // 2 for length, lost in zip(self.kernel.shape, self.margins, strict=True)]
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
        np.multiply(spectrum, response, out=spectrum, dtype=spectrum.dtype)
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
