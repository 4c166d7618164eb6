"""The linear block: the correction d = Aᴴ(AAᴴ + shift)⁻¹ z = (AᴴA + shift)⁻¹ Aᴴz that a residual z calls for."""

from vamp_recon.arrays import Array
from vamp_recon.recon.linalg.cg import Limits, Warm, conjugate_gradients
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Report
from vamp_recon.recon.system import System


def solve(
    system: System, residual: Array, shift: float, warm: Warm | None, limits: Limits, among_measurements: bool = False
) -> tuple[Array, Warm | None, int]:
    """The correction, the next warm start, and the CG steps taken: none where the operator knows its spectrum.

    CG on AᴴA tolerates measurements that contradict each other, and takes one pass over a matrix a step.
    CG on AAᴴ attends to the weakly measured directions, which plain VAMP needs if A is ill-conditioned.
    """
    if system.is_exact:
        return system.correction(residual, shift), None, 0
    if among_measurements:
        warm, steps = conjugate_gradients(system.gram, shift, residual, warm, limits)
        return system.adjoint(warm.solution), warm, steps
    warm, steps = conjugate_gradients(system.normal, shift, system.adjoint(residual), warm, limits, system.precondition)
    return warm.solution, warm, steps


def reconciled(model: Model, estimate: Array, report: Report) -> Array:
    """The estimate, moved to the linear block's solution wherever A measures well.

    The two agree at a fixed point. Short of it, a small error where A measures best misses y by many σ.
    """
    if report.fitted is None:
        return estimate
    gap, shift = model.system.forward(report.fitted - estimate), report.noise_var / report.var_to_linear
    estimate = estimate + solve(model.system, gap, shift, None, Limits(10, 0.1))[0]
    return model.with_mean_restored(estimate.clip(0) if model.nonnegative else estimate)
