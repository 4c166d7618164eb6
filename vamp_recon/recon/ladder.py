"""When a run moves to its next denoiser, and when it has reached its plateau."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

_STALLED = 0.97  # of the least so far: anything above is no progress
_FINAL_TURNS = 3  # that each later rung is left before --max-iter


@dataclass(frozen=True)
class Stretch:
    """The iterations of one denoiser."""

    variances: tuple[float, ...] = ()  # of its input
    changes: tuple[float, ...] = ()  # ‖x̂ − the x̂ before‖²/N
    residuals: tuple[float, ...] = ()  # ‖y − A x̂‖², kept away from 0
    error_var: float = 0.0  # the solver's own measure of the last estimate's error
    drift: float = inf  # the last change without its sway, where a running mean tells the two apart

    def extended(self, variance: float, change: float, residual: float, error_var: float) -> "Stretch":
        return Stretch((*self.variances, variance), (*self.changes, change), (*self.residuals, residual), error_var)


def quarter_slope(variances: Sequence[float], cost: float, next_cost: float) -> bool:
    """The rule of Perelli and Davies: switch once the fall per unit cost is under a quarter of the one before.

    A steady geometric fall never meets that, so a rung is also left once it gains less for its cost than
    the next would by taking a quarter off the variance.
    """
    if len(variances) < 4:  # the first fall is from a constant signal, and dwarfs every other
        return False
    before, now = (variances[-3] - variances[-2]) / cost, (variances[-2] - variances[-1]) / cost
    return now < before / 4 or now < variances[-2] / 4 / next_cost


def _no_recent_low(values: Sequence[float], window: int) -> bool:
    return len(values) > window and min(values[-window:]) > _STALLED * min(values[:-window])


def has_settled(stretch: Stretch, tolerance: float, wobbles: bool, is_image: bool) -> bool:
    """Whether the last step was small beside the estimate's own error, or nothing has improved for a while.

    A solver that `wobbles` keeps moving at its fixed point, so only its variance shows the plateau.
    """
    if len(stretch.changes) < 2 or tolerance == 0:
        return False
    if not is_image and stretch.variances[-1] < _STALLED * stretch.variances[-2]:
        return False  # it is still cooling, and weak spikes have yet to appear
    fit_is_steady = abs(stretch.residuals[-1] / stretch.residuals[-2] - 1) <= 2 * tolerance**0.5
    if fit_is_steady and min(stretch.changes[-1], stretch.drift) <= tolerance * stretch.error_var:
        return True
    window = 4 if is_image else 12
    if not _no_recent_low(stretch.variances, window):
        return False
    return wobbles or (_no_recent_low(stretch.changes[1:], 2 * window) and stretch.changes[-1] < stretch.error_var)


def lowest_rung(iteration: int, rungs: int, max_iter: int) -> int:
    """The rung that this iteration must at least be on, for the run to end on its last."""
    turns = min(_FINAL_TURNS, max(1, max_iter // rungs))
    return max(0, rungs - 1 - (max_iter - 1 - iteration) // turns)
