"""When a run moves to its next denoiser."""

from collections.abc import Sequence

_FINAL_TURNS = 3  # that each later stage is left before --max-iter


def quarter_slope(variances: Sequence[float], cost: float, next_cost: float) -> bool:
    """The rule of Perelli and Davies: switch once the fall per unit cost is under a quarter of the one before.

    A steady geometric fall never meets that, so a stage is also left once it gains less for its cost than
    the next would by taking a quarter off the variance.
    """
    if len(variances) < 4:  # the first fall is from a constant signal, and dwarfs every other
        return False
    before, now = (variances[-3] - variances[-2]) / cost, (variances[-2] - variances[-1]) / cost
    return now < before / 4 or now < variances[-2] / 4 / next_cost


def lowest_stage(iteration: int, stages: int, max_iter: int) -> int:
    """The stage that this iteration must at least be on, for the run to end on its last."""
    turns = min(_FINAL_TURNS, max(1, max_iter // stages))
    return max(0, stages - 1 - (max_iter - 1 - iteration) // turns)
