"""The second stage of a run, and the only one that chooses: which solver, denoisers and rules suit a scan."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf, prod

import numpy as np

from vamp_recon.arrays import Array, energy, float_type, gaussian, inner
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.operators.wrappers import OnComplexSignals
from vamp_recon.recon import stopping
from vamp_recon.recon.averaging import Averaging
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import Model, ModelMaker
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.solvers import amp, cooling
from vamp_recon.recon.solvers.auto_cg import AutoTunedCg
from vamp_recon.recon.solvers.base import Solver
from vamp_recon.recon.solvers.fallback import VampWithFallback, Watch
from vamp_recon.recon.solvers.noise_search import NoiseSearch
from vamp_recon.recon.solvers.warm_cg import WarmCg
from vamp_recon.settings import Settings
from vamp_recon.space import Space

IMAGE_LADDER, SPARSE_LADDER, SMOOTH_LADDER = ("bm3d-fast", "bm3d"), ("gm",), ("l1wav",)


@dataclass(frozen=True)
class Plan:
    model: Model
    solver: Solver
    ladder: tuple[Denoiser, ...]
    stopping: stopping.Stopping
    averaging: Averaging | None
    climbs_by_slope: bool  # the quarter-slope rule, in place of waiting for each rung to settle
    advice: str  # for when it diverges


def make_plan(scan: Scan, settings: Settings, model_of: ModelMaker) -> Plan:
    """For `settings.denoisers`."""
    space, names, is_amp = scan.operator.space, settings.denoisers or (), settings.algorithm == "multid-amp"
    noise_is_open = scan.likelihood.variance is None and not scan.likelihood.shows
    searches = noise_is_open and space.is_image and not is_amp and settings.cg_drop is None
    model = model_of(scan, even_columns=set(names) <= {"bg", "gm"}, rehearse=searches)
    solver: Solver
    if is_amp:
        solver = amp.WatchedAmp(amp.Amp(model))
    else:
        solver = NoiseSearch(model, partial(_cg_vamp, settings)) if model.rehearsal else _cg_vamp(settings, model)
    return plan_with(solver, model, settings)


def plan_with(solver: Solver, model: Model, settings: Settings) -> Plan:
    space, is_amp = model.system.space, settings.algorithm == "multid-amp"
    return Plan(
        model,
        solver,
        tuple(make_denoiser(choice, space) for choice in settings.denoisers or ()),
        stopping_rule(space),
        Averaging() if space.is_image else None,
        is_amp,
        amp.ADVICE if is_amp else "Check that the operator, the constraints and the denoiser suit y",
    )


def stopping_rule(space: Space) -> stopping.Stopping:
    return stopping.FOR_IMAGES if space.is_image else stopping.FOR_CURVES


def _cg_vamp(settings: Settings, model: Model) -> Solver:
    steps = settings.cg_max_iter
    if model.is_image:
        rule, warm_cg = cooling.FOR_IMAGES, WarmCg(model, steps, Limits(20, 0.03), hard_steps=None, steadies=False)
        watch = Watch(most_over_expected=3, most_strikes=2, circling=0.8**2)
    else:  # a healthy run on a 1-D signal takes larger steps early on, so only repeated growth counts
        rule, warm_cg = cooling.FOR_CURVES, WarmCg(model, steps, Limits(20, 0.003), hard_steps=80, steadies=True)
        watch = Watch(most_over_least=1e3, patience=20)
    symmetric = cooling.CooledDouglasRachford(model, rule, steps)
    if settings.cg_drop is not None:
        tuned = AutoTunedCg(model, settings.cg_drop, steps or AutoTunedCg.most_steps)
        return VampWithFallback(model, tuned, replace(watch, patience=None, circling=inf), symmetric)
    if model.is_image and not model.system.traits.looks_random:
        return symmetric
    return VampWithFallback(model, warm_cg, watch, symmetric)


def default_ladder(problem: Problem) -> tuple[str, ...]:
    if problem.operator.space.is_image:
        return IMAGE_LADDER
    return SMOOTH_LADDER if _looks_smooth(problem) else SPARSE_LADDER


def _looks_smooth(problem: Problem) -> bool:
    """Whether Aᴴy is clearly smoother than a white signal would make it. A prior on single samples would waste that."""
    operator, y = problem.operator, problem.operator.layout.pack(problem.y)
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
