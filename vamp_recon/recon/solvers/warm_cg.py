"""VAMP's block A by warm-started CG, or exactly, with γ from the spectrum."""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.recon.linalg.cg import Limits, Warm
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import Step, StepContext, error_in, expected_residual
from vamp_recon.recon.solvers.vamp import LinearOutcome, VampState


@dataclass(frozen=True)
class WarmMemory:
    warm: Warm | None = None
    least_shift: float = inf
    works_harder: bool = False  # CG has met a hard system, and keeps its longer allowance
    expected_residual: float = inf  # what the last linear block took ‖y − A x(B→A)‖² to be


@dataclass(frozen=True)
class WarmCg:
    model: Model
    most_steps: int | None  # as the user gave it
    limits: Limits
    hard: Limits | None  # for a system so ill-conditioned that the usual steps fall ever further behind
    steadies: bool  # whether v(B→A) is corrected by the residual
    hard_condition: float = 15_000
    release: float = 0.8  # of the pretended noise, each iteration
    step: Step = Step("vamp", is_calibrated=True, uses_spectrum=True)  # noqa: RUF009

    def __call__(self, state: VampState, residual: Array, context: StepContext) -> LinearOutcome:
        system, noise_var, memory = self.model.system, state.noise_var, state.memory or WarmMemory()
        variance = self._steadied(state, memory, energy(residual)) if self.steadies else state.var_to_linear

        # A CG that cannot converge makes γ wrong. So assume as much noise as lets it, and less as it catches up.
        limits = replace(self.limits, steps=self.most_steps or self.limits.steps)
        solvable = 0.0 if system.is_exact else system.spectrum.shift_for(limits.steps**2)
        least_shift = min(memory.least_shift, solvable)
        shift = max(noise_var / variance, least_shift)
        ill_conditioned, works_harder = solvable > 0 and system.measurements < system.unknowns, False
        if ill_conditioned and self.hard and self.most_steps is None:
            works_harder = memory.works_harder or system.spectrum.condition(shift) > self.hard_condition
            limits = self.hard if works_harder else limits
        correction, warm, steps = linear_block.solve(system, residual, shift, memory.warm, limits, ill_conditioned)

        ratio = system.spectrum.variance_ratio(shift)  # γ/v(B→A) − 1
        pretended = (shift * variance - noise_var) * system.spectrum.noise_gain(shift)
        var_to_denoiser = max(ratio * variance - pretended, 0.01 * ratio * variance)
        # So far that takes v(B→A) and the noise level at their word. The residual measures their sum.
        var_to_denoiser *= min(max(energy(residual) / expected_residual(self.model, noise_var, variance), 0.1), 1)
        fitted = state.message + correction
        if shift > least_shift:
            noise_var = self.model.next_noise_var(noise_var, fitted, variance)
        least_shift *= self.release
        memory = WarmMemory(warm, least_shift, works_harder, expected_residual(self.model, noise_var, variance))
        return LinearOutcome((1 + ratio) * correction, var_to_denoiser, variance, noise_var, steps, memory, fitted)

    def _steadied(self, state: VampState, memory: WarmMemory, residual: float) -> float:
        """A learned prior overreacts to a v(B→A) that is off, so meet what the residual says half way."""
        system, noise_var, variance = self.model.system, state.noise_var, state.var_to_linear
        share = 1 / (1 + system.measurements * noise_var / (variance * system.trace))
        variance *= max(error_in(self.model, residual, noise_var) / variance, 0.25) ** (share / 2)
        if memory.warm is None or memory.least_shift <= noise_var / variance:
            return variance
        # While CG is held back progress is slow, and the overreaction can grow into a cycle of two.
        return (variance * error_in(self.model, memory.expected_residual, noise_var)) ** 0.5
