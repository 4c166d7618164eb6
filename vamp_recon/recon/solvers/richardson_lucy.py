"""`rl`: Richardson-Lucy with momentum, for photon counts; stopped by the data, then run in turns with a denoiser.

Its steps are in proportion to the signal, so it finds thin bright things on a dark ground, which additive steps do
only slowly. A twin on slightly noisier data shows how much of y's noise it has fitted.
"""

from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np

from vamp_recon.arrays import Array, energy, inner, random_signs
from vamp_recon.denoisers.base import Level
from vamp_recon.errors import InputError
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Report, Step, Turn, best_constant

NAME = "rl"
_GROWING = Step("multiplicative", is_calibrated=True, uses_spectrum=False, is_open=True)
_DENOISED = Step("multiplicative", is_calibrated=True, uses_spectrum=False, is_final=True)


@dataclass(frozen=True)
class LucyState:
    signals: Array  # for y and for its twin
    before: Array
    steps: int = 0
    least_score: float = inf
    best_steps: int = 0
    denoisings: int = 0
    error_var: float = 0.0  # the noise that the search has let in. Denoising trades it for about as much lost detail


@dataclass(frozen=True)
class RichardsonLucy:
    model: Model
    growth: float = 1.2  # of the steps taken, in each iteration
    overshoot: float = 1.6  # of those that predict best, since the denoiser takes noise out again
    gain: float = 0.999  # of the score, to count as better
    nudge: float = 0.1  # of the twin, in standard deviations
    most_steps: int = 2000
    denoisings: int = 5  # of the square root, at most; each clears what the steps before it have let in
    between: float = 0.4  # the steps from one to the next, as a share of those that predict best

    def start(self) -> LucyState:
        if self.model.counts is None:
            raise InputError(f"--denoisers {NAME} needs a nonnegative convolution with /noise_model photons")
        signals = np.stack([best_constant(self.model)[0] + 1e-6] * 2)
        return LucyState(signals, signals)

    def step(self, state: LucyState, turn: Turn) -> tuple[LucyState, Report]:
        model, system = self.model, self.model.system
        assert model.counts is not None
        weights, dark, noise_var = model.counts
        signs = (
            random_signs(np.random.default_rng(0), model.y.shape, system.dtype)
            * system.rows
            * (self.nudge * noise_var**0.5)
        )
        inverses = system.rows / np.where(system.rows, weights, 1)
        reach = system.adjoint(inverses)
        reach = np.maximum(reach, 0.05 * reach.max())  # beyond the border, a pixel is hardly seen

        def updated(signal: Array, y: Array) -> Array:
            fit = np.maximum(system.forward(signal) + dark * weights, 1e-6 * noise_var * weights + 1e-30)
            return np.maximum(signal * (1 + system.adjoint(((y + dark * weights) / fit - 1) * inverses) / reach), 1e-9)

        def stepped(signals: Array, before: Array, steps: range) -> tuple[Array, Array]:
            for taken in steps:
                ahead = signals * np.clip(signals / before, 0.2, 5) ** (taken / (taken + 3))
                signals, before = np.stack([updated(ahead[0], model.y), updated(ahead[1], model.y + signs)]), signals
            return signals, before

        def scored(signals: Array) -> tuple[float, float]:
            fits = [system.forward(each) for each in signals]
            return energy(model.y - fits[0]), max(1 - inner(signs, fits[1] - fits[0]) / energy(signs), 0.01)

        if state.steps < min(self.overshoot * max(state.best_steps, 3), self.most_steps):
            steps = max(ceil(self.growth * state.steps), 2)
            noisy, before = stepped(state.signals, state.before, range(state.steps, steps))
            error_var, (residual, unfitted) = (
                energy(noisy[1] - noisy[0]) / (self.nudge**2 * system.unknowns),
                scored(noisy),
            )
            state, step = (
                replace(state, signals=noisy, before=before, steps=steps, error_var=error_var + 1e-30),
                _GROWING,
            )
            if residual / unfitted**2 < self.gain * state.least_score:
                state = replace(state, least_score=residual / unfitted**2, best_steps=steps)
        else:
            steps = ceil(self.between * state.best_steps) if state.denoisings else 0
            noisy = stepped(state.signals, state.signals, range(steps))[0]
            denoised = self._denoised(noisy, turn)
            signals = stepped(denoised, denoised, range(1))[0]  # denoising a root loses light
            residual, unfitted = scored(signals)
            if state.denoisings and self.gain * residual / unfitted**2 > state.least_score:  # it wears points down
                step, (residual, unfitted) = _DENOISED, scored(state.signals)
            else:
                state = replace(
                    state, signals=signals, denoisings=state.denoisings + 1, least_score=residual / unfitted**2
                )
                step = _DENOISED if state.denoisings == self.denoisings else _GROWING
        report = Report(step, noisy[0], state.signals[0], state.error_var, state.error_var, state.error_var, noise_var)
        return state, replace(report, residual=residual, freedom=unfitted)

    def _denoised(self, signals: Array, turn: Turn) -> Array:
        roots = np.sqrt(signals)
        variance = float(np.average((roots[1] - roots[0]) ** 2, weights=roots[0])) / self.nudge**2
        level = Level(variance * self.model.strength**2 + 1e-30)
        return np.stack([np.maximum(turn.denoiser.tune(root, level)(root), 1e-4) ** 2 for root in roots])
