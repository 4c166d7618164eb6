"""Scores that need no truth: each estimates the squared error in predicting a measurement that was not fitted."""

from dataclasses import replace
from math import inf, log

import numpy as np

from vamp_recon.arrays import Array, energy, power
from vamp_recon.denoisers.base import Estimator, Level, with_divergence
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.recon.candidates import Candidate, Trial
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_level import freedom
from vamp_recon.recon.plan import Plan, is_pointwise
from vamp_recon.recon.solvers.base import Report, best_constant, judged
from vamp_recon.recon.solvers.gaussian import ByCg

_HELD_OUT_MARGIN = 0.005
_TELLING_FREEDOM = 0.3  # with less of y left unfitted, the residual only repeats the level that was assumed
_WARINESS = 1.15  # for degrees of freedom that are only estimated; 1 is plain generalised cross-validation
_SWAY = 2  # what a swaying estimate's own residual may be, over its score
_HEAT = 4  # over the power of the largest misses
_DARK_ALLOWANCE = 1.5  # of the score. Emptying the background takes mass that the next linear steps put back elsewhere
_MOST_SCREENED = 2**14  # samples
# The leader has shaped its input to suit itself. A random operator whitens it, and then a rival must be clearly better.
_SCREEN_MARGIN = 0.1


def margin(model: Model) -> float:
    """The share by which two scores must differ to count as different."""
    return _HELD_OUT_MARGIN if model.rehearsal else 1 / model.system.measurements**0.5


def trial_of(candidate: Candidate, plan: Plan, progress: Progress, linear: Array | None) -> Trial:
    """By the held-out measurements in a rehearsal, and otherwise by generalised cross-validation."""
    model, report, iterations = plan.model, progress.report, progress.iterations
    system, noise_var, unit = model.system, progress.noise_var, model.noise_unit
    if progress.status == "diverged":
        return Trial(candidate, inf, iterations + 1)
    if report is None:  # a constant fits exactly
        return Trial(candidate, 0.0, 0, noise_var * unit, noise_var * unit)
    if not isinstance(plan.solver, ByCg):
        unfitted = report.freedom or freedom(system, noise_var, _working_variance(model, report, noise_var))
    else:
        unfitted = 1 if model.rehearsed else max(1 - plan.solver.fitted(progress.state)[0] / system.measurements, 1e-9)
    estimate = (
        report.fitted if report.fitted is not None and not (model.rehearsed or model.counts) else judged(model, report)
    )
    residual = energy(model.y - system.forward(estimate))
    is_telling, shown = unfitted > _TELLING_FREEDOM, residual / system.measurements / unfitted
    if not (is_telling or system.is_exact or isinstance(plan.solver, ByCg)):
        shown = noise_var  # the residual is what CG has left unsolved
    is_sparse = is_pointwise((candidate.prior,)) or (candidate.prior == "l1wav" and not model.is_image)
    # Under a random operator VAMP's own count holds for an image, and wariness would only favour the linear estimate.
    is_counted = report.step.name == "linear" or (model.is_image and system.traits.looks_random and not is_sparse)
    score = progress.stretch.scores[-1] if model.rehearsed else shown / unfitted ** (1 if is_counted else _WARINESS)
    if estimate is report.fitted:  # that fits y even where the prior has collapsed, and the estimate does not
        score = max(score, _misfit(model, progress.estimate) / _SWAY)
    is_settled = is_telling and (progress.status == "converged" or iterations > plan.stopping.window)
    if is_sparse and is_settled and _fits_by_chance(model, report.residual or residual, unfitted):
        score = max(score, power(model.y))
    if progress.status != "converged" or not (
        is_telling or is_pointwise((candidate.prior,)) or model.noise.given is None
    ):
        shown = noise_var
    is_told = not (model.rehearsed or isinstance(plan.solver, ByCg) or model.column_scales is not None)
    own = report.error_var * model.signal_unit * model.signal_unit * is_told
    error = 0.0 if linear is None or not model.rehearsed else _held_out_error(model, estimate, linear, noise_var)
    return Trial(
        candidate, score * unit, iterations, noise_var * unit, shown * unit, is_telling, report.evidence, own, error
    )


