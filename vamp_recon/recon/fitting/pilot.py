"""A run that goes on while the model changes under it, and is scored on measurements that nothing was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, power
from vamp_recon.operators.wrappers import on_numbers_like
from vamp_recon.recon.fitting.nuisance import Fit, Nuisance, Values, with_fixed_weights, with_values
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.plan import Plan, make_plan
from vamp_recon.recon.prior import Prior
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.selection.rule import Outcome
from vamp_recon.recon.selection.scoring import held_out_losses
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import Report, StepContext
from vamp_recon.settings import Settings

_ITERATIONS = 2  # between two steps of the parameters
_RUN = 4  # neighbouring measurements, whose errors go together
_ABSORBING = Limits(6, 0.01)


@dataclass(frozen=True)
class Stage:
    values: Values
    scan: Scan  # with them applied
    plan: Plan  # with its model
    state: Any
    report: Report
    signal: Array  # in the scan's units
    residual: Array
    changes: tuple[float, ...] = ()  # see `StepContext`

    @property
    def weights(self) -> Array:
        return self.scan.likelihood.weights.astype(self.scan.y.real.dtype, copy=False)

    @property
    def is_usable(self) -> Array | bool:
        return True if self.scan.usable is None else self.scan.usable


class Pilot:
    """x never sees the held-out measurements. A view's own parameters need some, so they get half; the rest score."""

    def __init__(self, scan: Scan, nuisances: Sequence[Nuisance], plan: Plan, settings: Settings) -> None:
        assert plan.model.held_out is not None
        self._scan, self._nuisances, self._plan = scan, nuisances, plan
        self._settings, self._counter = settings, plan.model.system.counter
        self._held = plan.model.held_out.held
        self._half = self._held & (np.arange(scan.y.shape[-1]) // _RUN % 2 == 0)
        self._open = ~plan.model.holdout.held if plan.model.holdout else np.ones(scan.y.shape, bool)

    def start(self, values: Values, state: Any, report: Report) -> Stage:
        """From the end of a run of the plan, whose model has these values."""
        scan = with_values(with_fixed_weights(self._scan), self._nuisances, values)
        return self._stage(values, scan, self._plan, state, report)

    def _stage(self, values: Values, scan: Scan, plan: Plan, state: Any, report: Report) -> Stage:
        signal = report.estimate * (plan.model.signal_unit / scan.unit)
        return Stage(values, scan, plan, state, report, signal, scan.y - self._forward(scan, signal))

    def _forward(self, scan: Scan, signal: Array) -> Array:
        self._counter.calls += 1
        return on_numbers_like(scan.operator, scan.y).forward(signal.astype(scan.y.dtype, copy=False))

    def under(self, stage: Stage, prior: Prior) -> Stage:
        return replace(stage, plan=make_plan(stage.plan.model, prior, Settings()))

    def outcome(self, stage: Stage, nuisance: Nuisance | None = None) -> Outcome:
        misses = stage.residual * stage.weights * (self._tested(nuisance) & stage.is_usable)
        misses = nuisance.telling(stage.scan, misses) if nuisance else misses
        return Outcome(held_out_losses(misses[misses != 0] if misses.any() else np.zeros(1)))

    def _tested(self, nuisance: Nuisance | None) -> Array:
        return self._half if nuisance is None or nuisance.is_by_view else self._held

    def without(self, stage: Stage, like: Stage) -> Outcome:
        """Of all the measurements that the other stage uses. An outlier spoils the fit to its neighbours most."""
        used = np.broadcast_to(self._open & like.is_usable, stage.residual.shape)
        return Outcome(np.array([power((stage.residual * stage.weights)[used])]))

    def improved(self, stage: Stage, nuisance: Nuisance, uses_all: bool = False) -> Stage | None:
        """After one step of this nuisance, and none of the solver."""
        weights = stage.weights**2 * (self._open & stage.is_usable & (uses_all | ~self._tested(nuisance)))
        fit = Fit(
            stage.scan,
            stage.signal,
            stage.residual,
            weights,
            lambda signal: self._forward(stage.scan, signal),
            lambda change: self._absorbed(stage, change),
            stage.scan.prior is not None,
        )
        if (found := nuisance.improved(fit, stage.values.get(nuisance.field))) is None:
            return None
        values, signal = stage.values | {nuisance.field: found[0]}, found[1]
        scan = with_values(self._scan, self._nuisances, values)
        is_same = signal is stage.signal and not nuisance.changes_operator
        residual = scan.y - (fit.predicted if is_same else self._forward(scan, signal))
        return replace(stage, values=values, scan=scan, signal=signal, residual=residual)

    def _absorbed(self, stage: Stage, change: Array) -> Array:
        system = stage.plan.model.system
        shift = stage.report.noise_var / stage.report.var_to_denoiser
        target = (change * stage.weights * system.rows).astype(system.dtype)
        target = stage.scan.whiten(target, rows=system.rows) if stage.scan.whiten else target
        return linear_block.solve(system, target, 0.1 * shift, None, _ABSORBING)[0] * system.gain

    def solved(self, stage: Stage, afresh: bool = False) -> Stage:
        """After a few iterations under the values as they stand."""
        near = None if afresh else stage.plan.model.system
        model = ModelMaker(self._settings, self._counter, near)(stage.scan, validate=True).validation
        assert model is not None
        plan = replace(stage.plan, model=replace(model, noise=replace(model.noise, given=None)))
        solver, changes = plan.solver, () if afresh else stage.changes
        last = (stage.signal * (stage.scan.unit / model.signal_unit)).astype(model.system.dtype)
        state = solver.start() if afresh else solver.moved_to(solver.for_new_operator(stage.state), last)
        for _ in range(_ITERATIONS):
            rng = np.random.default_rng([self._settings.seed, 9, len(changes)])
            state, report = solver.step(state, StepContext(plan.ladder[0], rng, changes))
            changes, last = (*changes, power(report.estimate - last)), report.estimate
        return replace(self._stage(stage.values, stage.scan, plan, state, report), changes=changes)
