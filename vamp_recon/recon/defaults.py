"""The settings that depend on the problem."""

from math import prod

import numpy as np

from vamp_recon.arrays import Array, Shape, energy, float_type, gaussian, inner, is_image
from vamp_recon.operators.wrappers import OnComplexSignals
from vamp_recon.recon.problem import Problem

IMAGE_LADDER, SPARSE_LADDER, SMOOTH_LADDER = ("bm3d-fast", "bm3d"), ("gm",), ("l1wav",)


def default_tolerance(shape: Shape) -> float:
    return 0.01 if is_image(shape) else 0.001


def default_ladder(problem: Problem) -> tuple[str, ...]:
    if is_image(problem.operator.signal_shape):
        return IMAGE_LADDER
    return SMOOTH_LADDER if _looks_smooth(problem) else SPARSE_LADDER


def _looks_smooth(problem: Problem) -> bool:
    """Whether Aᴴy is clearly smoother than a white signal would make it. A prior on single samples would waste that."""
    operator, y = problem.operator, problem.operator.pack(problem.y)
    dtype = float_type(False, operator.is_complex or y.dtype.kind == "c")
    if dtype.kind == "c" and not operator.is_complex:
        operator = OnComplexSignals(operator)
    flat = operator.forward(np.ones(operator.signal_shape, dtype))
    if not (y.any() and np.isfinite(energy(flat))):
        return False

    def roughness(measurements: Array) -> float:
        measurements = measurements - flat * (inner(flat, measurements) / (energy(flat) or 1))
        back = operator.adjoint(measurements).ravel()
        return energy(np.diff(back)) / (energy(back) or 1)

    white = operator.forward(gaussian(np.random.default_rng(0), operator.signal_shape, dtype))
    chance = 5 / np.sqrt(min(y.size, prod(operator.signal_shape)))
    return roughness((y / abs(y).max()).astype(dtype)) < (1 - max(0.15, chance)) * roughness(white)