def _working_variance(model: Model, report: Report, noise_var: float) -> float:
    """v(B→A); or what the symmetric step's own variance stands for, if the last α alone would flatter the run."""
    if report.step.name != "symmetric" or model.rehearsed:
        return report.var_to_linear
    ratio = model.system.spectrum.variance_ratio(noise_var / report.var_to_linear)
    return max(report.var_to_linear, report.var_to_denoiser / ratio)


def _misfit(model: Model, estimate: Array) -> float:
    """The mean squared residual, apart from what an error in the signal's mean gives: see `judged`."""
    left = replace(model, y=model.y - model.system.forward(estimate), nonnegative=False)
    return best_constant(left)[1] / model.system.measurements


def _fits_by_chance(model: Model, residual: float, unfitted: float) -> bool:
    """Whether a few spikes or wavelets have so many places to choose from that they would easily fit any y so well."""
    count, places = model.system.measurements, model.system.unknowns
    share = float(np.clip(count * (1 - unfitted) / places, 1e-9, 1 - 1e-9))
    choices = -places * (share * log(share) + (1 - share) * log(1 - share))
    gain = count * unfitted * log(energy(model.y) * unfitted / (residual or 1e-300))
    return places > count and gain * (1 + (model.y.dtype.kind == "c")) < choices


def _held_out_error(model: Model, estimate: Array, linear: Array, noise_var: float) -> float:
    """The estimate's error as a share of its power, from what it misses of the held-out measurements.

    Its difference from the linear estimate lies where the measurements leave doubt, as its error does. So that
    difference shows how large an error goes with a miss of a given size.
    """
    assert model.rehearsed is not None
    misses, others = model.rehearsed.misses(estimate), model.rehearsed.misses(linear)
    model.system.calls += 2
    noise = 1.3 * noise_var * model.system.rows.size / model.rehearsed.y.size
    return (
        max(power(misses) - noise, 0)
        / (power(misses - others) or inf)
        * energy(estimate - linear)
        / (energy(estimate) or inf)
    )


def heat(model: Model, estimate: Array) -> float:
    """The variance at which a denoiser removes the largest errors that held-out measurements show."""
    assert model.rehearsed is not None
    squares = abs(model.rehearsed.misses(estimate)) ** 2
    model.system.calls += 1
    return _HEAT * float(squares @ squares / (squares.sum() or 1)) / model.system.spectrum.typical


class Screen:
    """Tries other denoisers on the last input of a run, which costs no linear solve."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        assert progress.report is not None
        self._model, self._progress, self._report = plan.model, progress, progress.report
        self._own = plan.ladder[progress.rung].name
        self._risks: dict[str, float] = {}

    def passes(self, name: str) -> bool:
        model = self._model
        if model.rehearsed and name.partition("+")[0] == self._own.partition("+")[0]:  # an aid shows its worth at once
            model.system.calls += 1
            estimate = model.system.confined(self._estimator(name, self._report.noisy)(self._report.noisy))
            most = _DARK_ALLOWANCE if name.endswith("+dark") else 1 - _HELD_OUT_MARGIN
            return model.rehearsed.score(estimate) < most * self._progress.stretch.scores[-1]
        own = self._risk(self._own)
        margin = -_SCREEN_MARGIN if model.is_image and model.system.traits.looks_random else _SCREEN_MARGIN
        return bool(self._risk(name) < own + margin * np.clip(min(own + 0.2, 1 - own), 0, 1))

    def _estimator(self, name: str, noisy: Array) -> Estimator:
        model, space = self._model, self._model.system.space
        level = Level(self._report.var_to_denoiser * model.strength**2, None, model.signal_unit, model.nonnegative)
        tuned = make_denoiser(name, replace(space, shape=noisy.shape)).tune(noisy, level)
        return (lambda values: np.maximum(tuned(values), 0)) if model.nonnegative else tuned

    def _risk(self, name: str) -> float:
        """Stein's estimate of the denoiser's error on the middle of the input, as a share of its variance."""
        if name not in self._risks:
            space, variance = self._model.system.space, self._report.var_to_denoiser
            side = int(_MOST_SCREENED ** (1 / len(space.grid_axes)))
            middle = tuple(slice(max((length - side) // 2, 0), (length + side) // 2) for length in space.shape)
            noisy = np.ascontiguousarray(self._report.noisy[middle])
            estimate, slope = with_divergence(self._estimator(name, noisy), noisy, variance, np.random.default_rng(0))
            self._risks[name] = power(estimate - noisy) / variance + 2 * slope - 1
        return self._risks[name]
