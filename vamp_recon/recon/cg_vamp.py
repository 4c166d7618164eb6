"""CG-VAMP: Algorithm 1 of Skuratovs and Davies (2020), with a way out for operators outside its theory."""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.recon import linear, symmetric
from vamp_recon.recon.auto_cg import tuned_step
from vamp_recon.recon.mixing import mixes
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise import first_noise_var, next_noise_var
from vamp_recon.recon.solver import Report, Turn, best_constant, denoise, error_in
from vamp_recon.recon.symmetric import SymmetricState
from vamp_recon.settings import Settings

_WARM_CG_STEPS, _HARD_CG_STEPS, _TUNED_CG_STEPS = 20, 80, 500
_HARD_CONDITION = 15_000  # past this the usual steps fall ever further behind, and VAMP stalls
_PATIENCE = 20
_AT_REST = 0.3  # the most that a step may be, as a share of the estimate's own error
_SURPRISE = 3  # healthy runs reach 2.9 times the expected residual, and failing ones pass 4


@dataclass(frozen=True)
class VampState:
    message: Array  # x(B→A)
    var_to_linear: float  # v(B→A)
    noise_var: float
    var_to_denoiser: float = inf  # the last v(A→B)
    alpha: float = 0.0
    estimate: Array | None = None
    warm: linear.Warm | None = None
    least_shift: float = inf
    works_harder: bool = False  # CG has met a hard system, and keeps its longer allowance
    expected_residual: float = inf  # what the last linear block took ‖y − A x(B→A)‖² to be
    least_residual: float = inf
    strikes: int = 0  # iterations in a row whose residual was far above the least
    least_variance: float = inf
    stale: int = 0  # iterations since v(A→B) was last clearly below its least


