"""Gaussian priors, on the values (`ridge`) or on their differences (`smooth`): Tikhonov's estimate.

Its weight, and the noise level if that is unknown, maximise the evidence p(y). It cannot diverge.
"""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, inner, power, random_signs
from vamp_recon.denoisers.gaussian import cosines, roughness
from vamp_recon.recon.linalg.cg import Limits, Warm, conjugate_gradients
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import Report, Solver, Step, StepContext, best_constant, error_in
from vamp_recon.recon.system import System

_SNRS = np.geomspace(1e-3, 1e15, 240)
_EXACT = Step("linear", is_calibrated=True, uses_spectrum=False, is_final=True, denoises=False)
_ITERATED = Step("linear", is_calibrated=True, uses_spectrum=True, shows_noise=False, denoises=False)
_ERROR_SAMPLES = 2
_WILD = 10  # times the posterior variance: higher differences extrapolate into what is not measured


def log_evidence(model: Model, is_smooth: bool) -> float:
    """log p(y), for a problem that is small enough to write out."""
    return BySvd(model, is_smooth).posterior()[0].evidence


def _constrained(model: Model, x: Array) -> Array:
    return np.maximum(x, 0) if model.nonnegative else x


@dataclass(frozen=True)
class _Whitened:
    """A L = left · diag(values) · Vᴴ, where x = L z for white z; `modes` is L V, one to a row."""

    left: Array
    values: Array
    modes: Array
    unseen: Array  # each unknown's variance, under the prior, in the directions that A does not see


def _whitened(system: System, order: int | None) -> _Whitened:
    """For a prior on differences of this order, or with None on values that are as large as their columns are small."""
    if (_Whitened, order) not in system.kept:
        rows, space = system.dense.matrix.reshape(-1, *system.shape), system.space
        if order:
            scales, rows = roughness(space) ** (-order / 2), cosines(rows, space)
        else:
            norms = np.linalg.norm(rows, axis=0)
            scales = np.ones(space.shape) if order == 0 else 1 / np.where(norms > 0, norms, inf)
        left, values, right = np.linalg.svd((rows * scales).reshape(len(rows), -1), full_matrices=False)
        modes = right.conj().reshape(-1, *space.shape) * scales
        unseen = (
            scales**2
            * np.maximum(1 - np.sum(abs(right) ** 2, axis=0), 0).reshape(space.shape)
            * (len(right) < space.size)
        )
        modes, unseen = (cosines(modes, space, True), np.full(space.shape, unseen.mean())) if order else (modes, unseen)
        system.kept[_Whitened, order] = _Whitened(left, values, modes, unseen)
    kept: _Whitened = system.kept[_Whitened, order]
    return kept


@dataclass(frozen=True)
class BySvd(Solver):
    """Exact, for a problem that is small enough to write out. `smooth` also learns which differences to take."""

    is_smooth: bool
    usual_snr: float = 1e4  # settles the noise level where the evidence is flat
    snr_spread: float = 7  # of its logarithm

    def start(self, linear: Array | None = None) -> None:
        return None

    def step(self, state: None, context: StepContext) -> tuple[None, Report]:
        return None, self.posterior()[0]

    def variance_map(self, state: None, rng: np.random.Generator) -> Array:
        return self.posterior()[1]

    def posterior(self) -> tuple[Report, Array]:
        """The estimate under the likeliest form of the prior, and each value's variance."""
        fits: list[tuple[Report, Array]] = []
        for order in (1, 2, 3) if self.is_smooth else (0, None):
            fit = self._fit(order)
            if self.is_smooth and fits and fit[0].error_var > _WILD * fits[-1][0].error_var:
                break
            fits.append(fit)
            if len(fits) > 1 and fits[-1][0].evidence < fits[-2][0].evidence:
                break
        return max(fits, key=lambda fit: fit[0].evidence)

    def _fit(self, order: int | None) -> tuple[Report, Array]:
        """Averaged over all weights, each by its evidence."""
        model, system, basis = self.model, self.model.system, _whitened(self.model.system, order)
        constant = system.constant(0) if order is None else best_constant(model)[0]
        y, count, squares = (model.y - system.forward(constant)).ravel(), system.measurements, basis.values**2
        along = (y.conj() @ basis.left).conj()
        shifts = squares.sum() / count / _SNRS
        unfitted = shifts[:, None] / (squares + shifts[:, None])
        misfits = unfitted @ abs(along) ** 2 + energy(y - basis.left @ along)
        noise_vars = np.maximum(
            misfits / count if model.noise.given is None else model.noise.given + 0 * _SNRS, model.noise.least
        )
        logs = (np.log(unfitted).sum(1) - misfits / noise_vars - count * np.log(noise_vars)) / (
            1 + (y.dtype.kind != "c")
        )
        logs -= (np.log(_SNRS / self.usual_snr) / self.snr_spread) ** 2 / 2
        evidence = float(np.logaddexp.reduce(logs))
        odds, gains, variances = (
            np.exp(logs - evidence),
            basis.values / (squares + shifts[:, None]),
            noise_vars / shifts,
        )

        estimate = constant + np.tensordot(along * (odds @ gains), basis.modes, 1)
        estimate = _constrained(model, system.confined(estimate.astype(system.dtype)))
        spreads = (odds * variances) @ unfitted + odds @ (gains - odds @ gains) ** 2 * abs(along) ** 2
        variance = float(odds @ variances)
        errors = np.tensordot(spreads, abs(basis.modes) ** 2, 1) + variance * basis.unseen
        # Where the noise level is in doubt, the mean square is ruled by unlikely levels. Take the mean size.
        totals = variances * (
            unfitted @ np.sum(abs(basis.modes.reshape(len(squares), -1)) ** 2, axis=1) + basis.unseen.sum()
        )
        errors *= (odds @ np.sqrt(totals)) ** 2 / (odds @ totals)
        freedom, noise_var = (float(odds @ unfitted.sum(1)) + count - len(squares)) / count, float(odds @ noise_vars)
        report = Report(_EXACT, estimate, estimate, variance, variance, float(errors.mean()), noise_var)
        return replace(report, residual_dof=freedom, evidence=evidence), errors


