"""The one loop. It owns the ladder, stopping, failure, the best iterate, timing and the log."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, decibels, energy, power
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.recon import amp, ladder
from vamp_recon.recon.cg_vamp import CgVamp
from vamp_recon.recon.defaults import default_tolerance
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_search import NoiseSearch
from vamp_recon.recon.result import Result, Row, as_columns
from vamp_recon.recon.solver import Diverged, Report, Solver, Turn, best_constant
from vamp_recon.settings import Settings

_RUNAWAY = 1e4  # a residual this many times the constant signal's will not come back
_LEAST_IMAGE_ERROR = 3e-5  # of the power; on noiseless data the solver's own measure is far below the truth
_RUNG_TOLERANCE = 2  # an earlier rung need only come this close to the tolerance
_AVERAGE_FROM, _AVERAGE_UNTIL, _NEWEST_WEIGHT = 0.02, 0.2, 0.25  # the first two are steps, as shares of the error
_MEAN_LAG = 5  # iterations until a steady drift moves the running mean by over half as much, in power


@dataclass(frozen=True)
class Progress:
    """All of a run between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    state: Any
    iterate: Array  # the solver's last x̂
    estimate: Array  # the same, or near the fixed point a running mean
    best: Array  # the estimate with the least residual
    least_residual: float
    noise_var: float
    calls: int
    seconds: float
    averaging: bool = False
    averaged: int = 0  # the iterations in a row that have gone into the mean
    provisional: bool = False  # the noise level is still being searched for
    rung: int = 0
    stretch: ladder.Stretch = field(default_factory=ladder.Stretch)
    log: tuple[Row, ...] = ()
    status: str = "running"
    message: str = ""


def _solver_for(model: Model, settings: Settings) -> Solver:
    if settings.algorithm == "multid-amp":
        return amp.Amp(model)
    return NoiseSearch(model, settings) if model.rehearsal else CgVamp(model, settings)


