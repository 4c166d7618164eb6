"""Rows of a fast orthonormal transform, with optional coding before and gains after."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.space import Space


def hadamard(x: Array) -> Array:
    """The orthonormal Walsh-Hadamard transform in Sylvester order, up to four bits of the index at a time."""
    done = 1
    while done < x.size:
        index = np.arange(min(16, x.size // done))
        factor = (-1.0) ** np.bitwise_count(index[:, None] & index) / np.sqrt(index.size)
        x = x.reshape(index.size, -1).T @ factor.astype(x.dtype)
        done *= index.size
    return x.ravel()


TRANSFORMS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "dct": (partial(scipy.fft.dct, norm="ortho"), partial(scipy.fft.idct, norm="ortho")),
    "dft": (partial(scipy.fft.fft, norm="ortho"), partial(scipy.fft.ifft, norm="ortho")),
    "hadamard": (hadamard, hadamard),
}


def _check_indices(name: str, indices: Array, size: int) -> None:
    if indices.size == 0:
        raise InputError(f"/operator/{name} is empty")
    low, high = int(indices.min()), int(indices.max())
    if low < 0 or high >= size:
        mend = "; they look 1-based, so subtract 1" if low >= 1 and high == size else ""
        raise InputError(f"/operator/{name} runs from {low} to {high}, but indices must lie in 0 to {size - 1}{mend}")


class Transform(Operator):
    """y = gains * T(signs * x.ravel()[permutation])[rows]."""

    kind = "transform"

    def __init__(
        self,
        transform: str,
        shape: Shape | Space,
        rows: Array,
        permutation: Array | None = None,
        signs: Array | None = None,
        gains: Array | None = None,
        column_major: bool = False,
    ) -> None:
        if transform not in TRANSFORMS:
            raise InputError(f"/operator/transform is {transform!r}; use one of {', '.join(TRANSFORMS)}")
        self._act_on(Space.of(shape))
        shape, self.measurement_shape = self.signal_shape, rows.shape
        size = self._size = prod(shape)
        if transform == "hadamard" and size & (size - 1):
            raise InputError(f"/operator/shape {shape} holds {size} values, but hadamard needs a power of two")
        for name, values, length in (
            ("permutation", permutation, size),
            ("signs", signs, size),
            ("gains", gains, rows.size),
        ):
            if values is not None and values.shape != (length,):
                raise InputError(f"/operator/{name} has {values.size} values, but needs {length}")
        _check_indices("rows", rows, size)
        if permutation is not None:
            _check_indices("permutation", permutation, size)
            if np.bincount(permutation).max() > 1:
                raise InputError("/operator/permutation repeats an index; it must hold each one once")
        self._transform, self._inverse = TRANSFORMS[transform]
        self._rows, self._permutation, self._signs, self._gains = rows, permutation, signs, gains
        self._order: Any = "F" if column_major else "C"
        self._repeats = bool(np.bincount(rows).max() > 1)
        self.is_complex = transform == "dft" or any(
            np.iscomplexobj(values) for values in (signs, gains) if values is not None
        )
        self.is_coded = signs is not None or permutation is not None
        self._diagonal = None
        if not self._repeats and (signs is None or np.allclose(abs(signs), 1)):
            self._diagonal = np.ones(rows.size) if gains is None else abs(gains).astype(float) ** 2

    def forward(self, x: Array) -> Array:
        flat = x.ravel(self._order)
        if self._permutation is not None:
            flat = flat[self._permutation]
        if self._signs is not None:
            flat = np.multiply(flat, self._signs, dtype=x.dtype)
        y = self._transform(flat)[self._rows]
        if self._gains is not None:
            y *= self._gains
        return y

    def adjoint(self, y: Array) -> Array:
        if self._gains is not None:
            y = np.multiply(y, self._gains.conj(), dtype=y.dtype)
        spectrum = np.zeros(self._size, y.dtype)
        if self._repeats:
            np.add.at(spectrum, self._rows, y)
        else:
            spectrum[self._rows] = y
        flat = self._inverse(spectrum)
        if self._signs is not None:
            flat *= self._signs.conj()
        if self._permutation is not None:
            flat[self._permutation] = flat.copy()
        return np.ascontiguousarray(flat.reshape(self.signal_shape, order=self._order))

    def gram_diagonal(self) -> Array | None:
        return self._diagonal