class CgVamp:
    def __init__(self, model: Model, settings: Settings) -> None:
        self._model, self._system = model, model.system
        self._drop, self._cg_steps = settings.cg_drop, settings.cg_max_iter

    def start(self) -> VampState | SymmetricState:
        if self._model.is_image and not self._system.operator.looks_random and self._drop is None:
            return symmetric.start(self._model, self._cg_steps)
        constant, unexplained = best_constant(self._model)
        noise_var = first_noise_var(self._model, unexplained)
        return VampState(constant, error_in(self._model, unexplained, noise_var), noise_var)

    def step(self, state: VampState | SymmetricState, turn: Turn) -> tuple[VampState | SymmetricState, Report]:
        if isinstance(state, VampState):
            residual = self._model.y - self._system.forward(state.message)
            if self._has_failed(state, energy(residual)) or self._is_stuck(state, turn.changes):
                state = symmetric.start(self._model, self._cg_steps)
            elif self._is_circling(state, turn.changes):
                state = self._handed_over(state)
            else:
                return self._plain_step(state, turn, residual)
        return symmetric.step(self._model, state, turn, self._cg_steps)

    def _plain_step(self, state: VampState, turn: Turn, residual: Array) -> tuple[VampState, Report]:
        size = energy(residual)
        strikes = state.strikes + 1 if size > _SURPRISE * state.least_residual else 0
        state = replace(state, least_residual=min(size, state.least_residual), strikes=strikes)

        # Block A
        block_a = self._warm_block if self._drop is None else self._tuned_block
        state, noisy, steps = block_a(state, residual, turn)
        expected = self._system.measurements * state.noise_var + state.var_to_linear * self._system.trace

        variance = state.var_to_denoiser
        fell = variance < 0.97 * state.least_variance
        state = replace(state, least_variance=variance, stale=0) if fell else replace(state, stale=state.stale + 1)

        # Block B
        estimate, alpha = denoise(self._model, turn, noisy, variance)
        message, var_to_linear = (estimate - alpha * noisy) / (1 - alpha), variance * alpha / (1 - alpha)

        state = replace(
            state,
            message=message,
            var_to_linear=var_to_linear,
            alpha=alpha,
            estimate=estimate,
            expected_residual=expected,
        )
        return state, Report("vamp", noisy, estimate, variance, var_to_linear, alpha * variance, state.noise_var, steps)

    def _warm_block(self, state: VampState, residual: Array, _: Turn) -> tuple[VampState, Array, int]:
        """Block A by warm-started CG, or exactly, with γ from the spectrum."""
        system, noise_var, is_image = self._system, state.noise_var, self._model.is_image
        variance = state.var_to_linear if is_image else self._steadied_variance(state, energy(residual))

        # A CG that cannot converge makes γ wrong. So assume as much noise as lets it, and less as it catches up.
        limits = linear.Limits(self._cg_steps or _WARM_CG_STEPS, 0.03 if is_image else 0.003)
        solvable = 0.0 if system.is_exact else system.spectrum.shift_for(limits.steps**2 / 2)
        least_shift = min(state.least_shift, solvable)
        shift = max(noise_var / variance, least_shift)
        ill_conditioned = solvable > 0 and system.measurements < system.unknowns
        may_work_harder = ill_conditioned and self._cg_steps is None and not is_image
        works_harder = state.works_harder or (may_work_harder and system.spectrum.condition(shift) > _HARD_CONDITION)
        if works_harder:
            limits = replace(limits, steps=_HARD_CG_STEPS)
        correction, warm, steps = linear.solve(system, residual, shift, state.warm, limits, ill_conditioned)

        ratio = system.spectrum.variance_ratio(shift)  # γ/v(B→A) − 1
        pretended = (shift * variance - noise_var) * system.spectrum.noise_gain(shift)
        after = replace(
            state,
            var_to_linear=variance,
            var_to_denoiser=max(ratio * variance - pretended, 0.01 * ratio * variance),
            warm=warm,
            works_harder=works_harder,
            least_shift=least_shift * (0.85 if steps == limits.steps else 0.3),
        )
        if shift > least_shift:
            after = replace(
                after, noise_var=next_noise_var(self._model, noise_var, state.message + correction, variance)
            )
        return after, state.message + (1 + ratio) * correction, steps

    def _steadied_variance(self, state: VampState, residual: float) -> float:
        """A learned prior overreacts to a v(B→A) that is off, so meet what the residual says half way."""
        system, noise_var, variance = self._system, state.noise_var, state.var_to_linear
        share = 1 / (1 + system.measurements * noise_var / (variance * system.trace))
        variance *= max(error_in(self._model, residual, noise_var) / variance, 0.25) ** (share / 2)
        if state.warm is None or state.least_shift <= noise_var / variance:
            return variance
        # While CG is held back progress is slow, and the overreaction can grow into a cycle of two.
        return (variance * error_in(self._model, state.expected_residual, noise_var)) ** 0.5

    def _tuned_block(self, state: VampState, residual: Array, turn: Turn) -> tuple[VampState, Array, int]:
        """Block A by the paper's auto-tuned CG."""
        assert self._drop is not None
        variance = max(error_in(self._model, energy(residual), state.noise_var), state.var_to_linear / 4)
        target, most_steps = self._drop * state.var_to_denoiser, self._cg_steps or _TUNED_CG_STEPS
        tuned = tuned_step(self._system, residual, state.noise_var, variance, target, most_steps, turn.rng)
        noise_var = state.noise_var
        if tuned.variance > target:  # only then has CG converged, so that what it leaves unfitted is noise
            fitted = state.message + variance * tuned.back_projection
            noise_var = next_noise_var(self._model, noise_var, fitted, state.var_to_linear)
        after = replace(state, var_to_linear=variance, var_to_denoiser=tuned.variance, noise_var=noise_var)
        return after, state.message + tuned.gamma * tuned.back_projection, tuned.steps

    def _has_failed(self, state: VampState, residual: float) -> bool:
        if self._model.is_image:
            return not (residual <= _SURPRISE * state.expected_residual and state.strikes < 2)
        # A healthy run on a 1-D signal takes larger steps early on, so only repeated growth counts.
        return state.strikes >= 3 or not residual <= 1e3 * state.least_residual

    def _is_stuck(self, state: VampState, changes: tuple[float, ...]) -> bool:
        """Whether a 1-D run has stalled anywhere but at a fixed point that VAMP's theory vouches for."""
        if self._model.is_image or self._drop is not None or state.stale % (_PATIENCE + 1) < _PATIENCE:
            return False
        at_rest = min(changes[-_PATIENCE:], default=inf) < _AT_REST * state.alpha * state.var_to_denoiser
        return not (at_rest and mixes(self._system))

    def _is_circling(self, state: VampState, changes: tuple[float, ...]) -> bool:
        """With BM3D, plain VAMP can circle short of its fixed point without ever failing."""
        if state.estimate is None or self._drop is not None or not self._model.is_image:
            return False
        return len(changes) > 2 and changes[-1] > 0.8**2 * changes[-2]

    def _handed_over(self, state: VampState) -> SymmetricState:
        assert state.estimate is not None
        dual = (state.estimate - state.message) * ((1 - state.alpha) / state.alpha)  # x(A→B) − x̂
        return SymmetricState(state.estimate, dual, state.var_to_denoiser, state.var_to_linear, state.noise_var)
