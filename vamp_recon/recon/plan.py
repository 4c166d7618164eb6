"""The solver and the rules that suit a model and a ladder of denoisers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, inner
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.recon import stopping
from vamp_recon.recon.averaging import Averaging
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers import amp, cooling, richardson_lucy
from vamp_recon.recon.solvers.auto_cg import AutoTunedCg
from vamp_recon.recon.solvers.base import Solver
from vamp_recon.recon.solvers.fallback import VampWithFallback, Watch
from vamp_recon.recon.solvers.gaussian import PRIORS, gaussian_solver
from vamp_recon.recon.solvers.warm_cg import WarmCg
from vamp_recon.settings import Settings

Ladder = tuple[str | Callable[..., Any], ...]


@dataclass(frozen=True)
class Plan:
    model: Model
    solver: Solver
    ladder: tuple[Denoiser, ...]
    stopping: stopping.Stopping
    averaging: Averaging | None
    climbs_by_slope: bool  # the quarter-slope rule, in place of waiting for each rung to settle
    advice: str  # for when it diverges


def is_pointwise(ladder: Ladder) -> bool:
    """Whether these priors take each sample alone."""
    return all(name in ("bg", "gm") for name in ladder)


def is_gaussian(ladder: Ladder) -> bool:
    return len(ladder) == 1 and ladder[0] in PRIORS


def make_plan(model: Model, ladder: Ladder, settings: Settings, solver: Solver | None = None) -> Plan:
    is_amp, is_image = settings.algorithm == "multid-amp", model.is_image and not is_pointwise(ladder)
    return Plan(
        model,
        solver or _solver(model, ladder, settings, is_image),
        tuple(make_denoiser(choice, model.system.space) for choice in ladder),
        stopping.FOR_IMAGES if is_image else stopping.FOR_CURVES,
        Averaging(stopping.FOR_IMAGES.tolerance) if is_image else None,
        is_amp,
        amp.ADVICE if is_amp else "Check that the operator, the constraints and the denoiser suit y",
    )


def replanned(plan: Plan, model: Model, settings: Settings) -> Plan:
    """For other data, under a ladder of our own denoisers."""
    return make_plan(model, tuple(denoiser.name for denoiser in plan.ladder), settings)


def _solver(model: Model, ladder: Ladder, settings: Settings, is_image: bool) -> Solver:
    steps = settings.cg_max_iter
    if settings.algorithm == "multid-amp":
        return amp.WatchedAmp(amp.Amp(model))
    if ladder == (richardson_lucy.NAME,):
        return richardson_lucy.RichardsonLucy(model)
    if is_gaussian(ladder):
        return gaussian_solver(model, str(ladder[0]), steps)
    if is_image:
        rule, warm_cg = cooling.FOR_IMAGES, WarmCg(model, steps, Limits(20, 0.03), hard=None, steadies=False)
        watch = Watch(most_over_expected=3, most_strikes=2, circling=0.8**2)
    else:  # a healthy run on spikes takes larger steps early on, so only repeated growth counts
        rule, warm_cg = cooling.FOR_CURVES, WarmCg(model, steps, Limits(20, 0.1), hard=Limits(80, 0.02), steadies=True)
        watch = Watch(patience=20)
    if is_image and not model.system.traits.rehearses:  # it is judged by its residual, which few steps leave too high
        rule = replace(rule, cg=Limits(10, 0.05))
    if not (is_image or is_pointwise(ladder)):
        rule = replace(rule, patient_ratio=cooling.FOR_IMAGES.patient_ratio)
    symmetric = cooling.CooledDouglasRachford(model, rule, steps, is_smooth=not is_pointwise(ladder))
    if settings.cg_drop is not None:
        tuned = AutoTunedCg(model, settings.cg_drop, steps or AutoTunedCg.most_steps)
        return VampWithFallback(model, tuned, replace(watch, patience=None, circling=inf), symmetric)
    if model.is_image and not model.system.traits.looks_random:
        return symmetric
    return VampWithFallback(model, warm_cg, watch, symmetric)


def looks_smooth(model: Model, least_gain: float = 0.05) -> bool:
    """Whether Aᴴy is clearly smoother than a white signal would make it."""
    system, flat = model.system, model.system.flat_response

    def roughness(y: Array) -> float:
        back = system.adjoint(y - flat * (inner(flat, y) / (energy(flat) or 1)))
        return sum(energy(np.diff(back, axis=axis)) for axis in system.space.grid_axes) / (energy(back) or 1)

    white = system.forward(system.confined(gaussian(np.random.default_rng(0), system.shape, system.dtype)))
    # A random operator spreads even a few measurements over every sample.
    samples = system.unknowns if system.traits.looks_random else min(system.measurements, system.unknowns)
    chance = 5 / np.sqrt(samples)
    return bool(roughness(model.y) < (1 - np.clip(chance, least_gain, 0.5)) * roughness(white))
