"""The last stage of a run: what the user gets, and what they should doubt."""

from vamp_recon.arrays import power
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.model import Model
from vamp_recon.recon.result import Result, as_columns
from vamp_recon.recon.solvers.base import best_constant


def assess(model: Model, progress: Progress) -> Result:
    return Result(
        x=model.in_own_units(progress.estimate),
        status=progress.status,
        noise_var=progress.noise_var * model.noise_unit,
        log=as_columns(progress.log),
        message=progress.message,
        notes=model.notes + _doubts(model, progress),
    )


def _doubts(model: Model, progress: Progress) -> tuple[str, ...]:
    """Say so when a run has settled, but by its own measure on little."""
    if progress.status == "diverged" or progress.step is None:
        return ()
    if model.system.measurements * progress.noise_var > 0.7 * best_constant(model)[1]:
        return ("most of y is taken to be noise, so the estimate shows little of the signal",)
    if progress.step.is_calibrated and progress.stretch.error_var > 0.03 * power(progress.estimate):
        return ("the estimate's own error is over 3% of its power: too few measurements, or too much noise",)
    return ()
