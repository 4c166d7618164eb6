"""The last stage of a run: what the user gets, and what they should doubt."""

import time
from math import inf

import numpy as np

from vamp_recon.arrays import Array, decibels, power
from vamp_recon.recon import error
from vamp_recon.recon.caveats import caveats
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.misfit import misfit_of
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.result import CANDIDATE_COLUMNS, Result, Row, as_columns
from vamp_recon.recon.selection.loop import SelectionState
from vamp_recon.recon.selection.rule import Trial

_RULES, _NOTABLE = 4, 0.003  # times the error otherwise, and the signal's power


def assess(planner: Planner, state: SelectionState, item: int, least_size: float = 0.0) -> Result:
    """A slab's error is held against at least the `least_size` of the volume's signal, since it may be all air."""
    trials, progress, settings = planner.replayed(state.outcomes)[0], state.current, planner.settings
    clock, spent, chosen = time.perf_counter(), planner.counter.calls, planner.chosen(trials) if trials else None
    plan = planner.final_plan(trials)
    model, log = plan.model, _last_rows(progress.log, settings.max_iter)
    x, units = model.in_own_units(progress.estimate), model.in_own_units(np.ones(model.system.shape))
    relative = float(abs(units).max()) or 1.0  # the user's units may be beyond what can be squared
    unmeasured = error.unmeasured(plan, x / relative, settings.seed)
    # A spike whose only measurement is held out is one more that is unmeasured, and says nothing of the rest.
    held_out = chosen.outcome.error_share if chosen and not (unmeasured and plan.prior.is_sparse) else 0.0
    mean_square = error.mean_square(plan, progress, held_out, state.disagreement, settings) * power(units / relative)
    least_energy, is_typed = (
        (least_size / relative) ** 2 * progress.estimate.size,
        settings.strength > 1 or bool(settings.noise_var),
    )
    misfit = misfit_of(plan, progress, planner.learned_noise(trials), planner.stated, least_energy, is_typed)
    size = max(power(x / relative), (least_size / relative) ** 2)
    implied = max(misfit.error_share, model.system.traits.unseen_share)
    is_ruled = not misfit.message and misfit.error_share * size > max(_RULES * mean_square, _NOTABLE * size)
    mean_square = max(mean_square, unmeasured, implied * size)
    nmse_db = decibels(mean_square / (size + mean_square or 1))
    if progress.status == "diverged":
        nmse_db = 0.0
    notes = model.notes + planner.noise_notes(trials) + caveats(plan, progress, trials, chosen, nmse_db)
    if is_ruled:
        notes += (f"y does not quite fit the model, which sets the estimated NMSE; check {model.system.traits.causes}",)
    if log:  # candidates that came after the winner have their cost too
        others = planner.setup_calls(trials, model) + model.setup_calls(bool(trials))
        calls = max(progress.calls + others, int(log[-1]["operator_calls"])) + planner.counter.calls - spent
        log[-1] = log[-1] | {"operator_calls": calls, "seconds": progress.seconds + time.perf_counter() - clock}
    x_error = None
    if settings.error_map:
        shares = _smoothed(error.variance_map(plan, progress, settings.seed), plan)
        sizes = model.in_own_units(np.sqrt(shares)) / relative
        x_error = (sizes * (mean_square / (power(sizes) or 1)) ** 0.5 * relative).astype(x.real.dtype)
    return Result(
        x=x,
        status="misfit" if misfit.message else progress.status,
        noise_var=progress.noise_var * model.noise_unit,
        log=as_columns(log),
        message=misfit.message or progress.message,
        notes=notes,
        estimated_nmse_db=nmse_db,
        candidates=candidate_table(planner, trials, item),
        x_error=x_error,
        inclusion=_inclusion(plan, progress),
        fitted=state.fitted or {},
        misfit=misfit.ratio,
    )


def _inclusion(plan: Plan, progress: Progress) -> Array | None:
    if progress.report is None or progress.status == "diverged":
        return None
    chances = plan.prior.inclusion(plan.model, progress.state, progress.report)
    return None if chances is None else plan.model.output(chances).real.clip(0, 1).astype(np.float32)


def _smoothed(squares: Array, plan: Plan) -> Array:
    """A few samples scatter, and in an image a value's neighbours are about as wrong as it is."""
    from scipy.ndimage import uniform_filter

    space = plan.model.system.space
    if not (space.is_image and not plan.prior.is_sparse):
        return squares
    return np.maximum(uniform_filter(squares, [1 if name == "c" else 3 for name in space.axes]), 0)


def _last_rows(log: tuple[Row, ...], most: int) -> list[Row]:
    """The cap holds for each run, but a run's log starts with those that it carries on from."""
    return [row | {"iteration": index} for index, row in enumerate(log[-most:])]


def candidate_table(planner: Planner, trials: list[Trial], item: int) -> dict[str, Array]:
    best = min((trial.outcome for trial in trials), key=lambda outcome: outcome.score, default=None)
    rows: list[Row] = []
    chosen = planner.chosen(trials) if trials else None
    for trial in trials:
        candidate, outcome = trial.candidate, trial.outcome
        lost = "lost" if outcome.score < inf else "diverged" if outcome.iterations else "screened out"
        rows.append(
            {
                "item": item,
                "prior": candidate.prior.name,
                "strength": candidate.strength * planner.settings.strength,
                "noise_var": outcome.noise_var,
                "score": outcome.score,
                "score_error": outcome.standard_error(best or outcome),
                "iterations": outcome.iterations,
                "outcome": "chosen" if trial is chosen else lost,
            }
        )
    return as_columns(rows, CANDIDATE_COLUMNS)
