"""What a reconstruction gives."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vamp_recon.arrays import Array

Row = dict[str, int | float | str]

UNTRUSTED = ("misfit", "diverged", "failed")  # `failed` is for an item of a batch that could not start
STATUSES = ("converged", "max-iterations", *UNTRUSTED)  # from best to worst

# Every log has these columns, even one with no rows.
COLUMNS: dict[str, type] = {
    "item": int,
    "iteration": int,
    "denoiser": str,
    "step": str,
    "var_to_denoiser": float,
    "var_to_linear": float,
    "noise_var": float,
    "cg_iterations": int,
    "operator_calls": int,
    "seconds": float,
}
CANDIDATE_COLUMNS: dict[str, type] = {
    "item": int,
    "prior": str,
    "strength": float,
    "noise_var": float,
    "score": float,
    "score_error": float,
    "iterations": int,
    "outcome": str,
}


@dataclass(frozen=True)
class Result:
    x: Array
    status: str  # one of STATUSES
    noise_var: float
    log: dict[str, Array]  # one array a column, one row an iteration
    message: str = ""  # why it does not fit, diverged or failed
    notes: tuple[str, ...] = ()  # what was done about faults in the scan
    estimated_nmse_db: float = np.nan  # the run's own estimate of ‖x̂ − x‖²/‖x‖²
    candidates: dict[str, Array] = field(default_factory=lambda: as_columns([], CANDIDATE_COLUMNS))  # one row a trial
    x_error: Array | None = None  # the expected size of each value's error
    maps: Array | None = None  # the coil maps in use
    inclusion: Array | None = None  # under a sparse prior: the probability that each value is not 0
    fitted: dict[str, Array] = field(default_factory=dict)  # the parameters of the model that were fitted
    misfit: float = np.nan  # the residual's power, over that of the noise as it is known without the fit


def as_columns(rows: Sequence[Row], columns: dict[str, type] = COLUMNS) -> dict[str, Array]:
    names = rows[0] if rows else columns
    return {name: np.array([row[name] for row in rows], columns.get(name, float)) for name in names}
