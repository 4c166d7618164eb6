"""A small operator as a matrix, whose singular values make every linear solve exact."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Wrapper

_MOST_WORK = 2**28  # multiplications in a decomposition: a tenth of a second
_MOST_ENTRIES = 2**23


def is_small(operator: Operator) -> bool:
    rows, columns = prod(operator.measurement_shape), prod(operator.signal_shape)
    return rows * columns <= min(_MOST_WORK / min(rows, columns), _MOST_ENTRIES) and not operator.is_real_linear


class DenseSvd(Wrapper):
    """`matrix` is in double precision, and has a column of zeros for each unknown outside the `support`."""

    def __init__(self, inner: Operator, dtype: np.dtype[Any], support: Array | None) -> None:
        super().__init__(inner)
        is_wide = prod(inner.measurement_shape) < inner.space.size
        shape, apply = (inner.measurement_shape, inner.adjoint) if is_wide else (inner.signal_shape, inner.forward)
        self.calls = prod(shape)
        lines = np.array([apply(unit.reshape(shape)).ravel() for unit in np.eye(self.calls, dtype=dtype)])
        self.matrix = (lines.conj() if is_wide else lines.T).astype(np.result_type(dtype, float))
        if support is not None:
            self.matrix *= support.ravel()

    def forward(self, x: Array) -> Array:
        return (self.matrix @ x.ravel()).astype(x.dtype, copy=False).reshape(self.measurement_shape)

    def adjoint(self, y: Array) -> Array:
        return (y.ravel().conj() @ self.matrix).conj().astype(y.dtype, copy=False).reshape(self.signal_shape)

    @cached_property
    def _decomposed(self) -> tuple[Array, Array, Array]:
        return np.linalg.svd(self.matrix, full_matrices=False)

    @cached_property
    def correlations(self) -> tuple[Array, Array]:
        """AᴴA with each column divided by its scale, and those scales.

        That is its norm, whatever units it is in; but at least the median, lest what y hardly sees grow without bound.
        """
        norms = np.linalg.norm(self.matrix, axis=0)
        norms = np.maximum(norms, np.median(norms[norms > 0]))
        columns = self.matrix / norms
        return columns.conj().T @ columns, norms

    def gram_eigenvalues(self) -> Array:
        return self._decomposed[1] ** 2

    def correction(self, y: Array, shift: float) -> Array:
        left, values, right = self._decomposed
        x = ((y.ravel().conj() @ left) * (values / (values**2 + shift))) @ right
        return x.conj().astype(y.dtype, copy=False).reshape(self.signal_shape)
