"""The auto-tuned CG of Skuratovs and Davies (2020), section 4, which needs nothing of the spectrum."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, inner, random_signs
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Step, StepContext, error_in
from vamp_recon.recon.solvers.vamp import LinearOutcome, VampState
from vamp_recon.recon.system import System


@dataclass(frozen=True)
class TunedStep:
    back_projection: Array  # Aᴴμ
    gamma: float
    variance: float  # v(A→B)
    steps: int


def _back_projections(system: System, z: Array, noise_var: float, variance: float) -> Iterator[Array]:
    """Aᴴμ after each CG step on (v_w + v AAᴴ) μ = z: Algorithm 2. It ends once nothing is left to solve."""
    gap, direction, total = z.copy(), z.copy(), system.constant(0)
    left = first = energy(gap)
    while left > 100 * np.finfo(z.dtype).eps ** 2 * first:
        back = system.adjoint(direction)
        length = left / (noise_var * energy(direction) + variance * energy(back))
        total = total + length * back
        yield total
        gap -= length * (noise_var * direction + variance * system.forward(back))
        before, left = left, energy(gap)
        direction = gap + left / before * direction


def tuned_step(
    system: System,
    z: Array,
    noise_var: float,
    variance: float,
    target: float,
    most_steps: int,
    rng: np.random.Generator,
    patience: int = 10,  # steps over which the variance must still be falling
    least_fall: float = 0.002,
) -> TunedStep:
    """Run CG on z and on a synthetic twin, until the twin shows a variance of at most `target`: rule (14).

    Near the fixed point no number of steps gives that, so CG also stops when the variance no longer falls.
    The twin has its own step lengths: on the real ones it blows up once CG has lost orthogonality.
    """
    error = system.confined(random_signs(rng, system.shape, system.dtype)) * variance**0.5  # q̇
    twin = gaussian(rng, z.shape, z.dtype) * noise_var**0.5 - system.forward(error)  # ż
    reals, twins = (_back_projections(system, each, noise_var, variance) for each in (z, twin))
    real, history = system.constant(0), []
    for synthetic in twins:
        real = next(reals, real)
        gamma = -system.unknowns * variance / inner(error, synthetic)  # (11), with its sign corrected
        history.append(max(gamma**2 * energy(synthetic) / system.unknowns - variance, 1e-9 * variance))  # (15)
        stalled = len(history) > patience and history[-1] > (1 - least_fall) * history[-1 - patience]
        if history[-1] <= target or stalled or len(history) >= most_steps:
            break
    return TunedStep(real, gamma, history[-1], len(history))


@dataclass(frozen=True)
class AutoTunedCg:
    """VAMP's block A, solved until v(A→B) has fallen by the factor `drop`."""

    model: Model
    drop: float
    most_steps: int = 500

    @property
    def step(self) -> Step:
        return Step("vamp", is_calibrated=True, uses_spectrum=self.model.noise.given is None, oscillates=True)

    def __call__(self, state: VampState, residual: Array, context: StepContext) -> LinearOutcome:
        model, noise_var, target = self.model, state.noise_var, self.drop * state.var_to_denoiser
        variance = max(error_in(model, energy(residual), noise_var), state.var_to_linear / 4)
        tuned = tuned_step(model.system, residual, noise_var, variance, target, self.most_steps, context.rng)
        if tuned.variance > target:  # only then has CG converged, so that what it leaves unfitted is noise
            fitted = state.message + variance * tuned.back_projection
            noise_var = model.next_noise_var(noise_var, fitted, state.var_to_linear)
        return LinearOutcome(tuned.gamma * tuned.back_projection, tuned.variance, variance, noise_var, tuned.steps)
