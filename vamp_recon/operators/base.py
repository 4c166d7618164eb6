"""What a solver may ask of an operator."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape, energy
from vamp_recon.errors import InputError


class Operator(ABC):
    """A linear map from signals to measurements. Only the two shapes, `forward` and `adjoint` are required.

    Both methods keep the precision of their argument, and neither changes it. A real operator is
    only ever given real arrays.
    """

    signal_shape: Shape
    measurement_shape: Shape
    is_complex = False
    single = False  # it computes in single precision, so the solver may as well
    looks_random = True  # plain VAMP is worth trying on images
    shift_invariant = False  # AᴴA is close to a convolution, which then preconditions CG
    is_arbitrary = False  # nothing is known of its columns, which may be 0 or of any norm
    may_miss_pixels = False  # and those that it does are to come out as 0, not to be filled in
    noise_shows = False  # `estimate_noise` and the residual can be trusted to cover the model's error
    cost = 10.0  # recorded nanoseconds an unknown, for the calls of one iteration; beside `Denoiser.cost`
    calls_spent = 0  # on checking it

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    def normal(self, x: Array) -> Array:
        """AᴴA x."""
        return self.adjoint(self.forward(x))

    @property
    def data_shape(self) -> Shape:
        """The shape of y in a problem file, which may hold places that were not measured."""
        return self.measurement_shape

    def pack(self, data: Array) -> Array:
        """The measurements in an array of `data_shape`."""
        return data

    def unpack(self, y: Array) -> Array:
        """Measurements laid out in `data_shape`, with zeros where there are none."""
        return y

    def gram_diagonal(self) -> Array | None:
        """The diagonal of AAᴴ, shaped like the measurements, if the rest of it is 0."""
        return None

    def gram_eigenvalues(self) -> Array | None:
        """The eigenvalues of AAᴴ if they are known, in which case `solve_gram` works."""
        return self.gram_diagonal()

    def solve_gram(self, y: Array, shift: float) -> Array:
        """(AAᴴ + shift)⁻¹ y."""
        diagonal = self.gram_diagonal()
        assert diagonal is not None
        return y / (diagonal + shift).astype(y.real.dtype, copy=False)

    def impulse_response(self, dtype: np.dtype[Any]) -> Array:
        """AᴴA of the middle pixel."""
        impulse = np.zeros(self.signal_shape, dtype)
        impulse[tuple(length // 2 for length in self.signal_shape)] = 1
        return self.normal(impulse)

    def support(self) -> Array | None:
        """A mask of the pixels that the instrument can see, if the signal is known to be 0 beyond them."""
        return None

    def holdout_shape(self) -> Shape:
        """Measurements are held out along the axes that are not 1 here, and together along the rest."""
        return self.measurement_shape

    def estimate_noise(self, y: Array) -> float | None:
        """E|w|², from measurements that the physics says hold little else."""
        return None

    def noise_in(self, residual: Array, y: Array, rows: Array) -> float:
        """The mean square of a fit's residual, as far as it bears on the image. `rows` marks the values in use."""
        return energy(residual) / int(rows.sum())

    def condition(self, y: Array, noise_known: bool) -> "Scan":
        """The scan with the faults of this kind of instrument accounted for."""
        return Scan(self, y)


@dataclass(frozen=True)
class Scan:
    operator: Operator
    y: Array
    usable: Array | None = None  # a mask of the measurements to trust; broadcasts to them
    whiten: Callable[..., Array] | None = None  # of (values, rows=those in use); self-adjoint
    field_of_view: tuple[slice, ...] = ()  # where the signal that was asked for lies in the operator's
    notes: tuple[str, ...] = ()  # what was done, for the user


def check_signal_shape(shape: Shape, size: int | None = None) -> Shape:
    if not 1 <= len(shape) <= 3 or min(shape) < 1:
        raise InputError(f"/operator/shape is {shape}; give 1 to 3 positive lengths")
    if size is not None and prod(shape) != size:
        raise InputError(f"/operator/shape {shape} holds {prod(shape)} values, but the operator takes {size}")
    return shape
