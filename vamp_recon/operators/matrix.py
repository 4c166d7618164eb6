"""A stored matrix: dense, in memory or in a file, or sparse."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape, float_type, is_single
from vamp_recon.operators.base import Operator
from vamp_recon.space import Space

_BLOCK_BYTES = 2**22  # a block stays in cache between the two products of `normal`
_SHARES = 16  # blocks are dealt into this many runs, whatever the number of threads


class Rows(Protocol):
    """A 2-D array, or anything that yields blocks of its rows."""

    @property
    def shape(self) -> Shape: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __getitem__(self, rows: slice, /) -> Array: ...


class _Matrix(Operator):
    kind = "matrix"

    def __init__(self, size: Shape, dtype: np.dtype[Any], shape: Shape | Space | None, column_major: bool) -> None:
        self._act_on(Space.of(shape or (size[1],)).holding(size[1]))
        self.measurement_shape = (size[0],)
        self.is_complex = dtype.kind == "c"
        self.single = is_single(dtype)
        self._type = float_type(self.single, self.is_complex)
        self._order: Any = "F" if column_major else "C"

    def _flat(self, x: Array) -> Array:
        return x.ravel(self._order).astype(self._type, copy=False)

    def _shaped(self, flat: Array, like: Array) -> Array:
        return np.ascontiguousarray(flat.reshape(self.signal_shape, order=self._order), like.dtype)


class DenseMatrix(_Matrix):
    """y = matrix @ x.ravel(), a block of rows at a time, so that the matrix is never copied or widened.

    With `transposed`, `stored` is the matrix's transpose, as a column-major writer leaves it.
    With `column_major`, the signal is flattened in that order.
    """

    def __init__(
        self, stored: Rows, shape: Shape | Space | None = None, column_major: bool = False, transposed: bool = False
    ) -> None:
        super().__init__(stored.shape[::-1] if transposed else stored.shape, stored.dtype, shape, column_major)
        self._stored, self._transposed = stored, transposed
        height, width = stored.shape
        rows = max(1, _BLOCK_BYTES // (width * self._type.itemsize))
        blocks = [slice(start, min(start + rows, height)) for start in range(0, height, rows)]
        run = -(-len(blocks) // _SHARES)
        self._runs = [blocks[start : start + run] for start in range(0, len(blocks), run)]

    def _block(self, rows: slice) -> Array:
        return self._stored[rows].astype(self._type, copy=False)

    def _times(self, vector: Array) -> Array:
        """stored @ vector."""
        runs = threads.in_order(lambda run: [self._block(rows) @ vector for rows in run], self._runs)
        return np.concatenate([part for run in runs for part in run])

    def _combine_rows(self, coefficients: Callable[[slice, Array], Array]) -> Array:
        """The sum over blocks of coefficients(rows, block) @ block."""

        def work(run: list[slice]) -> Array:
            total = np.zeros(self._stored.shape[1], self._type)
            for rows in run:
                block = self._block(rows)
                total += coefficients(rows, block) @ block
            return total

        return sum(threads.in_order(work, self._runs), np.zeros(1, self._type))

    def forward(self, x: Array) -> Array:
        flat = self._flat(x)
        y = self._combine_rows(lambda rows, _: flat[rows]) if self._transposed else self._times(flat)
        return y.astype(x.dtype, copy=False)

    def adjoint(self, y: Array) -> Array:
        flipped = y.conj().astype(self._type, copy=False)
        flat = self._times(flipped) if self._transposed else self._combine_rows(lambda rows, _: flipped[rows])
        return self._shaped(flat.conj(), y)

    def normal(self, x: Array) -> Array:
        if self._transposed:
            return super().normal(x)
        flat = self._flat(x)
        return self._shaped(self._combine_rows(lambda _, block: (block @ flat).conj()).conj(), x)


class SparseMatrix(_Matrix):
    """y = matrix @ x.ravel(), for a SciPy sparse matrix."""

    def __init__(self, matrix: Any, shape: Shape | Space | None = None, column_major: bool = False) -> None:
        super().__init__(matrix.shape, matrix.dtype, shape, column_major)
        self._matrix = matrix.astype(self._type, copy=False)
        self._transpose = self._matrix.T

    def forward(self, x: Array) -> Array:
        return (self._matrix @ self._flat(x)).astype(x.dtype, copy=False)

    def adjoint(self, y: Array) -> Array:
        return self._shaped((self._transpose @ y.conj().astype(self._type, copy=False)).conj(), y)
