"""VAMP: Algorithm 1 of Skuratovs and Davies (2020). Block A is solved in `warm_cg` or in `auto_cg`."""

from dataclasses import dataclass
from math import inf
from typing import Any, Protocol

from vamp_recon.arrays import Array
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Report, Step, StepContext, best_constant, denoise, error_in


@dataclass(frozen=True)
class VampState:
    message: Array  # x(B→A)
    var_to_linear: float  # v(B→A)
    noise_var: float
    var_to_denoiser: float = inf  # the last v(A→B)
    alpha: float = 0.0
    estimate: Array | None = None
    memory: Any = None  # what block A keeps from one iteration to the next


@dataclass(frozen=True)
class LinearOutcome:
    correction: Array  # γ Aᴴμ, for μ = (v_w + v(B→A) AAᴴ)⁻¹ (y − A x(B→A))
    var_to_denoiser: float  # γ − v(B→A)
    var_to_linear: float  # the v(B→A) that it was solved for
    noise_var: float
    cg_steps: int
    memory: Any = None
    fitted: Array | None = None  # the block's own estimate of x


class BlockA(Protocol):
    @property
    def step(self) -> Step: ...
    def __call__(self, state: VampState, residual: Array, context: StepContext) -> LinearOutcome: ...


def start(model: Model) -> VampState:
    constant, unexplained = best_constant(model)
    noise_var = model.first_noise_var(unexplained)
    return VampState(constant, error_in(model, unexplained, noise_var), noise_var)


def step(
    model: Model, block_a: BlockA, state: VampState, residual: Array, context: StepContext
) -> tuple[VampState, Report]:
    """One iteration, given the residual y − A x(B→A)."""
    # Block A
    linear = block_a(state, residual, context)
    noisy, variance = state.message + linear.correction, linear.var_to_denoiser

    # Block B
    estimate, alpha = denoise(model, context, noisy, variance)
    message = (estimate - alpha * noisy) / (1 - alpha)
    var_to_linear = variance * alpha / (1 - alpha)

    after = VampState(message, var_to_linear, linear.noise_var, variance, alpha, estimate, linear.memory)
    return after, Report(
        block_a.step,
        noisy,
        estimate,
        variance,
        var_to_linear,
        alpha * variance,
        linear.noise_var,
        linear.cg_steps,
        fitted=linear.fitted,
        assumed_variance=linear.var_to_linear,
    )
