"""The exact posterior under `peaks`, for a 1-D problem that is small enough to write out.

x is a constant, plus a slowly varying scale times a first-order autoregression. The scales maximise the evidence, by
MacKay's step, as in sparse Bayesian learning, but pooled among neighbours.
"""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext, best_constant

_STEP = Step("linear", is_calibrated=True, uses_spectrum=False, is_final=True, denoises=False)


@dataclass(frozen=True)
class LocalScales(Solver):
    """Its state is each value's posterior variance."""

    correlation: float = 0.8  # of neighbours
    width: float = 2.0  # samples, over which a scale is pooled
    rounds: int = 10  # more go on to fit the noise

    def start(self, linear: Array | None = None) -> None:
        return None

    def variance_map(self, state: Array, rng: np.random.Generator) -> Array:
        return state

    def step(self, state: None, context: StepContext) -> tuple[Array, Report]:
        from scipy.linalg import toeplitz
        from scipy.ndimage import gaussian_filter1d

        model, system = self.model, self.model.system
        matrix, y, count = system.dense.matrix, model.y.ravel(), system.measurements
        if len(matrix) > system.space.size:
            left, matrix = np.linalg.qr(matrix)
            y = left.conj().T @ y
        beyond, unexplained = max(energy(model.y) - energy(y), 0), best_constant(model)[1]
        correlations, flat = toeplitz(self.correlation ** np.arange(system.space.size)), matrix.sum(axis=1)
        baseline = energy(y) / max(energy(flat), system.trace)  # the constant's variance
        variances, noise_var = (
            np.full(system.space.size, unexplained / system.trace),
            model.first_noise_var(unexplained),
        )
        for remaining in reversed(range(self.rounds)):
            scaled = matrix * (scales := np.sqrt(variances))
            spread = scaled @ correlations
            covariance = spread @ scaled.conj().T + baseline * np.outer(flat, flat.conj())
            precision = np.linalg.inv(covariance + noise_var * np.eye(len(y)))
            dual, pulled = precision @ y, precision @ spread
            peaks, dof = scales * (dual.conj() @ spread).conj(), noise_var * precision.trace().real + count - len(y)
            if not remaining:
                break
            shown, expected = (peaks * (dual.conj() @ matrix)).real, np.sum(pulled.conj() * scaled, axis=0).real
            shown, expected = (gaussian_filter1d(each.clip(0), self.width) for each in (shown * variances, expected))
            variances = shown / np.maximum(expected, 1e-30)
            variances = np.maximum(variances, 1e-9 * variances.max())
            if model.noise.given is None:
                noise_var = max(
                    (energy(noise_var * dual) + beyond) / dof, model.noise.least, 1e-10 * unexplained / count
                )
        fitted = (peaks + baseline * np.vdot(flat, dual)).astype(system.dtype)
        errors = variances * np.maximum(1 - np.sum(spread.conj() * pulled, axis=0).real, 0)
        estimate, error_var = np.maximum(fitted, 0) if model.nonnegative else fitted, float(errors.mean())
        report = Report(
            _STEP, estimate, estimate, error_var, error_var, error_var, noise_var, 0, None, dof / count, fitted
        )
        return errors, report
