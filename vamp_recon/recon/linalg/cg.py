"""Warm-started, preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, inner


@dataclass(frozen=True)
class Warm:
    """CG's last solution and the Gram matrix times it, from which the next CG starts at no cost."""

    solution: Array
    image: Array


@dataclass(frozen=True)
class Limits:
    steps: int
    tolerance: float  # CG stops when a step is this small beside all of them, in the norm that it minimises


def conjugate_gradients(
    gram: Callable[[Array], Array],
    shift: float,
    target: Array,
    warm: Warm | None,
    limits: Limits,
    precondition: Callable[[Array, float], Array] | None = None,
) -> tuple[Warm, int]:
    """Solve (gram + shift) x = target from the best multiple of `warm`, and count the steps."""
    solution, image = np.zeros_like(target), np.zeros_like(target)
    if warm is not None:
        curvature = inner(warm.solution, warm.image) + shift * energy(warm.solution)
        multiple = inner(warm.solution, target) / curvature if curvature > 0 else 0.0
        solution, image = multiple * warm.solution, multiple * warm.image
    gap = target - image - shift * solution
    direction, alignment, gained, steps = np.zeros_like(gap), np.inf, 0.0, 0
    while steps < limits.steps:
        eased = precondition(gap, shift) if precondition else gap
        before, alignment = alignment, inner(gap, eased)
        if not alignment > 0:
            break
        direction *= alignment / before
        direction += eased
        pushed = gram(direction)
        if (curvature := inner(direction, pushed) + shift * energy(direction)) == 0:
            break
        length = alignment / curvature
        pushed *= length
        move = length * direction
        solution += move
        image += pushed
        move *= shift
        gap -= pushed
        gap -= move
        steps, gained = steps + 1, gained + length * alignment
        if length * alignment <= limits.tolerance**2 * gained:
            break
    return Warm(solution, image), steps
