"""How wrong an estimate is, and where, without the truth."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, power
from vamp_recon.denoisers.base import Level
from vamp_recon.recon.driver import Progress, Run
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.mixing import mixes_spikes
from vamp_recon.recon.plan import Plan, make_plan
from vamp_recon.recon.solvers import douglas_rachford
from vamp_recon.recon.solvers.base import Report, StepContext, denoise
from vamp_recon.settings import Settings

_MOST_BOOTSTRAPPED = 5000  # unknowns; up to here, solving again costs little
_COLUMN_PROBES, _FAINT = 8, 0.01  # the second is a share of the mean column's energy
_SHIFT = 3  # samples
_SHORTFALL = 1.25  # of α v(A→B), for a denoiser that is not the best there is, or whose noise is not white
_SAMPLES, _UNSETTLED = 16, 2  # iterations for the map, and those before them that are not counted


def mean_square(plan: Plan, progress: Progress, held_out: float, disagreement: float, settings: Settings) -> float:
    """In the solver's units. Each way of telling misses some errors, so it is the largest of those that apply.

    `held_out` and `disagreement` are two of them, as shares of the estimate's power.
    """
    report, model, system = progress.report, plan.model, plan.model.system
    if report is None:
        return 0.0
    rng = np.random.default_rng([settings.seed, 5])
    if (sampled := plan.solver.sampled_error(progress.state, rng)) is not None:
        return sampled
    own = report.error_var * system.unknowns / system.space.size * (_SHORTFALL if plan.averaging else 1)
    own *= model.strength / settings.strength  # the data lower it where the variance overstates the noise
    if model.column_scales is not None:  # a weak column's error counts for much, but only if its value is in doubt
        squares, slopes = model.column_scales**2, _slopes(plan, report)
        own *= float(np.mean(squares * slopes) / (np.mean(squares) * np.mean(slopes) or 1))
    if model.validation:  # under a random operator, α v(A→B) is the steadier of the two
        own = max(own, held_out * power(progress.estimate) * (not system.traits.looks_random))
    elif not plan.prior.is_gaussian:
        own = max(own, disagreement * power(progress.estimate))
    if system.traits.has_wedge and plan.prior.has_strength and not settings.is_plain:
        return max(own, _lost_in_wedge(plan, progress, settings, rng))
    if not (_needs_bootstrap(plan, report, settings) and (shortfall := _shortfall(plan, progress, settings, rng))):
        return own
    # An estimate is easier to recover than the truth was, so a lower figure is believed only half way.
    return max(bootstrapped := report.error_var * shortfall, (own * bootstrapped) ** 0.5)


def _lost_in_wedge(plan: Plan, progress: Progress, settings: Settings, rng: np.random.Generator) -> float:
    """The error in solving for the estimate turned by a quarter, which brings its sharp edges into the wedge."""
    system, side = plan.model.system, min(plan.model.system.shape[-2:])
    down, across = (slice((length - side) // 2, (length + side) // 2) for length in system.shape[-2:])
    signal = progress.estimate.copy()
    signal[..., down, across] = np.rot90(progress.estimate[..., down, across], axes=(-2, -1))
    prior = replace(plan.prior, ladder=("tv",))  # others do about as well there, at greater cost
    again = _solved_again(replace(plan, prior=prior), signal := system.confined(signal), progress, settings, rng)
    return power(again.estimate - signal)


def _solved_again(
    plan: Plan, signal: Array, progress: Progress, settings: Settings, rng: np.random.Generator
) -> Progress:
    posed = plan.model.measuring(signal, progress.noise_var, rng)
    return Run(make_plan(posed, plan.prior, settings), settings).to_the_end()


def _needs_bootstrap(plan: Plan, report: Report, settings: Settings) -> bool:
    """Held-out measurements show an error in single samples, but not one in directions that none measures."""
    model, prior = plan.model, plan.prior
    if prior.is_gaussian or prior.pools_scales or (prior.is_sparse and model.validation) or prior.is_users:
        return False
    is_small = model.system.space.size <= _MOST_BOOTSTRAPPED
    return is_small and not (report.step.is_calibrated and (settings.is_plain or mixes_spikes(model.system)))


def _shortfall(plan: Plan, progress: Progress, settings: Settings, rng: np.random.Generator) -> float:
    """The true error over the run's own measure of it, on signals like this one; 0 if none could be solved.

    They are the estimate, turned and shifted so that the operator meets it afresh.
    """
    model, system, axes = plan.model, plan.model.system, plan.model.system.space.grid_axes
    scales = 1 if model.column_scales is None else model.column_scales
    turned = np.flip(estimate := progress.estimate * scales, axes)
    padding = [(_SHIFT * (axis in axes), 0) for axis in range(turned.ndim)]
    shifted = np.pad(estimate, padding, "edge")[tuple(map(slice, turned.shape))]
    ratios = []
    for signal in (turned.T if turned.shape == turned.shape[::-1] else turned, shifted):
        signal = system.confined((signal / scales).astype(system.dtype))
        again = _solved_again(plan, signal, progress, settings, rng)
        if again.report and again.status != "diverged":
            ratios.append(
                power((again.estimate - signal) * scales) / power(np.ones(1) * scales) / again.report.error_var
            )
    # Spikes are found or lost outright, so that one bad draw would rule a plain mean.
    return float(np.prod(ratios) ** (1 / len(ratios)) if plan.prior.is_sparse else np.mean(ratios)) if ratios else 0.0


def unmeasured(plan: Plan, x: Array, seed: int) -> float:
    """The mean squared error in values that y hardly sees and the prior cannot infer. They are like the others."""
    model, system = plan.model, plan.model.system
    if system.traits.is_arbitrary:
        share, squares = 0.0 if system.unseen is None else float(system.unseen.mean()), abs(x) ** 2
    elif plan.prior.is_sparse:
        rng = np.random.default_rng([seed, 8])
        draws = (gaussian(rng, system.rows.shape, system.dtype) * system.rows for _ in range(_COLUMN_PROBES))
        energies = np.sum([abs(system.adjoint(draw)) ** 2 for draw in draws], axis=0)
        is_faint = system.confined(1.0 * (energies < _FAINT * energies.mean()))
        share, squares = float(model.output(is_faint).real.mean()), abs(x - np.median(x.real)) ** 2
    else:
        return 0.0
    active = float(squares.sum()) ** 2 / (energy(squares) or 1)
    if plan.prior.is_sparse and share * active < np.log(2):  # more likely than not, no spike is among them
        return 0.0
    return float(squares.mean()) * share / max(1 - share, 0.01)


def _slopes(plan: Plan, report: Report) -> Array:
    """Of a denoiser that takes each sample alone. They are in proportion to the posterior variances."""
    estimator = plan.ladder[-1].tune(report.noisy, Level(report.var_to_denoiser, nonnegative=plan.model.nonnegative))
    return abs(estimator(report.noisy + 0.1 * report.var_to_denoiser**0.5) - estimator(report.noisy))


def variance_map(plan: Plan, progress: Progress, seed: int) -> Array:
    """Each value's squared error, up to a common factor."""
    rng, system = np.random.default_rng([seed, 6]), plan.model.system
    if progress.report is None:
        return np.ones(system.shape)
    squares = plan.solver.variance_map(progress.state, rng)
    return np.asarray(_scatter(plan, progress.report, rng) if squares is None else squares, float)


def _scatter(plan: Plan, report: Report, rng: np.random.Generator) -> Array:
    """How far the estimate wanders when fresh noise joins the denoiser's input in each iteration."""
    model, system, variance = plan.model, plan.model.system, report.var_to_denoiser
    split, context = (
        douglas_rachford.Split(report.estimate, report.noisy - report.estimate),
        StepContext(plan.ladder[-1], rng, ()),
    )

    def shaken(noisy: Array) -> Array:
        return denoise(model, context, noisy + gaussian(rng, noisy.shape, noisy.dtype) * variance**0.5, variance, 0.5)[
            0
        ]

    sums, squares = np.zeros_like(report.estimate), np.zeros(system.shape)
    for index in range(-_UNSETTLED, _SAMPLES):
        split = douglas_rachford.step(
            system, model.y, split, report.noise_var / variance, 1, shaken, Limits(10, 0.1)
        ).split
        if index >= 0:
            sums += (change := split.estimate - report.estimate)
            squares += abs(change) ** 2
    return np.maximum(squares - abs(sums) ** 2 / _SAMPLES, 0)
