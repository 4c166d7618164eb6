"""How wrong an estimate is, and where, without the truth."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, gaussian, power
from vamp_recon.recon.driver import Progress, Run
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.plan import Plan, replanned
from vamp_recon.recon.solvers import douglas_rachford
from vamp_recon.recon.solvers.base import Report, Turn, denoise
from vamp_recon.recon.solvers.gaussian import ByCg, BySvd
from vamp_recon.settings import Settings

_MOST_BOOTSTRAPPED = 5000  # unknowns; up to here, solving again costs little
_SHORTFALL = 1.25  # of α v(A→B), for a denoiser that is not the best there is, or whose noise is not white
_SAMPLES, _UNSETTLED = 16, 2  # iterations for the map, and those before them that are not counted


def mean_square(plan: Plan, progress: Progress, held_out_share: float, settings: Settings) -> float:
    """In the solver's units. Each way of telling misses some errors, so it is the largest of those that apply."""
    report, system = progress.report, plan.model.system
    if report is None:
        return 0.0
    rng = np.random.default_rng([settings.seed, 5])
    if isinstance(plan.solver, ByCg):
        return power(plan.solver.error_sample(progress.state, rng))
    own = report.error_var * system.unknowns / system.space.size
    if report.step.is_calibrated:
        return own * (_SHORTFALL if plan.averaging else 1)
    if system.space.size <= _MOST_BOOTSTRAPPED and not (plan.model.rehearsal or settings.names_code):
        return max(own, _bootstrapped(plan, progress, settings, rng))
    return max(_SHORTFALL * own, held_out_share * power(progress.estimate) * (not system.traits.looks_random))


def _bootstrapped(plan: Plan, progress: Progress, settings: Settings, rng: np.random.Generator) -> float:
    """The error on a signal like this one: the estimate, turned so that the operator meets it afresh."""
    model, system = plan.model, plan.model.system
    signal = np.flip(progress.estimate, system.space.grid_axes)
    signal = system.confined((signal.T if signal.shape == signal.shape[::-1] else signal).copy())
    y = system.forward(signal) + gaussian(rng, model.y.shape, system.dtype) * system.rows * progress.noise_var**0.5
    model = replace(model, y=y, noise=replace(model.noise, given=progress.noise_var), holdout=None)
    again = Run(replanned(plan, model, settings), settings).to_the_end()
    return 0.0 if again.status == "diverged" else power(again.estimate - signal)


def variance_map(plan: Plan, progress: Progress, seed: int) -> Array:
    """Each value's squared error, up to a common factor."""
    rng, system = np.random.default_rng([seed, 6]), plan.model.system
    if progress.report is None:
        return np.ones(system.shape)
    if isinstance(plan.solver, BySvd):
        return plan.solver.posterior()[1]
    if isinstance(plan.solver, ByCg):
        squares = sum(abs(plan.solver.error_sample(progress.state, rng)) ** 2 for _ in range(_UNSETTLED))
    else:
        squares = _scatter(plan, progress.report, rng)
    return np.asarray(squares, float)


def _scatter(plan: Plan, report: Report, rng: np.random.Generator) -> Array:
    """How far the estimate wanders when fresh noise joins the denoiser's input in each iteration."""
    model, system, variance = plan.model, plan.model.system, report.var_to_denoiser
    split, turn = (
        douglas_rachford.Split(report.estimate, report.noisy - report.estimate),
        Turn(plan.ladder[-1], rng, ()),
    )

    def shaken(noisy: Array) -> Array:
        return denoise(model, turn, noisy + gaussian(rng, noisy.shape, noisy.dtype) * variance**0.5, variance, 0.5)[0]

    sums, squares = np.zeros_like(report.estimate), np.zeros(system.shape)
    for index in range(-_UNSETTLED, _SAMPLES):
        split = douglas_rachford.step(
            system, model.y, split, report.noise_var / variance, 1, shaken, Limits(10, 0.1)
        ).split
        if index >= 0:
            sums += (change := split.estimate - report.estimate)
            squares += abs(change) ** 2
    return np.maximum(squares - abs(sums) ** 2 / _SAMPLES, 0)
