"""What a solver may ask of a denoiser, and the divergence that every denoiser gets for free."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, inner, random_signs

Estimator = Callable[[Array], Array]

_PROBE_STEP = 0.1  # in standard deviations: smaller steps drown in the jumps of hard thresholds
_MOST_SCATTER = 0.1  # of α, and
_MOST_TRACE = 0.2  # of the squared step, for a probed estimate to be kept


@dataclass(frozen=True)
class Level:
    """What the solver knows of the input that it hands over, in its own units."""

    variance: float  # E|noise|²
    signal_power: float | None = None  # E|x|², where the measurements tell it
    unit: float = 1.0  # one solver unit, in the signal's own units
    nonnegative: bool = False
    turn: int = 0  # the symmetric step's iteration, so that a denoiser on a grid can move it in each


@dataclass(frozen=True)
class Denoiser:
    """`tune` looks at the noisy signal and returns the function to apply to it.

    Whatever it learns then stays fixed while the divergence is probed.
    """

    name: str
    tune: Callable[[Array, Level], Estimator]
    cost: float  # recorded nanoseconds a sample; the ladder never reads a clock


def with_divergence(
    estimator: Estimator, noisy: Array, variance: float, rng: np.random.Generator, last: Array | None = None
) -> tuple[Array, float]:
    """The estimate, and the mean of ∂estimate/∂noisy by one Monte-Carlo probe (Ramani, Blu and Unser, 2008).

    The probe is independent of the `last` estimate, which can so stand in for the unprobed one and save a call. It does
    where that adds little scatter, and where the probe's trace is lost in how far the estimate has moved anyway.
    """
    nudge = noisy + random_signs(rng, noisy.shape, noisy.dtype) * (_PROBE_STEP * variance**0.5)
    probed = estimator(nudge)
    nudge = nudge - noisy  # as it was rounded
    size = max(energy(nudge), 1e-300)
    if last is not None:
        step, parts = probed - last, noisy.size * (1 + (noisy.dtype.kind == "c"))
        trace, moved = inner(nudge, step), energy(step)
        if (moved * size / parts) ** 0.5 / _MOST_SCATTER < trace < _MOST_TRACE * moved:
            return probed, trace / size
    estimate = estimator(noisy)
    return estimate, inner(nudge, probed - estimate) / size
