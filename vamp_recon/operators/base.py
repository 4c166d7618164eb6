"""A linear map, and the short cuts that it may offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

from vamp_recon.arrays import Array, Shape
from vamp_recon.operators.layout import Layout
from vamp_recon.space import Space


class Operator(ABC):
    """A linear map from signals to measurements. Only the two shapes, `forward` and `adjoint` are required.

    Both methods keep the precision of their argument, and neither changes it. A real operator is
    only ever given real arrays.
    """

    signal_shape: Shape
    measurement_shape: Shape
    kind: str | None = None  # its instrument's name in the registry
    is_complex = False
    is_real_linear = False  # A(ix) need not be iAx, and `adjoint` is for the real inner product
    takes_real_signals = False  # although its measurements are complex
    single = False  # it computes in single precision, so the solver may as well

    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    def normal(self, x: Array) -> Array:
        """AᴴA x."""
        return self.adjoint(self.forward(x))

    def weighted_normal(self, squares: Array) -> Callable[[Array], Array] | None:
        """x ↦ Aᴴ diag(squares) A x, if there is a quicker way than through the measurements."""
        return None

    def only(self, wanted: Array) -> "Operator":
        """One that is the same on the measurements in this mask, and may save time by giving 0 for others."""
        return self

    @cached_property
    def space(self) -> Space:
        return Space.of(self.signal_shape)

    def _act_on(self, space: Space) -> None:
        self.space, self.signal_shape = space, space.shape

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.measurement_shape, self.measurement_shape)

    def unpack(self, y: Array) -> Array:
        """Measurements laid out as a `Problem` takes them, with zeros where there are none."""
        return self.layout.unpack(y)

    def gram_diagonal(self) -> Array | None:
        """The diagonal of AAᴴ, shaped like the measurements, if the rest of it is 0."""
        return None

    def gram_eigenvalues(self) -> Array | None:
        """The eigenvalues of AAᴴ if they are known, in which case `correction` works."""
        return self.gram_diagonal()

    def correction(self, y: Array, shift: float) -> Array:
        """Aᴴ(AAᴴ + shift)⁻¹ y."""
        return self.adjoint(self.solve_gram(y, shift))

    def solve_gram(self, y: Array, shift: float) -> Array:
        """(AAᴴ + shift)⁻¹ y."""
        diagonal = self.gram_diagonal()
        assert diagonal is not None
        return y / (diagonal + shift).astype(y.real.dtype, copy=False)