class Run:
    """One reconstruction, with `settings.denoisers`. `truth` only adds columns to the log: no solver is given it."""

    def __init__(
        self, model: Model, settings: Settings, item: int = 0, truth: Array | None = None, solver: Solver | None = None
    ) -> None:
        self._model, self._settings, self._item, self._truth = model, settings, item, truth
        self._ladder = [make_denoiser(choice, model.system.shape) for choice in settings.denoisers or ()]
        self._tolerance = default_tolerance(model.system.shape) if settings.tol is None else settings.tol
        self._systems = [each.system for each in (model, model.rehearsal) if each]
        self._is_amp = settings.algorithm == "multid-amp"
        self._goes_without_spectrum = settings.cg_drop is not None and model.noise_var is not None
        self._solver = solver or _solver_for(model, settings)
        self._constant, self._unexplained = best_constant(model)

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

    def result(self, progress: Progress) -> Result:
        return Result(
            x=self._model.in_own_units(progress.estimate),
            status=progress.status,
            noise_var=progress.noise_var * self._model.noise_unit,
            log=as_columns(progress.log),
            message=progress.message,
            notes=self._model.notes + self._doubts(progress),
        )

    def _start(self, seconds: float) -> Progress:
        clock, calls, constant = time.perf_counter(), self._calls(), self._constant
        is_constant = self._unexplained <= 1e-12 * energy(self._model.y)
        state = None if is_constant else self._solver.start()
        calls = self._calls() - calls + self._model.setup_calls + sum(system.setup_calls for system in self._systems)
        seconds, noise_var = seconds + time.perf_counter() - clock, self._model.noise_var or 0.0
        progress = Progress(state, constant, constant, constant, self._unexplained, noise_var, calls, seconds)
        return replace(progress, status="converged") if is_constant else progress

    def _advance(self, last: Progress) -> Progress:
        model, settings, iteration = self._model, self._settings, len(last.log)
        clock, calls = time.perf_counter(), self._calls()
        rung = self._rung(last)
        stretch = last.stretch if rung == last.rung else ladder.Stretch()
        rng = np.random.default_rng([settings.seed, 4, self._item, iteration])
        turn = Turn(self._ladder[rung], rng, stretch.changes, past_halfway=2 * (iteration + 1) > settings.max_iter)
        state, report = self._solver.step(last.state, turn)

        # BM3D's hard choices keep an image swaying about its fixed point, and the mean is better than any one swing.
        change = power(report.estimate - last.iterate)
        error_var = max(report.error_var, _LEAST_IMAGE_ERROR * power(report.estimate) * model.is_image)
        averaging = model.is_image and report.step == "symmetric" and not report.provisional
        averaging = averaging and change <= (_AVERAGE_UNTIL if last.averaging else _AVERAGE_FROM) * error_var
        estimate, averaged = report.estimate, 0
        if averaging and last.averaging and rung == len(self._ladder) - 1:
            estimate, averaged = last.estimate + _NEWEST_WEIGHT * (estimate - last.estimate), last.averaged + 1

        residual = energy(model.y - model.system.forward(estimate)) if report.residual is None else report.residual
        if not residual <= _RUNAWAY * self._unexplained:
            raise Diverged("the estimate has run away from the measurements")
        new_level = last.provisional and (not report.provisional or report.noise_var != last.noise_var)
        if new_level or (last.log and last.log[-1]["step"] != report.step):
            stretch = ladder.Stretch()
        misfit = residual + 0.01 * model.system.measurements * report.noise_var
        stretch = stretch.extended(report.var_to_denoiser, change, misfit, error_var)
        # An instrument's gaps fill slowly, so there even a small drift of the mean adds up.
        if averaged >= _MEAN_LAG and model.system.operator.looks_random:
            stretch = replace(stretch, drift=2 * power(estimate - last.estimate))
        holdout_error = None if model.holdout is None else model.holdout.error(estimate)
        progress = Progress(
            state=state,
            iterate=report.estimate,
            estimate=estimate,
            best=estimate if residual < last.least_residual else last.best,
            least_residual=min(residual, last.least_residual),
            noise_var=report.noise_var,
            calls=last.calls + self._calls() - calls + (holdout_error is not None),
            seconds=last.seconds + time.perf_counter() - clock,
            averaging=averaging,
            averaged=averaged,
            provisional=report.provisional,
            rung=rung,
            stretch=stretch,
        )
        progress = replace(progress, log=(*last.log, self._row(iteration, progress, report, holdout_error)))
        return self._with_status(progress, residual)

    def _rung(self, last: Progress) -> int:
        settings, iteration, rung = self._settings, len(last.log), last.rung
        if settings.switch_at is not None:
            rung = sum(start <= iteration for start in settings.switch_at)
        elif rung + 1 < len(self._ladder):
            if self._is_amp:
                costs = (self._ladder[each].cost + self._model.system.operator.cost for each in (rung, rung + 1))
                rung += ladder.quarter_slope(last.stretch.variances, *costs)
            else:  # the symmetric step's variance is a working level, which is flat while the image improves
                tolerance = _RUNG_TOLERANCE * (self._tolerance or default_tolerance(self._model.system.shape))
                rung += self._has_settled(last, tolerance)
        return max(rung, ladder.lowest_rung(iteration, len(self._ladder), settings.max_iter))

    def _has_settled(self, progress: Progress, tolerance: float) -> bool:
        if progress.provisional:
            return False
        probed_afresh = self._settings.cg_drop is not None and bool(progress.log) and progress.log[-1]["step"] == "vamp"
        return ladder.has_settled(progress.stretch, tolerance, self._is_amp or probed_afresh, self._model.is_image)

    def _with_status(self, progress: Progress, residual: float) -> Progress:
        settled = progress.rung == len(self._ladder) - 1 and self._has_settled(progress, self._tolerance)
        if not settled and len(progress.log) < self._settings.max_iter:
            return progress
        noise = self._model.system.measurements * progress.noise_var
        if residual > 1.5 * self._unexplained + 2 * noise and len(progress.log) > 2:
            return self._failed(progress, "the estimate ended farther from the measurements than a constant signal is")
        return replace(progress, status="converged" if settled else "max-iterations")

    def _failed(self, progress: Progress, sign: str) -> Progress:
        advice = amp.ADVICE if self._is_amp else "Check that the operator, the constraints and the denoiser suit y"
        return replace(progress, estimate=progress.best, status="diverged", message=f"{sign}. {advice}")

    def _doubts(self, progress: Progress) -> tuple[str, ...]:
        """Say so when a run has settled, but by its own measure on little."""
        if progress.status == "diverged" or not progress.log:
            return ()
        if self._model.system.measurements * progress.noise_var > 0.7 * self._unexplained:
            return ("most of y is taken to be noise, so the estimate shows little of the signal",)
        if progress.log[-1]["step"] != "symmetric" and progress.stretch.error_var > 0.03 * power(progress.estimate):
            return ("the estimate's own error is over 3% of its power: too few measurements, or too much noise",)
        return ()

    def _calls(self) -> int:
        return sum(system.calls for system in self._systems)

    def _row(self, iteration: int, progress: Progress, report: Report, holdout_error: float | None) -> Row:
        model, unit = self._model, self._model.signal_unit * self._model.signal_unit
        # A spectrum is found once for a batch, but counts for every item that needs it.
        needs_spectrum = report.step == "symmetric" or (report.step == "vamp" and not self._goes_without_spectrum)
        spectra = self._systems[report.provisional :] if needs_spectrum else []
        row: Row = {
            "item": self._item,
            "iteration": iteration,
            "denoiser": self._ladder[progress.rung].name,
            "step": report.step,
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
