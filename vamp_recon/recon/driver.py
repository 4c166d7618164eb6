"""The third stage of a run: the one loop, which owns the ladder, failure, the best iterate, timing and the log."""

import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, decibels, energy, power
from vamp_recon.recon import ladder, texture
from vamp_recon.recon.averaging import Mean
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.result import Row
from vamp_recon.recon.solvers.base import Diverged, Report, Turn, best_constant, judged
from vamp_recon.recon.stopping import Stretch
from vamp_recon.settings import Settings

_RUNAWAY = 1e4  # a residual this many times the constant signal's will not come back
_RUNG_TOLERANCE = 2  # an earlier rung need only come this close to the tolerance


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
    rung: int = 0
    stretch: Stretch = field(default_factory=Stretch)
    log: tuple[Row, ...] = ()
    status: str = "running"
    message: str = ""

    @property
    def estimate(self) -> Array:
        return self.mean.estimate


class Run:
    """Carries out a plan. `truth` only adds columns to the log: no solver is given it.

    With a `rival`, it is a rehearsal: it scores each estimate on the model's held-out measurements, and ends once
    that score stops falling, or falls too slowly to reach the rival's.
    """

    def __init__(
        self,
        plan: Plan,
        settings: Settings,
        item: int = 0,
        truth: Array | None = None,
        rival: float | None = None,
        other_calls: int = 0,  # spent on setting up other models
    ) -> None:
        self._plan, self._model, self._settings, self._item, self._truth = plan, plan.model, settings, item, truth
        self._rival, self._other_calls = rival, other_calls
        self._tolerance = plan.stopping.tolerance if settings.tol is None else settings.tol
        self._constant, self._unexplained = best_constant(plan.model)

    def start(self, state: Any = None) -> Progress:
        """From the solver's own start, unless a `state` is given."""
        constant = self._constant
        is_constant = self._unexplained <= 1e-12 * energy(self._model.y)
        state = None if is_constant else state or self._plan.solver.start()
        noise_var = self._model.noise.given or 0.0
        progress = Progress(state, Mean(constant), constant, self._unexplained, noise_var)
        return replace(progress, status="converged") if is_constant else progress

    def carry_on(self, last: Progress, state: Any) -> Progress:
        """Start from where another plan's run ended, and add to its log."""
        fresh = self.start(state)
        return replace(fresh, mean=Mean(last.estimate), noise_var=last.noise_var, report=last.report, log=last.log)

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

    def with_texture(self, last: Progress) -> Progress:
        """One more row for a run that has ended."""
        assert last.report is not None
        clock, calls = time.perf_counter(), self._model.system.calls
        report = texture.with_texture(self._model, last.estimate, last.report)
        spent = last.calls + self._model.system.calls - calls, last.seconds + time.perf_counter() - clock
        progress = replace(
            last,
            mean=Mean(report.estimate),
            report=replace(report, estimate=last.report.estimate),
            calls=spent[0],
            seconds=spent[1],
        )
        return replace(progress, log=(*last.log, self._row(len(last.log), progress, report)))

    def _advance(self, last: Progress) -> Progress:
        plan, model, settings, iteration = self._plan, self._model, self._settings, len(last.log)
        clock, calls = time.perf_counter(), model.system.calls
        rung = self._rung(last)
        stretch = last.stretch if rung == last.rung else Stretch()
        rng = np.random.default_rng([settings.seed, 4, self._item, iteration])
        state, report = plan.solver.step(last.state, Turn(plan.ladder[rung], rng, stretch.changes, stretch.scores))

        change = power(report.estimate - (last.report or last).estimate)
        error_var = max(report.error_var, plan.stopping.least_error * power(report.estimate))
        mean, is_rehearsal = Mean(report.estimate), self._rival is not None
        if plan.averaging and not (report.step.is_calibrated or is_rehearsal):
            mean = plan.averaging.after(last.mean if rung == last.rung else mean, report.estimate, change, error_var)

        residual, held_out = self._fit(mean.estimate, report)
        if not residual <= _RUNAWAY * self._unexplained:
            raise Diverged("the estimate has run away from the measurements")
        if last.report and last.report.step.name != report.step.name:
            stretch = Stretch()
        misfit = residual + 0.01 * model.system.measurements * report.noise_var
        stretch = stretch.extended(report.var_to_denoiser, change, misfit, error_var, mean.drift, held_out)
        progress = Progress(
            state=state,
            mean=mean,
            best=mean.estimate if residual < last.least_residual else last.best,
            least_residual=min(residual, last.least_residual),
            noise_var=report.noise_var,
            calls=last.calls + model.system.calls - calls,
            seconds=last.seconds + time.perf_counter() - clock,
            report=replace(report, residual=residual),
            iterations=last.iterations + 1,
            rung=rung,
            stretch=stretch,
        )
        return self._with_status(replace(progress, log=(*last.log, self._row(iteration, progress, report))), residual)

    def _fit(self, estimate: Array, report: Report) -> tuple[float, float | None]:
        """‖y − A x̂‖²; or in a rehearsal the score, and that as if it held for all of y."""
        model = self._model
        if self._rival is None or model.rehearsed is None:
            return energy(
                model.y - model.system.forward(estimate)
            ) if report.residual is None else report.residual, None
        model.system.calls += 1
        score = model.rehearsed.score(judged(model, report))
        return score * model.system.measurements, score

    def _rung(self, last: Progress) -> int:
        plan, settings, iteration, rung = self._plan, self._settings, len(last.log), last.rung
        if settings.switch_at is not None:
            rung = sum(start <= iteration for start in settings.switch_at)
        elif rung + 1 < len(plan.ladder):
            if plan.climbs_by_slope:
                costs = (plan.ladder[each].cost + self._model.system.traits.cost for each in (rung, rung + 1))
                rung += ladder.quarter_slope(last.stretch.variances, *costs)
            else:  # the symmetric step's variance is a working level, which is flat while the image improves
                rung += self._has_settled(last, _RUNG_TOLERANCE * (self._tolerance or plan.stopping.tolerance))
        return max(rung, ladder.lowest_rung(iteration, len(plan.ladder), settings.max_iter))

    def _has_settled(self, progress: Progress, tolerance: float) -> bool:
        if progress.report is None:
            return False
        if self._rival is not None:
            return self._plan.stopping.rehearsal.has_ended(progress.stretch, self._rival)
        step = progress.report.step
        return step.is_final or (
            not step.is_open and self._plan.stopping.has_settled(progress.stretch, tolerance, step.wobbles)
        )

    def _with_status(self, progress: Progress, residual: float) -> Progress:
        settled = progress.rung == len(self._plan.ladder) - 1 and self._has_settled(progress, self._tolerance)
        if not settled and len(progress.log) < self._settings.max_iter:
            return progress
        noise = self._model.system.measurements * progress.noise_var
        if residual > 1.5 * self._unexplained + 2 * noise and len(progress.log) > 2 and self._rival is None:
            return self._failed(progress, "the estimate ended farther from the measurements than a constant signal is")
        return replace(progress, status="converged" if settled else "max-iterations")

    def _failed(self, progress: Progress, sign: str) -> Progress:
        return replace(progress, mean=Mean(progress.best), status="diverged", message=f"{sign}. {self._plan.advice}")

    def _row(self, iteration: int, progress: Progress, report: Report) -> Row:
        model, unit = self._model, self._model.signal_unit * self._model.signal_unit
        row: Row = {
            "item": self._item,
            "iteration": iteration,
            "denoiser": self._plan.ladder[progress.rung].name,
            "step": report.step.name,
            "var_to_denoiser": report.var_to_denoiser * unit,
            "var_to_linear": report.var_to_linear * unit,
            "noise_var": report.noise_var * model.noise_unit,
            "cg_iterations": report.cg_iterations,
            "operator_calls": progress.calls + self._other_calls + model.setup_calls(report.step.uses_spectrum),
            "seconds": progress.seconds,
        }
        if model.holdout is not None:
            row["holdout_error"] = model.holdout.error(progress.estimate)
        if self._truth is not None:
            row["var_true"] = power(self._model.in_own_units(report.noisy) - self._truth)
            error = energy(self._model.in_own_units(progress.estimate) - self._truth)
            row["nmse_db"] = decibels(error / max(energy(self._truth), 1e-300))
        return row
