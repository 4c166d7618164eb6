"""D-AMP: equation (1) of Perelli and Davies, for any scaling of A."""

from dataclasses import dataclass
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.errors import InputError
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import Diverged, Report, Solver, Step, StepContext, best_constant, denoise

ADVICE = "AMP needs an operator that acts like a matrix of independent zero-mean entries; use --algorithm cg-vamp"
AMP = Step("amp", is_calibrated=True, uses_spectrum=False, oscillates=True, fits_y=False)


@dataclass(frozen=True)
class AmpState:
    estimate: Array  # x
    residual: Array  # z, with its Onsager term


class Amp:
    def __init__(self, model: Model) -> None:
        if not model.system.traits.looks_random:
            raise InputError(f"--algorithm multid-amp does not suit this /operator. {ADVICE}")
        self._model, self._system = model, model.system

    def start(self) -> AmpState:
        constant, _ = best_constant(self._model)
        return AmpState(constant, self._model.y - self._system.forward(constant))

    def step(self, state: AmpState, context: StepContext) -> tuple[AmpState, Report]:
        model, system = self._model, self._system
        column_energy = system.trace / system.unknowns  # the paper takes it to be 1
        measured = max(energy(state.residual) / system.measurements, model.noise.least)
        variance = measured / column_energy  # σ²
        noisy = state.estimate + system.adjoint(state.residual) / column_energy
        estimate, alpha = denoise(model, context, noisy, variance)
        misfit = model.y - system.forward(estimate)
        onsager = system.unknowns / system.measurements * alpha
        after = AmpState(estimate, misfit + onsager * state.residual)

        # AMP has no use for the noise variance. By state evolution it is what the estimate's error leaves of σ².
        noise_var = measured * max(1 - onsager, 0.01) if model.noise.given is None else model.noise.given
        error_var = alpha * variance
        report = Report(AMP, noisy, estimate, variance, error_var, error_var, noise_var, residual=energy(misfit))
        return after, report


@dataclass(frozen=True)
class WatchedState:
    inner: AmpState
    most_variance: float = inf


@dataclass(frozen=True)
class WatchedAmp(Solver):
    """Fails aloud once σ² grows. On orthogonal rows it dips and recovers in slow cycles, which are no failure."""

    amp: Amp
    most_over_first: float = 2
    most_over_least: float = 100

    advice = ADVICE
    climbs_by_slope = True

    def start(self, linear: Array | None = None) -> WatchedState:
        return WatchedState(self.amp.start())

    def step(self, state: WatchedState, context: StepContext) -> tuple[WatchedState, Report]:
        inner, report = self.amp.step(state.inner, context)
        if report.var_to_denoiser > state.most_variance:
            raise Diverged("the variance is growing")
        allowance = self.most_over_first if state.most_variance == inf else self.most_over_least
        return WatchedState(inner, min(state.most_variance, allowance * report.var_to_denoiser)), report
