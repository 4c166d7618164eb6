"""One reconstruction problem, as the user states it."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator


def require_finite(name: str, values: Array, used: Array | None = None) -> None:
    """Refuse NaN or infinity, wherever `used` is set."""
    bad = ~np.isfinite(values)
    if used is not None:
        bad &= used
    if bad.any():
        first = ", ".join(map(str, np.unravel_index(bad.argmax(), bad.shape)))
        raise InputError(
            f"{name} holds {bad.sum()} NaN or infinite value(s), the first at [{first}]; mend or drop them"
        )


@dataclass(frozen=True)
class Problem:
    """y = A x + w. `y` has the operator's `data_shape`, and `noise_var` is E|w|²: a number, or broadcastable to y."""

    operator: Operator
    y: Array
    noise_var: float | Array | None = None
    nonnegative: bool = False
    real: bool = False

    def __post_init__(self) -> None:
        operator = self.operator
        if self.y.shape != operator.data_shape:
            raise InputError(f"/y has shape {self.y.shape}, but the operator yields {operator.data_shape}")
        used = operator.unpack(np.ones(operator.measurement_shape, bool))
        require_finite("/y", self.y, used)
        if self.noise_var is None:
            return
        try:
            variances = np.broadcast_to(self.noise_var, self.y.shape)
        except ValueError:
            raise InputError(
                f"/noise_var has shape {np.shape(self.noise_var)}; give one number, or the shape of y, {self.y.shape}"
            ) from None
        require_finite("/noise_var", variances, used)
        if variances.dtype.kind == "c" or (variances[used] < 0).any():
            raise InputError("/noise_var holds a negative or complex value, but is a variance, E|w|²")

    @property
    def is_complex(self) -> bool:
        """Whether the signal is."""
        return not (self.real or self.nonnegative) and (self.operator.is_complex or self.y.dtype.kind == "c")
