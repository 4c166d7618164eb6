"""Operators made from another: weighted rows, and real signals under complex operators or the reverse."""

from collections.abc import Callable

import numpy as np

from vamp_recon.arrays import Array, Shape, float_type, is_single
from vamp_recon.operators.base import Operator


class Wrapper(Operator):
    """Takes its inner operator's spaces and precision."""

    def __init__(self, inner: Operator) -> None:
        self._act_on(inner.space)
        self.inner, self.measurement_shape = inner, inner.measurement_shape
        self.is_complex, self.is_real_linear, self.single = inner.is_complex, inner.is_real_linear, inner.single


class Weighted(Wrapper):
    """Each measurement times a real weight, which whitens noise of unequal variance or leaves a measurement out."""

    def __init__(self, inner: Operator, weights: Array) -> None:
        super().__init__(inner.only(weights > 0))
        self._weights, self._normal = weights, inner.weighted_normal(weights**2)

    def forward(self, x: Array) -> Array:
        return np.multiply(self.inner.forward(x), self._weights, dtype=x.dtype)

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(np.multiply(y, self._weights, dtype=y.dtype))

    def normal(self, x: Array) -> Array:
        return (self._normal or super().normal)(x)

    def gram_diagonal(self) -> Array | None:
        diagonal = self.inner.gram_diagonal()
        return None if diagonal is None else diagonal * self._weights**2


class Scattered(Wrapper):
    """The measurements lie at `places` in a larger array of zeros."""

    def __init__(self, inner: Operator, places: tuple[slice | Array, ...], shape: Shape) -> None:
        super().__init__(inner)
        self._places, self.measurement_shape = places, shape

    def forward(self, x: Array) -> Array:
        y = np.zeros(self.measurement_shape, x.dtype)
        y[self._places] = self.inner.forward(x)
        return y

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(y[self._places])


class Filtered(Wrapper):
    """A self-adjoint filter on the measurements."""

    def __init__(self, inner: Operator, apply: Callable[[Array], Array]) -> None:
        super().__init__(inner)
        self._apply = apply

    def forward(self, x: Array) -> Array:
        return self._apply(self.inner.forward(x))

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(self._apply(y))


class Scaled(Wrapper):
    """The operator times a number."""

    def __init__(self, inner: Operator, gain: float) -> None:
        super().__init__(inner)
        self._gain = gain

    def forward(self, x: Array) -> Array:
        return self.inner.forward(x) * self._gain

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(y) * self._gain

    def normal(self, x: Array) -> Array:
        return self.inner.normal(x * self._gain) * self._gain

    def gram_eigenvalues(self) -> Array | None:
        eigenvalues = self.inner.gram_eigenvalues()
        return None if eigenvalues is None else eigenvalues * self._gain**2

    def solve_gram(self, y: Array, shift: float) -> Array:
        return self.inner.solve_gram(y / self._gain, shift / self._gain**2) / self._gain


class OnComplexSignals(Wrapper):
    """A real operator, applied to the real and imaginary parts in turn."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner)
        self.is_complex = True

    def forward(self, x: Array) -> Array:
        return self.inner.forward(x.real) + 1j * self.inner.forward(x.imag)

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(y.real) + 1j * self.inner.adjoint(y.imag)

    def normal(self, x: Array) -> Array:
        return self.inner.normal(x.real) + 1j * self.inner.normal(x.imag)

    def gram_diagonal(self) -> Array | None:
        return self.inner.gram_diagonal()

    def gram_eigenvalues(self) -> Array | None:
        return self.inner.gram_eigenvalues()

    def solve_gram(self, y: Array, shift: float) -> Array:
        return self.inner.solve_gram(y.real, shift) + 1j * self.inner.solve_gram(y.imag, shift)


def as_pairs(values: Array) -> Array:
    """Complex values as a last axis of real and imaginary parts."""
    return np.ascontiguousarray(values)[..., None].view(values.real.dtype)


def from_pairs(pairs: Array) -> Array:
    return np.ascontiguousarray(pairs).view(float_type(is_single(pairs.dtype), True))[..., 0]


class OnRealSignals(Wrapper):
    """A complex operator as a real one, whose measurements are pairs of real and imaginary parts."""

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner)
        self.is_complex = self.is_real_linear = False
        self.measurement_shape = (*inner.measurement_shape, 2)

    def forward(self, x: Array) -> Array:
        return as_pairs(self.inner.forward(x + 0j))

    def adjoint(self, y: Array) -> Array:
        return self.inner.adjoint(from_pairs(y)).real.copy()

    def normal(self, x: Array) -> Array:
        return self.inner.normal(x + 0j).real.copy()


def on_numbers_like(operator: Operator, values: Array) -> Operator:
    """The operator, made to take complex values if these are."""
    return OnComplexSignals(operator) if values.dtype.kind == "c" and not operator.is_complex else operator
