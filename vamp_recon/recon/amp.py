"""D-AMP: equation (1) of Perelli and Davies, for any scaling of A."""

from dataclasses import dataclass
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.errors import InputError
from vamp_recon.recon.model import Model
from vamp_recon.recon.solver import Diverged, Report, Turn, best_constant, denoise

ADVICE = "AMP needs an operator that acts like a matrix of independent zero-mean entries; use --algorithm cg-vamp"
# Of the variance. On orthogonal rows it dips and recovers in slow cycles, which are no failure.
_MOST_OVER_FIRST, _MOST_OVER_LEAST = 2, 100


@dataclass(frozen=True)
class AmpState:
    estimate: Array  # x
    residual: Array  # z, with its Onsager term
    most_variance: float = inf


class Amp:
    def __init__(self, model: Model) -> None:
        if not model.system.operator.looks_random:
            raise InputError(f"--algorithm multid-amp does not suit this /operator. {ADVICE}")
        self._model, self._system = model, model.system

    def start(self) -> AmpState:
        constant, _ = best_constant(self._model)
        return AmpState(constant, self._model.y - self._system.forward(constant))

    def step(self, state: AmpState, turn: Turn) -> tuple[AmpState, Report]:
        model, system = self._model, self._system
        column_energy = system.trace / system.unknowns  # the paper takes it to be 1
        measured = max(energy(state.residual) / system.measurements, model.least_noise_var)
        variance = measured / column_energy  # σ²
        if variance > state.most_variance:
            raise Diverged("the variance is growing")
        most = min(
            state.most_variance, variance * (_MOST_OVER_FIRST if state.most_variance == inf else _MOST_OVER_LEAST)
        )
        noisy = state.estimate + system.adjoint(state.residual) / column_energy
        estimate, alpha = denoise(model, turn, noisy, variance)
        misfit = model.y - system.forward(estimate)
        onsager = system.unknowns / system.measurements * alpha
        after = AmpState(estimate, misfit + onsager * state.residual, most)

        # AMP has no use for the noise variance. By state evolution it is what the estimate's error leaves of σ².
        noise_var = measured * max(1 - onsager, 0.01) if model.noise_var is None else model.noise_var
        error_var = alpha * variance
        report = Report("amp", noisy, estimate, variance, error_var, error_var, noise_var, residual=energy(misfit))
        return after, report
