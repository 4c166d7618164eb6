"""The symmetric step: relaxed Douglas-Rachford, with both blocks at one variance v.

Its fixed point is VAMP's, x = D(x + v Aᴴ(y − A x)/v_w), and it is stable on operators that break plain VAMP.
"""

from collections.abc import Callable
from dataclasses import dataclass

from vamp_recon.arrays import Array
from vamp_recon.recon.linalg.cg import Limits, Warm
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.system import System


@dataclass(frozen=True)
class Split:
    estimate: Array  # x̂
    dual: Array  # u
    warm: Warm | None = None


@dataclass(frozen=True)
class Stepped:
    split: Split
    fitted: Array  # s
    noisy: Array  # r
    cg_steps: int


def step(
    system: System,
    y: Array,
    split: Split,
    shift: float,  # v_w/v
    relaxation: float,  # ρ
    denoiser: Callable[[Array], Array],
    limits: Limits,
) -> Stepped:
    prior = split.estimate - split.dual
    correction, warm, cg_steps = linear_block.solve(system, y - system.forward(prior), shift, split.warm, limits)
    fitted = prior + correction  # argmin ‖y − A s‖² + shift ‖s − (x̂ − u)‖²
    noisy = relaxation * fitted + (1 - relaxation) * split.estimate + split.dual
    estimate = denoiser(noisy)
    return Stepped(Split(estimate, noisy - estimate, warm), fitted, noisy, cg_steps)
