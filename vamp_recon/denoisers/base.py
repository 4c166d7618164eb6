"""What a solver may ask of a denoiser, and the divergence that every denoiser gets for free."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, inner, random_signs

Estimator = Callable[[Array], Array]

_PROBE_STEP = 0.1  # in standard deviations: smaller steps drown in the jumps of hard thresholds


@dataclass(frozen=True)
class Level:
    """What the solver knows of the input that it hands over, in its own units."""

    variance: float  # E|noise|²
    signal_power: float | None = None  # E|x|², where the measurements tell it
    unit: float = 1.0  # one solver unit, in the signal's own units
    nonnegative: bool = False


@dataclass(frozen=True)
class Denoiser:
    """`tune` looks at the noisy signal and returns the function to apply to it.

    Whatever it learns then stays fixed while the divergence is probed.
    """

    name: str
    tune: Callable[[Array, Level], Estimator]
    cost: float  # recorded nanoseconds a sample; the ladder never reads a clock


def divergence(estimator: Estimator, noisy: Array, estimate: Array, variance: float, rng: np.random.Generator) -> float:
    """The mean of ∂estimate/∂noisy, by one Monte-Carlo probe (Ramani, Blu and Unser, 2008)."""
    nudged = noisy + random_signs(rng, noisy.shape, noisy.dtype) * (_PROBE_STEP * variance**0.5)
    change = estimator(nudged) - estimate
    nudged -= noisy  # the step as it was rounded
    return inner(nudged, change) / max(energy(nudged), 1e-300)
