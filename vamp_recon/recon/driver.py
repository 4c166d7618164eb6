"""The third stage of a run: the one loop, which owns the ladder, failure, the best iterate, timing and the log."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, decibels, energy, power
from vamp_recon.recon import ladder
from vamp_recon.recon.averaging import Mean
from vamp_recon.recon.model import Model
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.result import Row
from vamp_recon.recon.solvers.base import Diverged, Handover, Report, StepContext, best_constant
from vamp_recon.recon.solvers.linear_block import reconciled
from vamp_recon.recon.stopping import History
from vamp_recon.settings import Settings

_RUNAWAY = 1e4  # a residual this many times the constant signal's will not come back
_STAGE_TOLERANCE = 2  # an earlier stage need only come this close to the tolerance


@dataclass(frozen=True)
class Progress:
    """All of a run between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    state: Any
    mean: Mean  # the solver's last x̂, or near the fixed point a running mean
    best: Array  # the estimate with the least residual
    least_residual: float
    noise_var: float
    calls: int = 0  # of the operator, without any set-up
    seconds: float = 0.0
    report: Report | None = None  # of the last iteration
    iterations: int = 0  # of its own, without those of a run that it carries on from
    stage: int = 0
    history: History = field(default_factory=History)
    log: tuple[Row, ...] = ()
    status: str = "running"
    message: str = ""

    @classmethod
    def before(cls, calls: int, seconds: float) -> "Progress":
        """What has been spent before any run."""
        return cls(None, Mean(np.zeros(0)), np.zeros(0), 0.0, 0.0, calls, seconds)

    @property
    def estimate(self) -> Array:
        return self.mean.estimate


