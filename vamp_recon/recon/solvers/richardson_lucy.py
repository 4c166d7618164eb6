"""`rl`: Richardson-Lucy with momentum, for photon counts; stopped by the data, then run in turns with a denoiser.

Its steps are in proportion to the signal, so it finds thin bright things on a dark background, which additive steps do
only slowly. A twin on slightly noisier data shows how much of y's noise it has fitted.
"""

from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np

from vamp_recon.arrays import Array, energy, inner, random_signs
from vamp_recon.denoisers.base import Level
from vamp_recon.errors import InputError
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext, best_constant

NAME = "rl"
_GROWING = Step("multiplicative", is_calibrated=True, uses_spectrum=False, has_more=True)
_DENOISED = Step("multiplicative", is_calibrated=True, uses_spectrum=False, is_final=True, fits_y=False)


@dataclass(frozen=True)
class LucyState:
    signals: Array  # for y and for its twin
    before: Array
    steps: int = 0
    least_score: float = inf
    best_steps: int = 0
    denoisings: int = 0
    error_var: float = 0.0  # the noise that the search has let in. Denoising trades it for about as much lost detail


class _Twins:
    """Richardson-Lucy on y and on y with a little more noise, side by side."""

    def __init__(self, model: Model, nudge: float) -> None:
        assert model.counts is not None
        self._system, (self._weights, self._dark, self.noise_var) = model.system, model.counts
        system, self._y = model.system, model.y
        signs = random_signs(np.random.default_rng(0), model.y.shape, system.dtype)
        self._noise = signs * system.rows * (nudge * self.noise_var**0.5)
        self._inverses = system.rows / np.where(system.rows, self._weights, 1)
        reach = system.adjoint(self._inverses)
        self._reach = np.maximum(reach, 0.05 * reach.max())  # beyond the border, a pixel is hardly seen

    def _updated(self, signal: Array, y: Array) -> Array:
        dark = self._dark * self._weights
        fit = np.maximum(self._system.forward(signal) + dark, 1e-6 * self.noise_var * self._weights + 1e-30)
        change = self._system.adjoint(((y + dark) / fit - 1) * self._inverses) / self._reach
        return np.maximum(signal * (1 + change), 1e-9)

    def stepped(self, signals: Array, before: Array, steps: range) -> tuple[Array, Array]:
        for taken in steps:
            own, twin = signals * np.clip(signals / before, 0.2, 5) ** (taken / (taken + 3))
            signals, before = (
                np.stack([self._updated(own, self._y), self._updated(twin, self._y + self._noise)]),
                signals,
            )
        return signals, before

    def fit(self, signals: Array) -> "_Fit":
        own, twin = (self._system.forward(each) for each in signals)
        return _Fit(energy(self._y - own), max(1 - inner(self._noise, twin - own) / energy(self._noise), 0.01))


@dataclass(frozen=True)
class _Fit:
    residual: float
    unfitted: float  # the share of y's degrees of freedom

    @property
    def score(self) -> float:
        """By generalised cross-validation."""
        return self.residual / self.unfitted**2


@dataclass(frozen=True)
class RichardsonLucy(Solver):
    growth: float = 1.2  # of the steps taken, in each iteration
    overshoot: float = 1.6  # of those that predict best, since the denoiser takes noise out again
    gain: float = 0.999  # of the score, to count as better
    nudge: float = 0.1  # of the twin, in standard deviations
    most_steps: int = 2000
    denoisings: int = 5  # of the square root, at most; each clears what the steps before it have let in
    between: float = 0.4  # the steps from one to the next, as a share of those that predict best

    def start(self, linear: Array | None = None) -> LucyState:
        if self.model.counts is None:
            raise InputError(f"--denoisers {NAME} needs a nonnegative convolution with /noise_model photons")
        signals = np.stack([best_constant(self.model)[0] + 1e-6] * 2)
        return LucyState(signals, signals)

    def step(self, state: LucyState, context: StepContext) -> tuple[LucyState, Report]:
        twins, is_done = _Twins(self.model, self.nudge), False
        if state.steps < min(self.overshoot * max(state.best_steps, 3), self.most_steps):
            state, fit = self._searched(twins, state)
            noisy = state.signals
        else:
            steps = ceil(self.between * state.best_steps) if state.denoisings else 0
            noisy = twins.stepped(state.signals, state.signals, range(steps))[0]
            denoised = self._denoised(noisy, context)
            fit = twins.fit(signals := twins.stepped(denoised, denoised, range(1))[0])  # denoising a root loses light
            if state.denoisings and self.gain * fit.score > state.least_score:  # it is wearing points down
                is_done, fit = True, twins.fit(state.signals)
            else:
                state = replace(state, signals=signals, denoisings=state.denoisings + 1, least_score=fit.score)
                is_done = state.denoisings == self.denoisings
        step, error = _DENOISED if is_done else _GROWING, state.error_var
        report = Report(step, noisy[0], state.signals[0], error, error, error, twins.noise_var)
        return state, replace(report, residual=fit.residual, residual_dof=fit.unfitted)

    def _searched(self, twins: _Twins, state: LucyState) -> tuple[LucyState, _Fit]:
        """More steps, in search of the number that predicts best."""
        steps = max(ceil(self.growth * state.steps), 2)
        signals, before = twins.stepped(state.signals, state.before, range(state.steps, steps))
        error_var = energy(signals[1] - signals[0]) / (self.nudge**2 * self.model.system.unknowns) + 1e-30
        state, fit = (
            replace(state, signals=signals, before=before, steps=steps, error_var=error_var),
            twins.fit(signals),
        )
        is_best = fit.score < self.gain * state.least_score
        return replace(state, least_score=fit.score, best_steps=steps) if is_best else state, fit

    def _denoised(self, signals: Array, context: StepContext) -> Array:
        roots = np.sqrt(signals)
        variance = float(np.average((roots[1] - roots[0]) ** 2, weights=roots[0])) / self.nudge**2
        level = Level(variance * self.model.strength**2 + 1e-30)
        return np.stack([np.maximum(context.denoiser.tune(root, level)(root), 1e-4) ** 2 for root in roots])
