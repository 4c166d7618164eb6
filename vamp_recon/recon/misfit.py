"""Whether the estimate that is returned fits y as its own noise level says that it should."""

from vamp_recon.arrays import energy
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.solvers.base import best_constant

_FAR = 25  # times the noise variance: a typical miss of 5 σ
_NEGLIGIBLE = 1e-4  # of what there is to explain: an iteration on noiseless data stops short of rounding


def misfit_message(plan: Plan, progress: Progress, learned: float) -> str:
    """Empty if it does. `learned` is a noise variance that also counts as its own, in the user's units."""
    model, system = plan.model, plan.model.system
    if progress.status != "converged" or not (progress.report and progress.report.step.fits_y and progress.noise_var):
        return ""
    residual = model.y - system.forward(progress.estimate)
    level = max(progress.noise_var, learned / model.noise_unit) * max(model.strength, 1) ** 2
    ratio = model.noise.noise_in(residual, model.y, system.rows) / level
    if ratio <= _FAR or energy(residual) <= _NEGLIGIBLE * best_constant(model)[1]:
        return ""
    causes = ["the operator", "noise_var" * (model.noise.given is not None), "nonnegative" * model.nonnegative]
    return (
        f"the estimate misses y by {ratio**0.5:.0f} times the noise, so it cannot be trusted; "
        f"check {', '.join(filter(None, causes))} and the prior ({plan.prior.name})"
    )
