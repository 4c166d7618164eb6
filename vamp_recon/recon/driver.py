"""The one loop. It owns the ladder, stopping, failure, the best iterate, timing and the log."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape, decibels, energy, is_image, power
from vamp_recon.denoisers.registry import default_ladder, make_denoiser
from vamp_recon.recon import amp, ladder
from vamp_recon.recon.cg_vamp import CgVamp
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_search import NoiseSearch
from vamp_recon.recon.result import Result, Row, as_columns
from vamp_recon.recon.solver import Diverged, Report, Solver, Turn, best_constant
from vamp_recon.settings import Settings

_RUNAWAY = 1e4  # a residual this many times the constant signal's will not come back
_RUNG_TOLERANCE = 2  # an earlier rung need only come this close to the tolerance


def default_tolerance(shape: Shape) -> float:
    return 0.01 if is_image(shape) else 0.001


@dataclass(frozen=True)
class Progress:
    """All of a run between two iterations. It holds only arrays, numbers and text, so it can be saved."""

    state: Any
    estimate: Array
    best: Array  # the estimate with the least residual
    least_residual: float
    noise_var: float
    calls: int
    seconds: float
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
    """One reconstruction. `truth` only adds columns to the log: no solver is given it."""

    def __init__(
        self, model: Model, settings: Settings, item: int = 0, truth: Array | None = None, solver: Solver | None = None
    ) -> None:
        self._model, self._settings, self._item, self._truth = model, settings, item, truth
        shape = model.system.shape
        self._ladder = [make_denoiser(choice, shape) for choice in settings.denoisers or default_ladder(shape)]
        self._tolerance = default_tolerance(shape) if settings.tol is None else settings.tol
        self._systems = [each.system for each in (model, model.rehearsal) if each]
        self._is_amp = settings.algorithm == "multid-amp"
        self._solver = solver or _solver_for(model, settings)
        self._constant, self._unexplained = best_constant(model)

    def iterate(self, progress: Progress | None = None, seconds: float = 0.0) -> Iterator[Progress]:
        """The progress after each iteration, from the start or from a saved one, until the run has a status."""
        if progress is None:
            clock, calls = time.perf_counter(), self._calls()
            nothing_to_find = self._unexplained <= 1e-12 * energy(self._model.y)
            state = None if nothing_to_find else self._solver.start()
            calls = self._calls() - calls + sum(system.setup_calls for system in self._systems)
            seconds += time.perf_counter() - clock
            noise_var = self._model.noise_var or 0.0
            progress = Progress(state, self._constant, self._constant, self._unexplained, noise_var, calls, seconds)
            if nothing_to_find:
                yield (progress := replace(progress, status="converged"))
        while progress.status == "running":
            try:
                with np.errstate(all="ignore"):  # what is not finite is caught and reported below
                    progress = self._advance(progress)
            except (Diverged, ZeroDivisionError, OverflowError) as failure:
                advice = amp.ADVICE if self._is_amp else "check that the operator and noise_var describe y"
                message = f"iteration {len(progress.log)} failed: {failure}. {advice[0].upper()}{advice[1:]}"
                progress = replace(progress, estimate=progress.best, status="diverged", message=message)
            yield progress

    def result(self, progress: Progress) -> Result:
        model = self._model
        return Result(
            x=self._in_own_units(progress.estimate),
            status=progress.status,
            noise_var=progress.noise_var * model.noise_unit,
            log=as_columns(progress.log),
            message=progress.message,
            notes=model.notes,
        )

    def _calls(self) -> int:
        return sum(system.calls for system in self._systems)

    def _in_own_units(self, signal: Array) -> Array:
        return signal[self._model.field_of_view] * self._model.signal_unit

    def _advance(self, last: Progress) -> Progress:
        model, settings, iteration = self._model, self._settings, len(last.log)
        clock, calls = time.perf_counter(), self._calls()
        rung = self._rung(last)
        stretch = last.stretch if rung == last.rung else ladder.Stretch()
        rng = np.random.default_rng([settings.seed, 4, self._item, iteration])
        turn = Turn(self._ladder[rung], rng, stretch.changes, past_halfway=2 * (iteration + 1) > settings.max_iter)
        state, report = self._solver.step(last.state, turn)

        residual = report.residual
        if residual is None:
            residual = energy(model.y - model.system.forward(report.estimate))
        if not residual <= _RUNAWAY * self._unexplained:
            raise Diverged("the estimate has run away from the measurements")
        if last.log and last.log[-1]["step"] != report.step:
            stretch = ladder.Stretch()
        change, noise = power(report.estimate - last.estimate), model.system.measurements * report.noise_var
        stretch = stretch.extended(report.var_to_denoiser, change, residual + 0.01 * noise, report.error_var)
        holdout_error = None if model.holdout is None else model.holdout.error(report.estimate)
        progress = Progress(
            state=state,
            estimate=report.estimate,
            best=report.estimate if residual < last.least_residual else last.best,
            least_residual=min(residual, last.least_residual),
            noise_var=report.noise_var,
            calls=last.calls + self._calls() - calls + (holdout_error is not None),
            seconds=last.seconds + time.perf_counter() - clock,
            rung=rung,
            stretch=ladder.Stretch() if report.provisional else stretch,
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
                rung += ladder.has_settled(last.stretch, tolerance, False, self._model.is_image)
        return max(rung, ladder.lowest_rung(iteration, len(self._ladder), settings.max_iter))

    def _with_status(self, progress: Progress, residual: float) -> Progress:
        wobbles = self._is_amp or (self._settings.cg_drop is not None and progress.log[-1]["step"] == "vamp")
        on_last_rung = progress.rung == len(self._ladder) - 1
        settled = on_last_rung and ladder.has_settled(progress.stretch, self._tolerance, wobbles, self._model.is_image)
        if not settled and len(progress.log) < self._settings.max_iter:
            return progress
        noise = self._model.system.measurements * progress.noise_var
        if residual > 1.5 * self._unexplained + 2 * noise and len(progress.log) > 2:
            message = "the estimate ended farther from the measurements than a constant signal is"
            message += f". {amp.ADVICE}" if self._is_amp else "; check the operator, the denoiser and the constraints"
            return replace(progress, estimate=progress.best, status="diverged", message=message)
        return replace(progress, status="converged" if settled else "max-iterations")

    def _row(self, iteration: int, progress: Progress, report: Report, holdout_error: float | None) -> Row:
        model, unit = self._model, self._model.signal_unit * self._model.signal_unit
        # The spectrum is found once for a batch, but counts for every item that needs it.
        needs_spectrum = report.step == "symmetric" or (
            report.step == "vamp" and (self._settings.cg_drop is None or model.noise_var is None)
        )
        systems = self._systems[report.provisional :]
        row: Row = {
            "item": self._item,
            "iteration": iteration,
            "denoiser": self._ladder[progress.rung].name,
            "step": report.step,
            "var_to_denoiser": report.var_to_denoiser * unit,
            "var_to_linear": report.var_to_linear * unit,
            "noise_var": report.noise_var * model.noise_unit,
            "cg_iterations": report.cg_iterations,
            "operator_calls": progress.calls + needs_spectrum * sum(system.spectrum_calls for system in systems),
            "seconds": progress.seconds,
        }
        if holdout_error is not None:
            row["holdout_error"] = holdout_error
        if self._truth is not None:
            row["var_true"] = power(self._in_own_units(report.noisy) - self._truth)
            error = energy(self._in_own_units(report.estimate) - self._truth)
            row["nmse_db"] = decibels(error / max(energy(self._truth), 1e-300))
        return row
