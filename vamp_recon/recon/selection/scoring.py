"""A run's error in predicting measurements that it has not fitted. It needs no truth."""

from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy, power
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.mixing import mixes_spikes
from vamp_recon.recon.model import Model
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.selection.rule import Outcome
from vamp_recon.recon.solvers.base import Report

_BLOCKS = 64  # of neighbouring measurements, whose errors go together
_LEAST_DOF = 0.3  # with less of y left unfitted, the residual only repeats the level that was assumed
_SEARCH = 0.15  # a learned denoiser takes more degrees of freedom than its divergence shows (as in Kim and Gu, 2004)
_UNCOUNTED = 3  # degrees of freedom, by which any count may be off
_HELD_OUT_RESOLUTION = 0.005
_NOISE_ALLOWANCE = 1.3  # on the noise level, so that its own error does not pass for the estimate's


def _block_means(values: Array) -> Array:
    starts = np.unique(np.arange(_BLOCKS) * values.size // _BLOCKS)
    return np.add.reduceat(values.astype(float), starts) * (starts.size / values.size)


def held_out_losses(misses: Array) -> Array:
    """Their mean is the mean miss, squared, which a few sharp edges rule less than the mean square."""
    sizes = _block_means(abs(misses))
    return np.asarray(sizes.mean() * (2 * sizes - sizes.mean()))


def _is_counted_truly(model: Model, report: Report) -> bool:
    """The degrees of freedom are, by an exact posterior, and by VAMP's rule under an operator that mixes."""
    if not report.step.denoises or (model.is_image and model.system.traits.looks_random):
        return True
    return report.step.is_calibrated and mixes_spikes(model.system)


def leave_one_out_losses(plan: Plan, progress: Progress, is_returned: bool = True) -> Array:
    """By generalised cross-validation: leaving a measurement out divides the linear block's residual by its share of
    the degrees of freedom. To that comes whatever the returned estimate misses beyond the linear block's.
    """
    model, report = plan.model, progress.report
    assert report is not None
    misses = residual = model.y - model.system.forward(progress.estimate if report.fitted is None else report.fitted)
    if is_returned and report.fitted is not None:
        misses = model.y - model.system.forward(progress.estimate)
    dof = plan.solver.residual_dof(progress.state, report)
    if not _is_counted_truly(model, report):
        dof *= max(dof, _LEAST_DOF**2) ** _SEARCH
    misses = misses + residual * (1 / dof - 1)
    return np.maximum(_block_means(abs(misses[model.system.rows]) ** 2), model.noise.least)  # rounding is a tie


def outcome_of(plan: Plan, progress: Progress, linear: Array | None) -> Outcome:
    """`linear` is the Gaussian estimate in this plan's units."""
    model, report, noise_var = plan.model, progress.report, progress.noise_var
    unit = model.noise_unit
    if progress.status == "diverged":
        return Outcome(iterations=progress.iterations + 1)
    if report is None:  # a constant fits exactly
        return Outcome(np.zeros(1), 0, 0.0, noise_var * unit, noise_var * unit)
    if model.held_out:
        misses = model.held_out.misses(progress.estimate)
        losses, resolution, error_var = held_out_losses(misses), _HELD_OUT_RESOLUTION, 0.0
        share = 0.0 if linear is None else _error_share(model, misses, progress, linear)
    else:
        losses, resolution, share = (
            leave_one_out_losses(plan, progress),
            2 * _UNCOUNTED / model.system.measurements,
            0.0,
        )
        error_var = plan.solver.posterior_variance(report) * model.signal_unit * model.signal_unit
    dof, shown = plan.solver.residual_dof(progress.state, report) if report.step.shows_noise else 1.0, 0.0
    if report.step.shows_noise and dof >= _LEAST_DOF:
        fitted = progress.estimate if report.fitted is None else report.fitted
        shown = model.noise.shown(model.system, model.y, fitted, dof) * unit
    return Outcome(losses * unit, progress.iterations, resolution, noise_var * unit, shown, error_var, share, dof)


def _error_share(model: Model, misses: Array, progress: Progress, linear: Array) -> float:
    """The estimate's error as a share of its power, from what it misses of the held-out measurements.

    Its difference from the linear estimate lies where the measurements leave doubt, as its error does. So that
    difference shows how large an error goes with a miss of a given size.
    """
    assert model.held_out is not None
    noise = _NOISE_ALLOWANCE * progress.noise_var * model.system.rows.size / model.held_out.y.size
    areas = model.system.traits.areas
    areas = np.ones(1) if areas is None else np.broadcast_to(areas, model.held_out.y.shape)[model.held_out.held]
    excess = max(float(np.mean((abs(misses) ** 2 - noise) * areas)), 0)
    ratio = excess / (power((misses - model.held_out.misses(linear)) * np.sqrt(areas)) or inf)
    return ratio * energy(progress.estimate - linear) / (energy(progress.estimate) or inf)
