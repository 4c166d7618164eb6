"""One reconstruction problem, as the user states it."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, Shape, require_finite
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator


@dataclass(frozen=True)
class Photons:
    """In CT, y is −log(counts/`flat`). Elsewhere it is `offset` + `gain` × photons, and those two can be estimated."""

    flat: float | Array | None = None
    gain: float | None = None
    offset: float | None = None
    zero_noise_level: float | None = None  # the y at which the noise, read-out and all, would vanish


@dataclass(frozen=True)
class Problem:
    """y = A x + w. `y` is laid out as by `operator.unpack`. `noise_var` is E|w|²: a number, or broadcastable to y."""

    operator: Operator
    y: Array
    noise_var: float | Array | None = None
    nonnegative: bool = False
    real: bool = False
    reference: Array | None = None  # in a batch, the y on which corrections that the items share are estimated
    photons: Photons | None = None  # if y comes from counts
    kept: tuple[slice, ...] = ()  # the part of the operator's signal that is wanted, if not all

    def __post_init__(self) -> None:
        operator = self.operator
        if self.y.shape != operator.layout.shape:
            raise InputError(f"/y has shape {self.y.shape}, but the operator yields {operator.layout.shape}")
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
    def signal_shape(self) -> Shape:
        return np.broadcast_to(0, self.operator.signal_shape)[self.kept].shape

    @property
    def is_complex(self) -> bool:
        """Whether the signal is."""
        is_real = self.real or self.nonnegative or self.operator.takes_real_signals
        return not is_real and (self.operator.is_complex or self.y.dtype.kind == "c")
