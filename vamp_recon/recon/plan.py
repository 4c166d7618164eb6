"""The solver and the rules that suit a model and a prior."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import inf

from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.recon import stopping
from vamp_recon.recon.averaging import Averaging
from vamp_recon.recon.model import Model
from vamp_recon.recon.prior import Prior
from vamp_recon.recon.solvers.amp import Amp, WatchedAmp
from vamp_recon.recon.solvers.base import Report, Solver
from vamp_recon.settings import Settings

LastStep = Callable[[Model, Array, Report], Report | None]  # of the estimate and the last report; None if it is not due


@dataclass(frozen=True)
class Plan:
    model: Model
    prior: Prior
    solver_for: Callable[[Model], Solver]  # the model may change from one iteration to the next
    ladder: tuple[Denoiser, ...]
    stopping: stopping.Stopping
    averaging: Averaging | None
    pause_after: float = inf  # iterations, for a trial that need not be run to its end
    reconciles: bool = False  # see `reconciled`
    last_step: LastStep | None = None

    @cached_property
    def solver(self) -> Solver:
        return self.solver_for(self.model)


def make_plan(model: Model, prior: Prior, settings: Settings) -> Plan:
    is_image = model.is_image and not prior.is_separable
    rules = stopping.FOR_IMAGES if is_image else stopping.FOR_CURVES
    return Plan(
        model,
        prior,
        _amp if settings.algorithm == "multid-amp" else partial(prior.solver, settings=settings),
        prior.denoisers(model.system.space),
        replace(rules, validation=replace(rules.validation, window=prior.patience)),
        Averaging(stopping.FOR_IMAGES.tolerance) if is_image else None,
    )


def _amp(model: Model) -> Solver:
    return WatchedAmp(model, Amp(model))
