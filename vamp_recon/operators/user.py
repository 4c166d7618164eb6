"""The user's own operator: a SciPy or PyLops LinearOperator."""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape, is_single
from vamp_recon.errors import InputError
from vamp_recon.operators.adjoint_test import TOLERANCE, TRIALS, adjoint_mismatch
from vamp_recon.operators.base import Operator, check_signal_shape
from vamp_recon.user_code import call_user_code


class UserOperator(Operator):
    """Wraps anything with `shape`, `dtype`, `matvec` and `rmatvec`, once it has passed the adjoint test.

    The signal's shape is `shape`, or else PyLops's `dims`, or else flat.
    """

    is_arbitrary = True
    may_miss_pixels = True
    calls_spent = 2 * TRIALS

    def __init__(self, linear: Any, shape: Shape | None = None, column_major: bool = False) -> None:
        if not all(hasattr(linear, name) for name in ("shape", "dtype", "matvec", "rmatvec")):
            raise InputError(f"--operator gave a {type(linear).__name__}; return a SciPy or PyLops LinearOperator")
        rows, columns = map(int, linear.shape)
        self.signal_shape = check_signal_shape(shape or tuple(map(int, getattr(linear, "dims", [columns]))), columns)
        self.measurement_shape = (rows,)
        self.layout: Shape = (rows,)  # of y in a problem file
        self.is_complex, self.single = np.dtype(linear.dtype).kind == "c", is_single(linear.dtype)
        self._linear = linear
        # PyLops's own shapes are row-major, whoever wrote the file.
        self._order: Any = "F" if column_major and len(getattr(linear, "dims", ())) < 2 else "C"
        mismatch = adjoint_mismatch(self)
        if not mismatch <= TOLERANCE:
            raise InputError(
                f"--operator fails the adjoint test: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by {mismatch:.2g} of their size; "
                "rmatvec must be the conjugate transpose of matvec, for complex signals too if its dtype is complex"
            )

    @property
    def data_shape(self) -> Shape:
        return self.layout

    def pack(self, data: Array) -> Array:
        return data.ravel(self._order)

    def unpack(self, y: Array) -> Array:
        return y.reshape(self.layout, order=self._order)

    def _apply(self, method: str, values: Array, size: int) -> Array:
        # A copy goes in and a copy comes out, because the user's code may change or reuse either.
        result = np.asarray(call_user_code(f"--operator's {method}", getattr(self._linear, method), values.copy()))
        if result.size != size:
            raise InputError(f"--operator's {method} returned {result.size} values, but its shape promises {size}")
        if result.dtype.kind == "c" and not self.is_complex:
            raise InputError(f"--operator's {method} returned complex values; give the operator a complex dtype")
        return result.astype(values.dtype).ravel()

    def forward(self, x: Array) -> Array:
        return self._apply("matvec", x.ravel(self._order), self.measurement_shape[0])

    def adjoint(self, y: Array) -> Array:
        flat = self._apply("rmatvec", y, int(self._linear.shape[1]))
        return np.ascontiguousarray(flat.reshape(self.signal_shape, order=self._order))
