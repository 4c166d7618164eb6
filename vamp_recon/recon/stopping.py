"""When a run has reached its plateau."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf


@dataclass(frozen=True)
class History:
    """The iterations of one denoiser."""

    variances: tuple[float, ...] = ()  # of its input
    changes: tuple[float, ...] = ()  # ‖x̂ − the x̂ before‖²/N
    residuals: tuple[float, ...] = ()  # ‖y − A x̂‖², kept away from 0
    error_var: float = 0.0  # the solver's own measure of the last estimate's error
    drift: float = inf  # how fast the running mean moves, where there is one
    scores: tuple[float, ...] = ()  # on held-out measurements, in validation

    def extended(
        self, variance: float, change: float, residual: float, error_var: float, drift: float, score: float | None
    ) -> "History":
        scores = () if score is None else (*self.scores, score)
        return History(
            (*self.variances, variance), (*self.changes, change), (*self.residuals, residual), error_var, drift, scores
        )


@dataclass(frozen=True)
class Stopping:
    tolerance: float  # of a squared step, as a share of the estimate's own error
    window: int  # iterations without progress that make a plateau
    validation: "Validation"
    waits_for_cooling: bool  # while the variance falls, weak spikes have yet to appear
    least_error: float = 0.0  # of the power; on noiseless data the solver's own measure is far below the truth
    stalled: float = 0.97  # of the least so far: anything above is no progress

    def has_settled(self, history: History, tolerance: float, oscillates: bool) -> bool:
        """Whether the last step was small beside the estimate's own error, or nothing has improved for a while."""
        if len(history.changes) < 2 or tolerance == 0:
            return False
        if self.waits_for_cooling and history.variances[-1] < self.stalled * history.variances[-2]:
            return False
        fit_is_steady = abs(history.residuals[-1] / history.residuals[-2] - 1) <= 2 * tolerance**0.5
        if fit_is_steady and min(history.changes[-1], history.drift) <= tolerance * history.error_var:
            return True
        if not self._no_recent_low(history.variances, self.window):
            return False
        is_small = history.changes[-1] < history.error_var
        return oscillates or (is_small and self._no_recent_low(history.changes[1:], 2 * self.window))

    def _no_recent_low(self, values: Sequence[float], window: int) -> bool:
        return len(values) > window and min(values[-window:]) > self.stalled * min(values[:-window])


@dataclass(frozen=True)
class Validation:
    cooling: float  # a variance that falls below this share of the last is still on its way down
    falling: float = 0.01  # of the score in an iteration
    horizon: float = 3  # iterations at the last pace, in which the best score must be reached
    window: int = 1  # iterations that count as one, for a score that falls unevenly

    def has_ended(self, history: History, best_score: float) -> bool:
        scores, variances = history.scores, history.variances
        if len(scores) <= self.window or variances[-1] < self.cooling * variances[-2]:
            return False
        fall = scores[-1 - self.window] - scores[-1]
        return fall < self.falling * scores[-1] or scores[-1] - self.horizon * fall > best_score


FOR_CURVES = Stopping(tolerance=0.001, window=12, validation=Validation(0.97), waits_for_cooling=True)
FOR_IMAGES = Stopping(tolerance=0.007, window=4, validation=Validation(0.85), waits_for_cooling=False, least_error=3e-5)
