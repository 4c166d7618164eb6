"""Even out columns of unequal norm, which break VAMP's single variance for all unknowns."""

import numpy as np

from vamp_recon.arrays import Array, float_type, gaussian
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Wrapper

_TRIAL_PROBES, _PROBES = 4, 96
_LEAST_SPREAD = 0.1  # the variance of the columns' log energies that is worth evening out


class EvenColumns(Wrapper):
    """A diag(scales). It takes the signal divided by `scales`, which is as sparse as the signal is."""

    def __init__(self, inner: Operator, scales: Array) -> None:
        super().__init__(inner)
        self.scales = scales

    def forward(self, x: Array) -> Array:
        return self.inner.forward(np.multiply(x, self.scales, dtype=x.dtype))

    def adjoint(self, y: Array) -> Array:
        return np.multiply(self.inner.adjoint(y), self.scales, dtype=y.dtype)

    def normal(self, x: Array) -> Array:
        return np.multiply(self.inner.normal(np.multiply(x, self.scales, dtype=x.dtype)), self.scales, dtype=x.dtype)


def with_even_columns(operator: Operator, seed: int) -> tuple[Operator, int]:
    """The operator, rescaled if its columns clearly differ, and the calls spent on finding out whether they do."""
    rng, dtype = np.random.default_rng([seed, 7]), float_type(operator.single, operator.is_complex)

    def energies(probes: int) -> Array:
        draws = (gaussian(rng, operator.measurement_shape, dtype) for _ in range(probes))
        return np.asarray(sum(abs(operator.adjoint(draw)).astype(float) ** 2 for draw in draws))

    # Two independent estimates vary together only as far as the true energies vary.
    first, second = energies(_TRIAL_PROBES), energies(_TRIAL_PROBES)
    seen = (first > 0) & (second > 0)
    if (
        seen.sum() < 8
        or np.cov(np.log(first[seen]), np.log(second[seen]))[0, 1] < _LEAST_SPREAD + 2 / seen.sum() ** 0.5
    ):
        return operator, 2 * _TRIAL_PROBES
    norms = np.sqrt(energies(_PROBES))
    typical = np.median(norms[seen])
    return EvenColumns(operator, typical / np.maximum(norms, 1e-3 * typical)), 2 * _TRIAL_PROBES + _PROBES
