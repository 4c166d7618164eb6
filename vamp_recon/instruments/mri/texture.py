"""A last linear step, which gives back the faint detail and the texture that the denoiser took for noise."""

from dataclasses import replace

from vamp_recon.arrays import Array, energy, power
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import Report, Step
from vamp_recon.recon.solvers.cooling import SYMMETRIC

STEP = Step("texture", is_calibrated=False, uses_spectrum=True, is_final=True)
_TRUST = 3  # the estimate is taken to be this many times as uncertain as the denoiser's input
_MOST_ADDED = 0.002  # of the image's power. Noise comes back too, so in a noisier scan the step fades


def with_texture(model: Model, estimate: Array, last: Report) -> Report | None:
    if last.step != SYMMETRIC:
        return None
    system, shift = model.system, last.noise_var * model.strength**2 / (_TRUST * last.var_to_denoiser)
    change, _, steps = linear_block.solve(system, model.y - system.forward(estimate), shift, None, Limits(10, 0.1))
    change *= min(_MOST_ADDED * energy(estimate) / (energy(change) or 1), 1)
    estimate = estimate + change
    estimate = estimate.clip(0) if model.nonnegative else estimate
    error_var = last.error_var + power(change) * system.space.size / system.unknowns / 2  # about half of it is signal
    return replace(last, step=STEP, estimate=estimate, error_var=error_var, cg_iterations=steps, residual=None)
