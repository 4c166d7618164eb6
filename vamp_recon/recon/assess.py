"""The last stage of a run: what the user gets, and what they should doubt."""

import time
from math import inf

import numpy as np

from vamp_recon.arrays import Array, decibels, power
from vamp_recon.recon import error
from vamp_recon.recon.candidates import Trial, Verdict
from vamp_recon.recon.contest import Standing
from vamp_recon.recon.doubts import doubts
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.result import CANDIDATE_COLUMNS, Result, Row, as_columns


def assess(planner: Planner, standing: Standing, item: int, least_size: float = 0.0) -> Result:
    """A slab's error is held against at least the `least_size` of the volume's signal, since it may be all air."""
    verdict, progress, settings = planner.after(standing.trials), standing.current, planner.settings
    assert isinstance(verdict, Verdict)
    plan, clock, spent = planner.plan(verdict), time.perf_counter(), planner.spent()
    model, log = plan.model, list(progress.log)
    x, units = model.in_own_units(progress.estimate), model.in_own_units(np.ones(model.system.shape))
    relative = float(abs(units).max()) or 1.0  # the user's units may be beyond what can be squared
    mean_square = error.mean_square(
        plan, progress, verdict.winner.error_share, standing.disagreement, settings
    ) * power(units / relative)
    if model.system.unseen is not None and model.system.traits.is_arbitrary:  # they are as large as the others
        mean_square += power(x / relative) * float(model.system.unseen.mean())
    nmse_db = decibels(mean_square / (max(power(x / relative), (least_size / relative) ** 2) + mean_square or 1))
    if progress.status == "diverged":
        nmse_db = 0.0
    notes = model.notes + verdict.notes + doubts(plan, progress, standing.trials, verdict, nmse_db)
    if log:  # candidates that came after the winner have their cost too
        others = planner.setup_calls(standing.trials, model) + model.setup_calls(not planner.is_single)
        calls = max(progress.calls + others, int(log[-1]["operator_calls"])) + planner.spent() - spent
        log[-1] = log[-1] | {"operator_calls": calls, "seconds": progress.seconds + time.perf_counter() - clock}
    x_error = None
    if settings.error_map:
        shares = _smoothed(error.variance_map(plan, progress, settings.seed), planner)
        sizes = model.in_own_units(np.sqrt(shares)) / relative
        x_error = (sizes * (mean_square / (power(sizes) or 1)) ** 0.5 * relative).astype(x.real.dtype)
    return Result(
        x=x,
        status=progress.status,
        noise_var=progress.noise_var * model.noise_unit,
        log=as_columns(log),
        message=progress.message,
        notes=notes,
        estimated_nmse_db=nmse_db,
        candidates=candidate_table(planner, standing.trials, verdict, item),
        x_error=x_error,
    )


def _smoothed(squares: Array, planner: Planner) -> Array:
    """A few samples scatter, and in an image a value's neighbours are about as wrong as it is."""
    from scipy.ndimage import uniform_filter

    if not (planner.space.is_image and planner.is_smooth):
        return squares
    return np.maximum(uniform_filter(squares, [1 if name == "c" else 3 for name in planner.space.axes]), 0)


def candidate_table(planner: Planner, trials: tuple[Trial, ...], verdict: Verdict, item: int) -> dict[str, Array]:
    rows = [_row(planner, trial, item, trial is verdict.winner) for trial in trials]
    return as_columns([] if planner.is_single else rows, CANDIDATE_COLUMNS)


def _row(planner: Planner, trial: Trial, item: int, is_chosen: bool) -> Row:
    lost = "lost" if trial.score < inf else "diverged" if trial.iterations else "screened out"
    last = planner.ladder(trial.candidate)[-1]
    return {
        "item": item,
        "prior": last if isinstance(last, str) else getattr(last, "__name__", "function"),
        "strength": trial.candidate.strength * planner.settings.strength,
        "noise_var": trial.noise_var,
        "score": trial.score,
        "iterations": trial.iterations,
        "outcome": "chosen" if is_chosen else lost,
    }
