"""What a reconstruction gives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array

Row = dict[str, int | float | str]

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


@dataclass(frozen=True)
class Result:
    x: Array
    status: str  # converged, max-iterations or diverged; failed, for an item of a batch that could not start
    noise_var: float
    log: dict[str, Array]  # one array a column, one row an iteration
    message: str = ""  # why it diverged or failed
    notes: tuple[str, ...] = ()  # what was done about faults in the scan


def as_columns(rows: Sequence[Row]) -> dict[str, Array]:
    names = rows[0] if rows else COLUMNS
    return {name: np.array([row[name] for row in rows], COLUMNS.get(name, float)) for name in names}
