"""What the driver asks of a solver, and the denoising half of an iteration, which all solvers share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from vamp_recon.arrays import Array, energy, inner
from vamp_recon.denoisers.base import Denoiser, Level, with_divergence
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_level import residual_dof


@dataclass(frozen=True)
class StepContext:
    """What one iteration is given."""

    denoiser: Denoiser
    rng: np.random.Generator
    changes: tuple[float, ...]  # ‖x̂ − the x̂ before‖²/N, for each of the iterations that it has run
    scores: tuple[float, ...] = ()  # the error on held-out measurements after each, in validation


@dataclass(frozen=True)
class Step:
    """A kind of iteration, and what the driver may assume of it."""

    name: str
    is_calibrated: bool  # its variances are true errors, and not just working levels
    uses_spectrum: bool
    oscillates: bool = False  # it keeps moving at its fixed point, so only its variance shows the plateau
    has_more: bool = False  # more are to come, however little this one has changed
    is_final: bool = False  # one is all that it takes
    shows_noise: bool = True  # its residual is what the noise leaves
    denoises: bool = True  # an exact posterior or a direct formula has no denoiser, and no input to one
    fits_y: bool = True  # to within the noise, as FBP, AMP and a run that is stopped early need not


@dataclass(frozen=True)
class Report:
    """What one iteration did."""

    step: Step
    noisy: Array  # the denoiser's input
    estimate: Array
    var_to_denoiser: float
    var_to_linear: float
    error_var: float  # α v(A→B), which is the estimate's mean squared error if the denoiser is optimal
    noise_var: float
    cg_iterations: int = 0
    residual: float | None = None  # ‖y − A x̂‖², if the step came by it anyway
    residual_dof: float | None = None  # the share of y's degrees of freedom left unfitted, if the step came by it
    fitted: Array | None = None  # the linear block's solution, which fits y even before the fixed point
    evidence: float = 0.0  # log p(y), under a Gaussian prior that is solved exactly
    assumed_variance: float = 0.0  # the v(B→A) that plain VAMP's linear block was solved for
    is_annealing: bool = False  # its noise level is still coming down from a high start


@dataclass(frozen=True)
class Handover:
    """What changes when one run carries on from where another ended."""

    noise_var: float
    variance: float = 0.0  # the least at which the denoiser is to start
    weakening: float = 1.0  # the share of the last variance that the denoiser is now to assume
    is_alike: bool = False  # the denoiser and the levels are the same, but for constraints
    has_more_rows: bool = False


@dataclass(frozen=True)
class Solver(ABC):
    """A state is a frozen dataclass of plain arrays and numbers, so a checkpoint is a state written down."""

    model: Model

    advice: ClassVar[str] = "Check that the operator, the constraints and the denoiser suit y"  # if it diverges
    climbs_by_slope: ClassVar[bool] = False  # the quarter-slope rule, in place of waiting for each stage to settle

    @abstractmethod
    def start(self, linear: Array | None = None) -> Any:
        """The first state. `linear` is a Gaussian prior's estimate, if one is at hand."""

    @abstractmethod
    def step(self, state: Any, context: StepContext) -> tuple[Any, Report]: ...

    def resumed(self, state: Any, handover: Handover) -> Any:
        """The first state, from the last of a run under a prior that this one `continues`."""
        return self.start()

    def for_new_operator(self, state: Any) -> Any:
        """The state, without what it remembers of an operator that has changed."""
        return state

    def moved_to(self, state: Any, estimate: Array) -> Any:
        """The state, for an estimate that a change in the model has moved."""
        return state

    def residual_dof(self, state: Any, report: Report) -> float:
        """The share of y's degrees of freedom that the estimate leaves unfitted."""
        return report.residual_dof or residual_dof(self.model.system, report.noise_var, report.var_to_linear)

    def posterior_variance(self, report: Report) -> float:
        """For comparing priors; 0 if it has none in the units of the signal."""
        return report.error_var if self.model.column_scales is None else 0.0

    def sampled_error(self, state: Any, rng: np.random.Generator) -> float | None:
        """The mean squared error, if the solver can draw it from its posterior."""
        return None

    def variance_map(self, state: Any, rng: np.random.Generator) -> Array | None:
        """Each value's posterior variance, up to a common factor, if the solver knows it."""
        return None


class Diverged(ArithmeticError):
    """The iteration has failed. The message says how that shows."""


def best_constant(model: Model) -> tuple[Array, float]:
    """The constant signal that fits y best, and the energy of what it leaves."""
    system, response = model.system, model.system.flat_response
    level = 0.0
    if energy(response) > 1e-6 * system.trace:  # else the operator is blind to it
        overlap = np.vdot(response, model.y).item()
        level = (overlap.real if system.operator.is_real_linear else overlap) / inner(response, response)
    if model.nonnegative:
        level = max(level, 0.0)
    return system.constant(level), energy(model.y - level * response)


def expected_residual(model: Model, noise_var: float, variance: float) -> float:
    """Its energy, for a signal whose error has this variance."""
    return model.system.measurements * noise_var + variance * model.system.trace


def error_in(model: Model, residual: float, noise_var: float) -> float:
    """The variance of a signal's error, from the energy of its residual."""
    noise = model.system.measurements * noise_var
    return max(residual - noise, 0.01 * noise) / model.system.trace


def denoise(
    model: Model,
    context: StepContext,
    noisy: Array,
    variance: float,
    alpha: float | None = None,
    last: Array | None = None,
) -> tuple[Array, float]:
    """The estimate under the problem's constraints, and its divergence α, which is probed unless given.

    A solver that gives its `last` estimate has its estimates averaged, so the denoiser's grid may move between them.
    """
    system, strength = model.system, model.strength
    if not (np.isfinite(energy(noisy)) and 0 < variance < np.inf):
        raise Diverged("the values are no longer finite")
    power = max(energy(model.y) - system.measurements * (model.noise.given or 0), 0) / system.trace
    level = Level(variance * strength**2, power or None, model.signal_unit, model.nonnegative)
    estimator = context.denoiser.tune(noisy, level if last is None else replace(level, turn=len(context.changes)))

    def constrained(values: Array) -> Array:
        estimate = system.confined(estimator(values))
        return np.maximum(estimate, 0) if model.nonnegative else estimate

    if alpha is None:
        estimate, alpha = with_divergence(constrained, noisy, variance, context.rng, last)
        alpha *= noisy.size / system.unknowns
    else:
        estimate = constrained(noisy)
    if not np.isfinite(alpha + energy(estimate)):
        raise Diverged(f"denoiser {context.denoiser.name} returned values that are not finite")
    return estimate, float(np.clip(alpha, 0.1 / (system.unknowns + 1), 0.995))
