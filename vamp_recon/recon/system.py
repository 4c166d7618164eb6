"""An operator made ready for solving: scaled, counted, and with all that does not depend on y."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from math import prod
from typing import Any, TypeVar

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, random_signs
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Filtered, Scaled
from vamp_recon.recon.common_mean import common_mean
from vamp_recon.recon.linalg.dense import DenseSvd, is_small
from vamp_recon.recon.linalg.preconditioner import Circulant
from vamp_recon.recon.linalg.spectrum import Quadrature, Spectrum, exact_quadrature, lanczos_quadrature
from vamp_recon.recon.scan import Traits

Value = TypeVar("Value")


def _impulse_response(operator: Operator, dtype: np.dtype[Any]) -> Array:
    """AᴴA of the middle pixel, without any filter: in CT that pixel looks like a stripe, and so is not typical."""
    impulse = np.zeros(operator.signal_shape, dtype)
    impulse[tuple(length // 2 for length in operator.signal_shape)] = 1
    return (operator.inner if isinstance(operator, Filtered) else operator).normal(impulse)


class CallCounter:
    """Operator calls, of which only differences mean anything."""

    def __init__(self) -> None:
        self.calls = 0

    def apart(self, work: Callable[[], Value]) -> tuple[Value, int]:
        """The result of work that is cached, and its calls. They are left out of the count, which so does not depend
        on what was solved before.
        """
        before, value = self.calls, work()
        spent, self.calls = self.calls - before, before
        return value, spent


class System:
    """`rows` marks the measurements that count. One System serves every item of a batch, and none changes it.

    One that is made `like` another, for other rows or weights, shares its scale.
    """

    def __init__(
        self,
        operator: Operator,
        traits: Traits,
        rows: Array,
        dtype: np.dtype[Any],
        seed: int,
        counter: CallCounter | None = None,
        like: "System | None" = None,
    ) -> None:
        self.operator, self.dtype, self.rows, self._seed = operator, dtype, rows, seed
        self.traits, self.space, self.counter = traits, operator.space, counter or CallCounter()
        self.shape, self.measurements = operator.signal_shape, int(rows.sum())
        support = traits.support
        self.support = None if support is None or support.all() else support
        self.unknowns = prod(self.shape) if self.support is None else int(self.support.sum())
        self.is_small = is_small(operator)
        self.validation: System | None = None  # the same without the rows on which priors are scored
        self.kept: dict[object, Any] = {}  # what solvers have worked out from the operator alone
        self.setup_calls = self.counter.apart(lambda: self._set_up(like))[1] + (0 if like else traits.calls_spent)

    def _set_up(self, like: "System | None") -> None:
        operator, traits = self.operator, self.traits
        self.unseen = self._unseen() if traits.may_miss_pixels and like is None else None
        self.trace = self._trace()  # tr(AAᴴ)
        if not 0 < self.trace < np.inf:
            raise InputError("/operator maps every signal to 0, or to values that are not finite")
        # Scaling costs a pass over every array, so it is only done to keep single precision far from its limits.
        needed = 1.0 if 1e-4 < self.trace / self.unknowns < 1e4 else (self.unknowns / self.trace) ** 0.5
        self.gain: float = like.gain if like else needed
        if self.gain != 1:
            self.operator, self.trace = Scaled(operator, self.gain), self.trace * self.gain**2
        self.common_mean = (
            common_mean(self.forward, self.adjoint, self.rows, self.dtype) if traits.shrinks_mean else None
        )
        if self.common_mean:
            self.operator = Filtered(self.operator, self.common_mean.shrunk)
            self.trace = self._trace()
        if self.is_small and self.operator.gram_eigenvalues() is None:
            self.operator, self.trace = self.dense, energy(self.dense.matrix)
            self.counter.calls += self.dense.calls
        self.is_exact = self.operator.gram_eigenvalues() is not None
        self.flat_response = self.forward(self.constant(1))
        self._circulant = None
        if traits.shift_invariant and not self.is_exact:
            self.counter.calls += 2
            response = _impulse_response(operator, self.dtype) * self.gain**2
            self._circulant = Circulant(response, self.trace / min(self.measurements, self.unknowns))

    def with_operator(self, operator: Operator, rows: Array) -> "System":
        """For one that is nearly the same, so that the spectrum and the preconditioner still serve."""
        other = copy(self)
        other.operator = operator if self.gain == 1 else Scaled(operator, self.gain)
        other.rows, other.measurements, other.spectrum, other.kept = rows, int(rows.sum()), self.spectrum, {}
        return other

    def forward(self, x: Array) -> Array:
        self.counter.calls += 1
        return self.operator.forward(x)

    def adjoint(self, y: Array) -> Array:
        self.counter.calls += 1
        return self.confined(self.operator.adjoint(y))

    def normal(self, x: Array) -> Array:
        self.counter.calls += 2
        return self.confined(self.operator.normal(x))

    def correction(self, y: Array, shift: float) -> Array:
        """Aᴴ(AAᴴ + shift)⁻¹ y, for a System that `is_exact`."""
        self.counter.calls += 1
        return self.confined(self.operator.correction(y, shift))

    def gram(self, y: Array) -> Array:
        return self.forward(self.adjoint(y))

    def precondition(self, x: Array, shift: float) -> Array:
        return x if self._circulant is None else self.confined(self._circulant.solve(x, shift))

    def confined(self, x: Array) -> Array:
        """x, set to 0 in place outside the support."""
        if self.support is not None:
            x *= self.support
        return x

    def constant(self, value: complex) -> Array:
        return self.confined(np.full(self.shape, value, self.dtype))

    def _unseen(self) -> Array | None:
        """The pixels that no measurement sees. They stay free while solving: zeros among the rest would spoil those."""
        probe = gaussian(np.random.default_rng([self._seed, 0]), self.rows.shape, self.dtype)
        unseen = self.adjoint(probe * self.rows) == 0
        if unseen.any():  # a sum can round to 0 by chance, but not twice
            unseen &= self.adjoint(probe**2 * self.rows) == 0
        return unseen if unseen.any() else None

    def _trace(self) -> float:
        if (eigenvalues := self.operator.gram_eigenvalues()) is not None:
            return float(eigenvalues.sum())
        rng, wide = np.random.default_rng([self._seed, 1]), np.result_type(self.dtype, float)
        count = int(np.clip(2**16 // self.measurements, 1, 16))
        probes = (random_signs(rng, self.rows.shape, self.dtype) * self.rows for _ in range(count))
        return sum(energy(self.adjoint(probe).astype(wide)) for probe in probes) / count

    @cached_property
    def dense(self) -> DenseSvd:
        return DenseSvd(self.operator, self.dtype, self.support)

    @cached_property
    def spectrum(self) -> Spectrum:
        """Found on first use; its operator calls are counted in it."""
        fewer = self.validation
        if (
            fewer and self.space.is_image and not (self.is_exact or self.traits.looks_random)
        ):  # good for a working level
            more = min(self.measurements, self.unknowns) / min(fewer.measurements, self.unknowns)
            return Spectrum(
                tuple(Quadrature(one.nodes, one.counts * more) for one in fewer.spectrum.estimates), self.unknowns
            )
        quadratures, calls = self.counter.apart(self._quadratures)
        return Spectrum(quadratures, self.unknowns, calls)

    def _quadratures(self) -> tuple[Quadrature, ...]:
        if (eigenvalues := self.operator.gram_eigenvalues()) is not None:
            return (exact_quadrature(eigenvalues, self.unknowns),)
        # AAᴴ and AᴴA differ only in zeros, so take the smaller.
        wide = self.measurements < self.unknowns
        gram, live = (self.gram, self.rows) if wide else (self.normal, self.constant(1) != 0)
        count = min(self.measurements, self.unknowns)
        # Plain VAMP on a 1-D signal runs near its limits and needs γ to a percent or two. Images do not.
        probes, steps = int(np.clip(2**14 // count, 2, 16)), 100
        if self.space.is_image:
            probes, steps = int(np.clip(2**12 // count, 1, 8)), 12 if wide else 8
        rng = np.random.default_rng([self._seed, 2])
        return tuple(
            lanczos_quadrature(gram, random_signs(rng, live.shape, self.dtype) * live, count, steps)
            for _ in range(probes)
        )
