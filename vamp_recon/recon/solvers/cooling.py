"""Douglas-Rachford whose variance follows VAMP's own rule, from a high start and with a bounded fall."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.recon.linalg.cg import Limits, Warm
from vamp_recon.recon.model import Model
from vamp_recon.recon.smoothness import smoothed, solve_smoothly
from vamp_recon.recon.solvers import douglas_rachford, linear_block
from vamp_recon.recon.solvers.base import Report, Step, Turn, best_constant, denoise, error_in
from vamp_recon.recon.solvers.douglas_rachford import Split
from vamp_recon.recon.system import System

SYMMETRIC = Step("symmetric", is_calibrated=False, uses_spectrum=True)


@dataclass(frozen=True)
class Cooling:
    first_level: float  # of the variance, as a share of the start's
    least_ratio: float  # from one variance to the next: a sudden fall freezes what is still wrong
    unprobed: int  # iterations that go without a probe of α, once one has moved the variance little
    noise_change: tuple[float, float]  # the most that the noise level is divided and multiplied by in an iteration
    settled: float = 0.1
    relaxation: float = 1.5
    least_relaxation: float = 0.7
    relaxation_cut: float = 0.8
    least_freedom: float = 0.15  # more than in plain VAMP, whose variances are true and so tell the noise better
    cg: Limits = Limits(10, 0.1)  # noqa: RUF009


# Spikes find their places slowly, and α jumps as one of a few crosses the threshold, which the noise must not follow.
FOR_CURVES = Cooling(first_level=2.0, least_ratio=0.95, unprobed=0, noise_change=(1.1, 1.5))
FOR_IMAGES = Cooling(first_level=0.3, least_ratio=0.5, unprobed=2, noise_change=(inf, inf))


@dataclass(frozen=True)
class CoolingState:
    split: Split
    var_to_denoiser: float
    var_to_linear: float
    noise_var: float
    relaxation: float | None = None  # ρ, once it has been cut
    alpha: float = 0.0
    until_probe: int = 0

    def woken(self, new_system: System | None) -> "CoolingState":
        """The state for a problem whose noise level, and perhaps whose operator, has just changed."""
        warm = self.split.warm
        if warm is not None and new_system is not None:
            warm = Warm(warm.solution, new_system.normal(warm.solution))
        return replace(self, split=replace(self.split, warm=warm), relaxation=None, until_probe=0)


def _contrast(image: Array) -> float:
    """About the image's variance, but not diluted by empty background."""
    squares = abs(image - image.mean()) ** 2
    return energy(squares) / (2 * float(squares.sum()) + 1e-30)


@dataclass(frozen=True)
class CooledDouglasRachford:
    model: Model
    rule: Cooling
    cg_steps: int | None

    def start(self) -> CoolingState:
        """From the linear estimate; for an image, the smoothest one, as the iteration fills wide gaps only slowly."""
        model, system = self.model, self.model.system
        constant, unexplained = best_constant(model)
        noise_var = model.first_noise_var(unexplained)
        variance = error_in(model, unexplained, noise_var)
        residual = model.y - system.forward(constant)
        redundant = system.measurements > system.unknowns
        limits = Limits(self.cg_steps or (20 if system.traits.shift_invariant else 50), 0.03 if redundant else 0.001)
        if model.is_image:
            correction = solve_smoothly(system, residual, noise_var / variance, limits)
        else:
            correction, _, _ = linear_block.solve(system, residual, noise_var / variance, None, limits)
        noise_level = noise_var * system.unknowns / system.trace
        level = max(self.rule.first_level * energy(correction) / system.unknowns, noise_level)
        if redundant:  # the start is already close
            level = min(level, max(10 * noise_level, 1e-3 * level))
        return CoolingState(Split(constant + correction, system.constant(0)), level, variance, noise_var)

    def step(self, state: CoolingState, turn: Turn) -> tuple[CoolingState, Report]:
        model, rule, variance, alpha = self.model, self.rule, state.var_to_denoiser, state.alpha
        relaxation, probing = state.relaxation or rule.relaxation, state.until_probe == 0
        if len(turn.changes) > 2 and turn.changes[-1] > turn.changes[-2]:  # the mark of a cycle of two
            relaxation = max(rule.relaxation_cut * relaxation, rule.least_relaxation)

        def denoiser(noisy: Array) -> Array:
            nonlocal alpha
            estimate, alpha = denoise(model, turn, noisy, variance, None if probing else alpha)
            return self._without_coarse_noise(estimate, variance)

        limits = replace(rule.cg, steps=self.cg_steps or rule.cg.steps)
        stepped = douglas_rachford.step(
            model.system, model.y, state.split, state.noise_var / variance, relaxation, denoiser, limits
        )
        split, var_to_linear = stepped.split, variance * alpha / (1 - alpha)
        noise_var, next_variance, until_probe = state.noise_var, variance, state.until_probe - 1
        if probing:
            learned = model.next_noise_var(noise_var, stepped.fitted, var_to_linear, rule.least_freedom)
            noise_var = min(max(learned, noise_var / rule.noise_change[0]), noise_var * rule.noise_change[1])
            next_variance = var_to_linear * model.system.spectrum.variance_ratio(noise_var / var_to_linear)
            next_variance = max(next_variance, variance * rule.least_ratio)
            next_variance = min(next_variance, self._ceiling(split.estimate, noise_var))
            until_probe = rule.unprobed if abs(next_variance / variance - 1) < rule.settled else 0
        split = replace(split, dual=split.dual * min(next_variance / variance, 1))

        after = CoolingState(split, next_variance, var_to_linear, noise_var, relaxation, alpha, until_probe)
        return after, Report(
            SYMMETRIC,
            stepped.noisy,
            split.estimate,
            variance,
            var_to_linear,
            alpha * variance,
            noise_var,
            stepped.cg_steps,
        )

    @property
    def _is_structured_image(self) -> bool:
        return self.model.is_image and not self.model.system.traits.looks_random

    def _ceiling(self, estimate: Array, noise_var: float) -> float:
        """The most that v(A→B) may be.

        An instrument puts its noise where it measures best, and does not spread it as a random matrix does. In heavy
        noise VAMP's rule raises the variance, the pull of the data rises with it, and that noise passes for signal.
        """
        if not self._is_structured_image:
            return inf
        return max(_contrast(estimate), noise_var / self.model.system.spectrum.typical)

    def _without_coarse_noise(self, estimate: Array, variance: float) -> Array:
        """Noise that is stronger than the image shows in blotches larger than a denoiser's patches."""
        system, excess = self.model.system, variance / max(_contrast(estimate), 1e-3 * variance) - 1
        if excess < 0.1 or not self._is_structured_image:
            return estimate
        estimate = system.confined(smoothed(estimate, system.space, 0.3 * excess))
        return np.maximum(estimate, 0) if self.model.nonnegative else estimate
