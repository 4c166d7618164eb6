"""The test that `adjoint` really is the adjoint of `forward`."""

import numpy as np

from vamp_recon.arrays import energy, float_type, gaussian
from vamp_recon.operators.base import Operator

TRIALS = 2
TOLERANCE = 1e-3  # far above single precision's rounding, and below any real slip


def adjoint_mismatch(operator: Operator, seed: int = 0) -> float:
    """|⟨Ax, y⟩ − ⟨x, Aᴴy⟩| for random x and y, relative to the size that those products typically have.

    It is about ‖B − Aᴴ‖/‖A‖, in the Frobenius norm, for a supposed adjoint B; NaN if a value is not finite.
    """
    rng, dtype = np.random.default_rng(seed), float_type(operator.single, operator.is_complex)
    mismatches = []
    for _ in range(TRIALS):
        x, y = gaussian(rng, operator.signal_shape, dtype), gaussian(rng, operator.measurement_shape, dtype)
        there, back = operator.forward(x).astype(complex), operator.adjoint(y).astype(complex)
        typical = np.sqrt(max(energy(there), energy(back)))
        gap = np.vdot(y, there) - np.vdot(back, x)
        mismatches.append(abs(gap.real if operator.is_real_linear else gap) / typical if typical else 0.0)
    return float(np.max(mismatches))
