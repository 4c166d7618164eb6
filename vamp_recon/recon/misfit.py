"""Whether the estimate fits y as well as the noise allows, and what it means for x if not."""

from dataclasses import dataclass
from math import nan

from vamp_recon.arrays import Array, energy, power
from vamp_recon.operators.wrappers import from_pairs
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.solvers.base import best_constant

CONTRADICTED = "y contradicts the model"
_FAR = 25  # times a noise variance: a typical miss of 5 σ
_NEGLIGIBLE = 1e-4  # of what there is to explain: an iteration on noiseless data stops short of rounding
_CHANCE = 1.3  # times the noise, since that is not known exactly
_UNTRUSTED, _POOR = 0.11, 0.09  # errors, as shares of the signal's power


@dataclass(frozen=True)
class Misfit:
    ratio: float = nan  # the residual's power, over that of the noise as it is known without the fit
    error_share: float = 0.0  # the error that its excess implies, over the estimate's power
    message: str = ""  # if the estimate cannot be trusted


def misfit_of(
    plan: Plan, progress: Progress, learned: float, stated: float | None, least_energy: float, is_typed: bool
) -> Misfit:
    """`learned` and `stated` are noise variances in the user's units. The signal counts as having `least_energy`.

    A strength or a noise level that `is_typed` may leave more of y unfitted on purpose.
    """
    model, system, report = plan.model, plan.model.system, progress.report
    if report is None or progress.status == "diverged":
        return Misfit()
    residual = model.y - system.forward(progress.estimate)
    noise = max(model.noise.bound or 0, (stated or 0) / model.noise_unit)
    ratio = energy(residual) / system.measurements / noise if noise else nan
    if not report.step.fits_y or energy(residual) <= _NEGLIGIBLE**2 * energy(model.y):
        return Misfit(ratio)
    shown = model.noise.noise_in(residual, model.y, system.rows)
    own = max(progress.noise_var, learned / model.noise_unit) * max(model.strength, 1) ** 2
    if (
        progress.status == "converged"
        and shown > _FAR * own > 0
        and energy(residual) > _NEGLIGIBLE * best_constant(model)[1]
    ):
        causes = ["the operator", "noise_var" * (model.noise.given is not None), "nonnegative" * model.nonnegative]
        return Misfit(
            ratio,
            message=f"the estimate misses y by {(shown / own) ** 0.5:.0f} times the noise, so it cannot be trusted; "
            f"check {', '.join(filter(None, causes))} and the prior ({plan.prior.name})",
        )
    if not model.noise.bound or is_typed or progress.status != "converged":  # a stated level may be wrong
        return Misfit(ratio)
    noise = max(noise, system.traits.fresh_noise_in(residual, model.y))
    share = _error_share(plan, residual, shown, noise, max(energy(progress.estimate), least_energy))
    worst = max(energy(residual) / system.measurements, shown) / noise
    is_untrusted = share > _UNTRUSTED and worst > _FAR
    if not system.traits.can_hold_out and (excess := shown / noise / _CHANCE) > 1:
        # Its own measure then takes the model at its word, and a blur that is too wide amplifies what it leaves.
        own_share = report.error_var / (power(progress.estimate) or 1)
        share = max(share, excess**2 * own_share)
        is_untrusted |= own_share > _POOR and excess > _CHANCE
    message = f"{CONTRADICTED} by {worst**0.5:.2g} times the noise, so the estimate cannot be trusted"
    return Misfit(ratio, share, message if is_untrusted else "")


def _error_share(plan: Plan, residual: Array, shown: float, noise: float, size: float) -> float:
    """Only the part of a model's error that no x can give is seen. About as much again has gone into x."""
    system, y = plan.model.system, plan.model.y
    if (implied := system.traits.implied_error) is None:
        return max(shown - _CHANCE * noise, 0) * system.measurements / system.spectrum.typical / (size or 1)
    noise = max(noise, shown)  # a level that is everywhere in k-space is noise, whatever the bound
    if y.dtype.kind != "c":
        y, residual, noise = from_pairs(y), from_pairs(residual), 2 * noise
    return (
        implied(y - residual, residual, noise)
        * energy(y)
        / max(energy(y), size * system.trace / system.unknowns, 1e-300)
    )
