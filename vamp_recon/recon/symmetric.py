"""The symmetric step: relaxed Douglas-Rachford with both blocks at v(A→B), which follows VAMP's own rule.

It has VAMP's fixed point, x = D(x + v_A Aᴴ(y − A x)/v_w), and is stable on operators that break plain VAMP.
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.recon import linear
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise import first_noise_var, next_noise_var
from vamp_recon.recon.smoothness import smoothed, solve_smoothly
from vamp_recon.recon.solver import Report, Turn, best_constant, denoise, error_in
from vamp_recon.recon.system import System

_RELAXATION, _LEAST_RELAXATION = 1.5, 0.7
_CG_STEPS, _CG_TOLERANCE = 10, 0.1
_SETTLED = 0.1  # once a probe moves the variance by less than this, the next few iterations go without one
_UNPROBED = 2
_LEAST_FREEDOM = 0.15  # more than in plain VAMP, whose variances are true and so tell the noise better
# For a 1-D signal and for an image. A sudden fall freezes what is still wrong, and spikes find their places slowly.
_FIRST_LEVEL, _COOLING = (2.0, 0.3), (0.95, 0.5)


@dataclass(frozen=True)
class SymmetricState:
    estimate: Array  # x̂
    dual: Array  # u
    var_to_denoiser: float
    var_to_linear: float
    noise_var: float
    warm: linear.Warm | None = None
    relaxation: float = _RELAXATION  # ρ
    alpha: float = 0.0
    until_probe: int = 0

    def woken(self, new_system: System | None) -> "SymmetricState":
        """The state for a problem whose noise level, and perhaps whose operator, has just changed."""
        warm = self.warm
        if warm is not None and new_system is not None:
            warm = linear.Warm(warm.solution, new_system.normal(warm.solution))
        return replace(self, warm=warm, relaxation=_RELAXATION, until_probe=0)


def start(model: Model, cg_steps: int | None) -> SymmetricState:
    """From the linear estimate; for an image, the smoothest one, since the iteration fills wide gaps only slowly."""
    system = model.system
    constant, unexplained = best_constant(model)
    noise_var = first_noise_var(model, unexplained)
    variance = error_in(model, unexplained, noise_var)
    residual = model.y - system.forward(constant)
    redundant = system.measurements > system.unknowns
    limits = linear.Limits(cg_steps or (20 if system.operator.shift_invariant else 50), 0.03 if redundant else 0.001)
    if model.is_image:
        correction = solve_smoothly(system, residual, noise_var / variance, limits)
    else:
        correction, _, _ = linear.solve(system, residual, noise_var / variance, None, limits)
    noise_level = noise_var * system.unknowns / system.trace
    level = max(_FIRST_LEVEL[model.is_image] * energy(correction) / system.unknowns, noise_level)
    if redundant:  # the start is already close
        level = min(level, max(10 * noise_level, 1e-3 * level))
    return SymmetricState(constant + correction, system.constant(0), level, variance, noise_var)


def _is_structured_image(model: Model) -> bool:
    return model.is_image and not model.system.operator.looks_random


def _contrast(image: Array) -> float:
    """About the image's variance, but not diluted by empty background."""
    squares = abs(image - image.mean()) ** 2
    return energy(squares) / (2 * float(squares.sum()) + 1e-30)


def _ceiling(model: Model, estimate: Array, noise_var: float) -> float:
    """The most that v(A→B) may be.

    An instrument puts its noise where it measures best, and does not spread it as a random matrix does. In heavy
    noise VAMP's rule raises the variance, the pull of the data rises with it, and that noise passes for signal.
    """
    if not _is_structured_image(model):
        return inf
    return max(_contrast(estimate), noise_var / model.system.spectrum.typical)


def _without_coarse_noise(model: Model, estimate: Array, variance: float) -> Array:
    """Noise that is stronger than the image shows in blotches larger than a denoiser's patches."""
    excess = variance / max(_contrast(estimate), 1e-3 * variance) - 1
    if excess < 0.1 or not _is_structured_image(model):
        return estimate
    estimate = model.system.confined(smoothed(estimate, 0.3 * excess))
    return np.maximum(estimate, 0) if model.nonnegative else estimate


def step(model: Model, state: SymmetricState, turn: Turn, cg_steps: int | None) -> tuple[SymmetricState, Report]:
    system, variance, relaxation = model.system, state.var_to_denoiser, state.relaxation
    if len(turn.changes) > 2 and turn.changes[-1] > turn.changes[-2]:  # the mark of a cycle of two
        relaxation = max(0.8 * relaxation, _LEAST_RELAXATION)

    prior, limits = state.estimate - state.dual, linear.Limits(cg_steps or _CG_STEPS, _CG_TOLERANCE)
    residual = model.y - system.forward(prior)
    correction, warm, steps = linear.solve(system, residual, state.noise_var / variance, state.warm, limits)
    fitted = prior + correction
    noisy = relaxation * fitted + (1 - relaxation) * state.estimate + state.dual

    probing = state.until_probe == 0 or not model.is_image
    estimate, alpha = denoise(model, turn, noisy, variance, None if probing else state.alpha)
    estimate = _without_coarse_noise(model, estimate, variance)
    var_to_linear = variance * alpha / (1 - alpha)
    noise_var, next_variance, until_probe = state.noise_var, variance, state.until_probe - 1
    if probing:
        learned = next_noise_var(model, noise_var, fitted, var_to_linear, _LEAST_FREEDOM)
        # With few spikes α jumps as one of them crosses the threshold, and the noise must not follow.
        noise_var = learned if model.is_image else min(max(learned, noise_var / 1.1), noise_var * 1.5)
        next_variance = var_to_linear * system.spectrum.variance_ratio(noise_var / var_to_linear)
        next_variance = max(next_variance, variance * _COOLING[model.is_image])
        next_variance = min(next_variance, _ceiling(model, estimate, noise_var))
        until_probe = _UNPROBED if abs(next_variance / variance - 1) < _SETTLED else 0
    dual = (noisy - estimate) * min(next_variance / variance, 1)

    after = SymmetricState(
        estimate, dual, next_variance, var_to_linear, noise_var, warm, relaxation, alpha, until_probe
    )
    return after, Report("symmetric", noisy, estimate, variance, var_to_linear, alpha * variance, noise_var, steps)