class Run:
    """Carries out a plan. `truth` only adds columns to the log: no solver is given it.

    On a model with held-out measurements, it scores each estimate on them, and ends once that score stops falling, or
    falls too slowly to reach the `best_score` so far.
    """

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        item: int = 0,
        truth: Array | None = None,
        best_score: float = inf,
        other_calls: int = 0,  # spent on setting up other models
    ) -> None:
        self._plan, self._model, self._settings, self._item, self._truth = plan, plan.model, settings, item, truth
        self._best_score, self._other_calls = best_score, other_calls
        self._counter = plan.model.system.counter
        self._tolerance = plan.stopping.tolerance if settings.tol is None else settings.tol
        self._constant, self._unexplained = best_constant(plan.model)

    def start(self, linear: Array | None = None) -> Progress:
        """`linear` is a Gaussian prior's estimate, if one is at hand."""
        return self._at(lambda: self._plan.solver.start(linear))

    def carry_on(self, last: Progress, handover: Handover) -> Progress:
        """Start from where another plan's run ended, and add to its log."""
        fresh = self._at(lambda: self._plan.solver.resumed(last.state, handover))
        return replace(fresh, mean=Mean(last.estimate), noise_var=last.noise_var, report=last.report, log=last.log)

    def _at(self, first_state: Callable[[], Any]) -> Progress:
        constant, is_constant = self._constant, self._unexplained <= 1e-12 * energy(self._model.y)
        state, noise_var = None if is_constant else first_state(), self._model.noise.given or 0.0
        progress = Progress(state, Mean(constant), constant, self._unexplained, noise_var)
        return replace(progress, status="converged") if is_constant else progress

    def to_the_end(self) -> Progress:
        progress = self.start()
        while progress.status == "running":
            progress = self.advance(progress)
        return progress

    def advance(self, last: Progress) -> Progress:
        """One iteration more."""
        try:
            with np.errstate(all="ignore"):  # what is not finite is caught and reported below
                return self._advance(last)
        except (Diverged, ZeroDivisionError, OverflowError) as failure:
            return self._failed(last, f"iteration {len(last.log)} failed: {failure}")

    def with_last_step(self, last: Progress) -> Progress | None:
        """One more row for a run that has converged, if the instrument has a last step and that is due."""
        step, clock, calls = self._plan.last_step, time.perf_counter(), self._counter.calls
        if not (step and self._plan.averaging and last.report and last.status == "converged"):
            return None
        if (report := step(self._model, last.estimate, last.report)) is None:
            return None
        progress = replace(
            last,
            mean=Mean(report.estimate),
            report=replace(report, estimate=last.report.estimate),
            calls=last.calls + self._counter.calls - calls,
            seconds=last.seconds + time.perf_counter() - clock,
        )
        return self._logged(progress, last.log, report)

    def _advance(self, last: Progress) -> Progress:
        plan, settings, clock, calls = self._plan, self._settings, time.perf_counter(), self._counter.calls
        model, solver, state = self._model.about(last.estimate) if last.report else self._model, plan.solver, last.state
        if model is not self._model:
            solver = plan.solver_for(model)
            state = state if model.system is self._model.system else solver.for_new_operator(state)
        stage = self._stage(last)
        history = last.history if stage == last.stage else History()
        rng = np.random.default_rng([settings.seed, 4, self._item, len(last.log)])
        state, report = solver.step(state, StepContext(plan.ladder[stage], rng, history.changes, history.scores))
        report = replace(report, estimate=model.with_mean_restored(report.estimate))

        change = power(report.estimate - (last.report or last).estimate)
        error_var = max(report.error_var, plan.stopping.least_error * power(report.estimate))
        mean = Mean(report.estimate)
        if plan.averaging and not (report.step.is_calibrated or model.held_out):
            mean = plan.averaging.after(last.mean if stage == last.stage else mean, report.estimate, change, error_var)

        residual, score = _fit(model, mean.estimate, report)
        if not residual <= _RUNAWAY * self._unexplained:
            raise Diverged("the estimate has run away from the measurements")
        if last.report and last.report.step != report.step:
            history = History()
        misfit = residual + 0.01 * model.system.measurements * report.noise_var
        progress = Progress(
            state=state,
            mean=mean,
            best=mean.estimate if residual < last.least_residual else last.best,
            least_residual=min(residual, last.least_residual),
            noise_var=report.noise_var,
            report=replace(report, residual=residual),
            iterations=last.iterations + 1,
            stage=stage,
            history=history.extended(report.var_to_denoiser, change, misfit, error_var, mean.drift, score),
        )
        progress = self._with_status(progress, residual)
        if progress.status in ("converged", "paused", "max-iterations") and plan.reconciles:
            progress = replace(progress, mean=replace(mean, estimate=reconciled(model, mean.estimate, report)))
        calls, seconds = last.calls + self._counter.calls - calls, last.seconds + time.perf_counter() - clock
        return self._logged(replace(progress, calls=calls, seconds=seconds), last.log, report)

    def _logged(self, progress: Progress, log: tuple[Row, ...], report: Report) -> Progress:
        return replace(progress, log=(*log, self._row(len(log), progress, report)))

    def _stage(self, last: Progress) -> int:
        plan, settings, iteration, stage = self._plan, self._settings, last.iterations, last.stage
        if settings.switch_at is not None:
            stage = sum(start <= iteration for start in settings.switch_at)
        elif stage + 1 < len(plan.ladder):
            if plan.solver.climbs_by_slope:
                costs = (plan.ladder[each].cost + self._model.system.traits.cost for each in (stage, stage + 1))
                stage += ladder.quarter_slope(last.history.variances, *costs)
            else:  # the symmetric step's variance is a working level, which is flat while the image improves
                stage += self._has_settled(last, _STAGE_TOLERANCE * (self._tolerance or plan.stopping.tolerance))
        return max(stage, ladder.lowest_stage(iteration, len(plan.ladder), settings.max_iter))

    def _has_settled(self, progress: Progress, tolerance: float) -> bool:
        if progress.report is None or progress.report.is_annealing:
            return False
        step = progress.report.step
        if self._model.held_out and not step.is_final:
            return self._plan.stopping.validation.has_ended(progress.history, self._best_score)
        return step.is_final or (
            not step.has_more and self._plan.stopping.has_settled(progress.history, tolerance, step.oscillates)
        )

    def _with_status(self, progress: Progress, residual: float) -> Progress:
        settled = progress.stage == len(self._plan.ladder) - 1 and self._has_settled(progress, self._tolerance)
        if not settled and progress.iterations < self._settings.max_iter:
            return replace(progress, status="paused") if progress.iterations == self._plan.pause_after else progress
        noise = self._model.system.measurements * progress.noise_var
        if residual > 1.5 * self._unexplained + 2 * noise and progress.iterations > 2 and not self._model.held_out:
            return self._failed(progress, "the estimate ended farther from the measurements than a constant signal is")
        return replace(progress, status="converged" if settled else "max-iterations")

    def _failed(self, progress: Progress, sign: str) -> Progress:
        return replace(
            progress, mean=Mean(progress.best), status="diverged", message=f"{sign}. {self._plan.solver.advice}"
        )

    def _row(self, iteration: int, progress: Progress, report: Report) -> Row:
        model, unit = self._model, self._model.signal_unit * self._model.signal_unit
        row: Row = {
            "item": self._item,
            "iteration": iteration,
            "denoiser": self._plan.ladder[progress.stage].name,
            "step": report.step.name,
            "var_to_denoiser": report.var_to_denoiser * unit,
            "var_to_linear": report.var_to_linear * unit,
            "noise_var": report.noise_var * model.noise_unit,
            "cg_iterations": report.cg_iterations,
            "operator_calls": progress.calls + self._other_calls + model.setup_calls(report.step.uses_spectrum),
            "seconds": progress.seconds,
        }
        if holdout := model.holdout:
            row["holdout_error"] = self._counter.apart(lambda: holdout.error(progress.estimate))[0]
        if self._truth is not None:
            row["var_true"] = power(self._model.in_own_units(report.noisy) - self._truth)
            error = energy(self._model.in_own_units(progress.estimate) - self._truth)
            row["nmse_db"] = decibels(error / max(energy(self._truth), 1e-300))
        return row


def _fit(model: Model, estimate: Array, report: Report) -> tuple[float, float | None]:
    """‖y − A x̂‖²; or, with measurements held out, their score as if it held for all of y, and that score."""
    if model.held_out:
        return (score := model.held_out.score(estimate)) * model.system.measurements, score
    return energy(model.y - model.system.forward(estimate)) if report.residual is None else report.residual, None
