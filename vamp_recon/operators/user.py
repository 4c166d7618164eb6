"""The user's own operator: a SciPy or PyLops LinearOperator."""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape, gaussian, is_single
from vamp_recon.errors import InputError
from vamp_recon.operators.adjoint_test import TOLERANCE, adjoint_mismatch
from vamp_recon.operators.base import Operator
from vamp_recon.operators.layout import Layout
from vamp_recon.space import Space
from vamp_recon.user_code import call_user_code


class UserOperator(Operator):
    """Wraps anything with `shape`, `dtype`, `matvec` and `rmatvec`, once it has passed the adjoint test.

    The signal's shape is `shape`, or else PyLops's `dims`, or else flat.
    """

    kind = "user"

    def __init__(self, linear: Any, shape: Shape | Space | None = None, column_major: bool = False) -> None:
        if not all(hasattr(linear, name) for name in ("shape", "dtype", "matvec", "rmatvec")):
            raise InputError(f"--operator gave a {type(linear).__name__}; return a SciPy or PyLops LinearOperator")
        rows, columns = map(int, linear.shape)
        self._act_on(Space.of(shape or tuple(map(int, getattr(linear, "dims", [columns])))).holding(columns))
        self.measurement_shape = (rows,)
        self.is_complex, self.single = np.dtype(linear.dtype).kind == "c", is_single(linear.dtype)
        self._linear = linear
        # PyLops's mark of a map that is linear only over the reals, such as one that takes the real part.
        self.is_real_linear = not getattr(linear, "clinear", True)
        # PyLops's own shapes are row-major, whoever wrote the file.
        self._order: Any = "F" if column_major and len(getattr(linear, "dims", ())) < 2 else "C"
        if self.is_complex and self.is_real_linear:  # such as a real FFT, whose adjoint is always real
            self.takes_real_signals = not self.adjoint(gaussian(np.random.default_rng(0), (rows,), complex)).imag.any()
        mismatch = adjoint_mismatch(self)
        if not mismatch <= TOLERANCE:
            raise InputError(
                f"--operator fails the adjoint test: ⟨Ax, y⟩ and ⟨x, Aᴴy⟩ differ by {mismatch:.2g} of their size; "
                "rmatvec must be the conjugate transpose of matvec, for complex signals too if its dtype is complex"
            )

    def lay_out(self, shape: Shape) -> None:
        """Let y keep this shape, such as views by detectors, and not be flat."""
        self.layout = Layout(self.measurement_shape, shape, order=self._order)

    def _apply(self, method: str, values: Array, size: int, dtype: np.dtype[Any]) -> Array:
        # A copy goes in and a copy comes out, because the user's code may change or reuse either.
        result = np.asarray(call_user_code(f"--operator's {method}", getattr(self._linear, method), values.copy()))
        if result.size != size:
            raise InputError(f"--operator's {method} returned {result.size} values, but its shape promises {size}")
        if result.dtype.kind == "c" and not self.is_complex:
            raise InputError(f"--operator's {method} returned complex values; give the operator a complex dtype")
        return result.astype(dtype).ravel()

    def forward(self, x: Array) -> Array:
        flat = x.ravel(self._order)
        return self._apply("matvec", flat.real if self.takes_real_signals else flat, self.measurement_shape[0], x.dtype)

    def adjoint(self, y: Array) -> Array:
        flat = self._apply("rmatvec", y, int(self._linear.shape[1]), y.dtype)
        return np.ascontiguousarray(flat.reshape(self.signal_shape, order=self._order))