@dataclass(frozen=True)
class GaussianState:
    variance: float  # of the prior
    noise_var: float
    change: Array | None = None  # the last solution, less the best constant
    warm: Warm | None = None
    probe: Warm | None = None


def _roughening(x: Array, system: System) -> Array:
    """DᴴD x, for D the differences between neighbours."""
    result, space = np.zeros_like(x), system.space
    for axis, closeness in zip(space.grid_axes, space.closeness, strict=True):
        steps, view = np.diff(np.moveaxis(x, axis, 0), axis=0) * closeness**2, np.moveaxis(result, axis, 0)
        view[:-1] -= steps
        view[1:] += steps
    return system.confined(result)


@dataclass(frozen=True)
class ByCg(Solver):
    """For a problem of any size: each iteration solves for one weight, and takes MacKay's step to the next."""

    is_smooth: bool
    cg_steps: int | None
    first_weight: float = 0.1  # of the differences, beside AᴴA's diagonal; with less, few steps would not smooth at all

    @property
    def limits(self) -> Limits:
        """Where measurements are too few, the last of CG's steps are those that fill the gaps."""
        system = self.model.system
        steps = self.cg_steps or (10 if system.traits.shift_invariant else 50)
        return Limits(steps, 0.03 if system.measurements > system.unknowns else 0.001)

    def start(self, linear: Array | None = None) -> GaussianState:
        model, system = self.model, self.model.system
        unexplained = best_constant(model)[1]
        noise_var = model.first_noise_var(unexplained)
        variance = error_in(model, unexplained, noise_var)
        if self.is_smooth:
            variance = min(variance, noise_var * system.unknowns / (self.first_weight * system.trace))
        return GaussianState(variance, noise_var)

    def solve(self, state: GaussianState, y: Array, warm: Warm | None) -> tuple[Array, Warm | None, int]:
        """argmin ‖y − A x‖² + (v_w/v) xᴴP x, a warm start for another weight, and the CG steps taken."""
        system, shift = self.model.system, state.noise_var / state.variance
        if not self.is_smooth:
            return linear_block.solve(system, y, shift, warm, self.limits)

        def gram(x: Array) -> Array:
            return system.normal(x) + shift * _roughening(x, system)

        start = warm and replace(warm, image=warm.image + shift * _roughening(warm.solution, system))
        found, steps = conjugate_gradients(gram, 0, system.adjoint(y), start, self.limits, system.precondition)
        return found.solution, replace(found, image=found.image - shift * _roughening(found.solution, system)), steps

    def step(self, state: GaussianState, context: StepContext | None) -> tuple[GaussianState, Report]:
        model, system = self.model, self.model.system
        constant = best_constant(model)[0]
        if state.change is not None:
            fitted, probe = self.fitted(state)
            size = (
                energy(state.change) if not self.is_smooth else inner(state.change, _roughening(state.change, system))
            )
            unfitted = max(system.measurements - fitted, 1) / system.measurements
            noise_var = model.noise.next(system, model.y, state.noise_var, constant + state.change, unfitted)
            state = replace(state, variance=max(size / max(fitted, 1), 1e-30), noise_var=noise_var, probe=probe)
        change, warm, steps = self.solve(state, model.y - system.forward(constant), state.warm)
        estimate, variance = _constrained(model, constant + change), state.variance
        report = Report(_ITERATED, estimate, estimate, variance, variance, 0.1 * variance, state.noise_var, steps)
        return replace(state, change=change, warm=warm), report

    def fitted(self, state: GaussianState) -> tuple[float, Warm | None]:
        """The degrees of freedom that the solution takes from y; and the probe's solution, to start from again."""
        system = self.model.system
        if not self.is_smooth:
            return system.spectrum.seen(state.noise_var / state.variance), None
        signs = random_signs(np.random.default_rng(0), system.rows.shape, system.dtype) * system.rows
        response, probe, _ = self.solve(state, signs, state.probe)
        return inner(signs, system.forward(response)), probe

    def for_new_operator(self, state: GaussianState) -> GaussianState:
        warm = state.warm and Warm(state.warm.solution, self.model.system.normal(state.warm.solution))
        return replace(state, warm=warm, probe=None)

    def residual_dof(self, state: GaussianState, report: Report) -> float:
        return max(1 - self.fitted(state)[0] / self.model.system.measurements, 1e-9)

    def posterior_variance(self, report: Report) -> float:
        return 0.0

    def sampled_error(self, state: GaussianState, rng: np.random.Generator) -> float:
        return power(self._error_sample(state, rng))

    def variance_map(self, state: GaussianState, rng: np.random.Generator) -> Array:
        return np.asarray(sum(abs(self._error_sample(state, rng)) ** 2 for _ in range(_ERROR_SAMPLES)), float)

    def _error_sample(self, state: GaussianState, rng: np.random.Generator) -> Array:
        """The error on a signal that is drawn from the prior."""
        system = self.model.system
        signal = gaussian(rng, system.shape, system.dtype) * state.variance**0.5
        if self.is_smooth:
            signal = cosines(signal / np.sqrt(roughness(system.space)), system.space, True).astype(system.dtype)
        noise = gaussian(rng, system.rows.shape, system.dtype) * system.rows * state.noise_var**0.5
        return self.solve(state, system.forward(system.confined(signal)) + noise, None)[0] - signal
