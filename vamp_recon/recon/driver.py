"""The third stage of a run: the one loop, which owns the ladder, failure, the best iterate, timing and the log."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, decibels, energy, power
from vamp_recon.recon import ladder
from vamp_recon.recon.averaging import Mean
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.result import Row
from vamp_recon.recon.solvers.base import Diverged, Report, Step, Turn, best_constant
from vamp_recon.recon.stopping import Stretch
from vamp_recon.settings import Settings

_RUNAWAY = 1e4  # a residual this many times the constant signal's will not come back
_RUNG_TOLERANCE = 2  # an earlier rung need only come this close to the tolerance


@dataclass(frozen=True)
class Progress:
    """All of a run between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    state: Any
    iterate: Array  # the solver's last x̂
    mean: Mean  # the same, or near the fixed point a running mean
    best: Array  # the estimate with the least residual
    least_residual: float
    noise_var: float
    calls: int
    seconds: float
    step: Step | None = None  # of the last iteration
    provisional: bool = False  # the noise level is still being searched for
    rung: int = 0
    stretch: Stretch = field(default_factory=Stretch)
    log: tuple[Row, ...] = ()
    status: str = "running"
    message: str = ""

    @property
    def estimate(self) -> Array:
        return self.mean.estimate


class Run:
    """Carries out a plan. `truth` only adds columns to the log: no solver is given it."""

    def __init__(self, plan: Plan, settings: Settings, item: int = 0, truth: Array | None = None) -> None:
        self._plan, self._model, self._settings, self._item, self._truth = plan, plan.model, settings, item, truth
        self._tolerance = plan.stopping.tolerance if settings.tol is None else settings.tol
        self._systems = [each.system for each in (plan.model, plan.model.rehearsal) if each]
        self._constant, self._unexplained = best_constant(plan.model)

    def iterate(self, progress: Progress | None = None, seconds: float = 0.0) -> Iterator[Progress]:
        """The progress at the start, unless it is given, and after each iteration until the run has a status."""
        if progress is None:
            yield (progress := self._start(seconds))
        while progress.status == "running":
            try:
                with np.errstate(all="ignore"):  # what is not finite is caught and reported below
                    progress = self._advance(progress)
            except (Diverged, ZeroDivisionError, OverflowError) as failure:
                progress = self._failed(progress, f"iteration {len(progress.log)} failed: {failure}")
            yield progress

    def _start(self, seconds: float) -> Progress:
        clock, calls, constant = time.perf_counter(), self._calls(), self._constant
        is_constant = self._unexplained <= 1e-12 * energy(self._model.y)
        state = None if is_constant else self._plan.solver.start()
        calls = self._calls() - calls + self._model.setup_calls + sum(system.setup_calls for system in self._systems)
        seconds, noise_var = seconds + time.perf_counter() - clock, self._model.noise.given or 0.0
        progress = Progress(state, constant, Mean(constant), constant, self._unexplained, noise_var, calls, seconds)
        return replace(progress, status="converged") if is_constant else progress

    def _advance(self, last: Progress) -> Progress:
        plan, model, settings, iteration = self._plan, self._model, self._settings, len(last.log)
        clock, calls = time.perf_counter(), self._calls()
        rung = self._rung(last)
        stretch = last.stretch if rung == last.rung else Stretch()
        rng = np.random.default_rng([settings.seed, 4, self._item, iteration])
        turn = Turn(plan.ladder[rung], rng, stretch.changes, past_halfway=2 * (iteration + 1) > settings.max_iter)
        state, report = plan.solver.step(last.state, turn)

        change = power(report.estimate - last.iterate)
        error_var = max(report.error_var, plan.stopping.least_error * power(report.estimate))
        mean = Mean(report.estimate)
        if plan.averaging and not (report.step.is_calibrated or report.provisional):
            mean = plan.averaging.after(last.mean, report.estimate, change, error_var, rung == len(plan.ladder) - 1)

        residual = energy(model.y - model.system.forward(mean.estimate)) if report.residual is None else report.residual
        if not residual <= _RUNAWAY * self._unexplained:
            raise Diverged("the estimate has run away from the measurements")
        new_level = last.provisional and (not report.provisional or report.noise_var != last.noise_var)
        if new_level or (last.step and last.step.name != report.step.name):
            stretch = Stretch()
        misfit = residual + 0.01 * model.system.measurements * report.noise_var
        stretch = stretch.extended(report.var_to_denoiser, change, misfit, error_var)
        # An instrument's gaps fill slowly, so there even a small drift of the mean adds up.
        if plan.averaging and mean.length >= plan.averaging.lag and model.system.traits.looks_random:
            stretch = replace(stretch, drift=2 * power(mean.estimate - last.estimate))
        holdout_error = None if model.holdout is None else model.holdout.error(mean.estimate)
        progress = Progress(
            state=state,
            iterate=report.estimate,
            mean=mean,
            best=mean.estimate if residual < last.least_residual else last.best,
            least_residual=min(residual, last.least_residual),
            noise_var=report.noise_var,
            calls=last.calls + self._calls() - calls + (holdout_error is not None),
            seconds=last.seconds + time.perf_counter() - clock,
            step=report.step,
            provisional=report.provisional,
            rung=rung,
            stretch=stretch,
        )
        progress = replace(progress, log=(*last.log, self._row(iteration, progress, report, holdout_error)))
        return self._with_status(progress, residual)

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
        if progress.provisional or progress.step is None:
            return False
        return self._plan.stopping.has_settled(progress.stretch, tolerance, progress.step.wobbles)

    def _with_status(self, progress: Progress, residual: float) -> Progress:
        settled = progress.rung == len(self._plan.ladder) - 1 and self._has_settled(progress, self._tolerance)
        if not settled and len(progress.log) < self._settings.max_iter:
            return progress
        noise = self._model.system.measurements * progress.noise_var
        if residual > 1.5 * self._unexplained + 2 * noise and len(progress.log) > 2:
            return self._failed(progress, "the estimate ended farther from the measurements than a constant signal is")
        return replace(progress, status="converged" if settled else "max-iterations")

    def _failed(self, progress: Progress, sign: str) -> Progress:
        return replace(progress, mean=Mean(progress.best), status="diverged", message=f"{sign}. {self._plan.advice}")

    def _calls(self) -> int:
        return sum(system.calls for system in self._systems)

    def _row(self, iteration: int, progress: Progress, report: Report, holdout_error: float | None) -> Row:
        model, unit = self._model, self._model.signal_unit * self._model.signal_unit
        # A spectrum is found once for a batch, but counts for every item that needs it.
        spectra = self._systems[report.provisional :] if report.step.uses_spectrum else []
        row: Row = {
            "item": self._item,
            "iteration": iteration,
            "denoiser": self._plan.ladder[progress.rung].name,
            "step": report.step.name,
            "var_to_denoiser": report.var_to_denoiser * unit,
            "var_to_linear": report.var_to_linear * unit,
            "noise_var": report.noise_var * model.noise_unit,
            "cg_iterations": report.cg_iterations,
            "operator_calls": progress.calls + sum(system.spectrum.calls for system in spectra),
            "seconds": progress.seconds,
        }
        if holdout_error is not None:
            row["holdout_error"] = holdout_error
        if self._truth is not None:
            row["var_true"] = power(self._model.in_own_units(report.noisy) - self._truth)
            error = energy(self._model.in_own_units(progress.estimate) - self._truth)
            row["nmse_db"] = decibels(error / max(energy(self._truth), 1e-300))
        return row
