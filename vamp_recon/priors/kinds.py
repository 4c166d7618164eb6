"""Each kind of prior: where it applies, and the solver that suits it."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any

from vamp_recon.arrays import Array
from vamp_recon.denoisers import mixture
from vamp_recon.denoisers.base import Level
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import Model
from vamp_recon.recon.prior import Prior
from vamp_recon.recon.solvers import cooling
from vamp_recon.recon.solvers.auto_cg import AutoTunedCg
from vamp_recon.recon.solvers.base import Report, Solver
from vamp_recon.recon.solvers.cooling import CooledDouglasRachford
from vamp_recon.recon.solvers.fallback import VampWithFallback, Watch
from vamp_recon.recon.solvers.gaussian import ByCg, BySvd
from vamp_recon.recon.solvers.local_scales import LocalScales
from vamp_recon.recon.solvers.richardson_lucy import RichardsonLucy
from vamp_recon.recon.solvers.spike_slab.sampler import SamplerState, SpikeSlabSampler, is_within_reach
from vamp_recon.recon.solvers.warm_cg import WarmCg
from vamp_recon.recon.survey import Survey
from vamp_recon.settings import Settings


@dataclass(frozen=True)
class Tikhonov(Prior):
    """Gaussian, on the values or on their differences."""

    is_gaussian = True

    def continues(self, other: Prior) -> bool:
        return False

    def solver(self, model: Model, settings: Settings) -> Solver:
        if model.system.is_small:
            return BySvd(model, self.needs_order)
        return ByCg(model, self.needs_order, settings.cg_max_iter)


@dataclass(frozen=True)
class PlugAndPlay(Prior):
    """Any denoiser, under VAMP or the symmetric step."""

    has_strength = True

    def applies(self, survey: Survey) -> bool:
        return survey.model.is_image or super().applies(survey)

    def continues(self, other: Prior) -> bool:
        return other.has_strength and (self == other or not (self.starts_cold or other.starts_cold))

    def solver(self, model: Model, settings: Settings) -> Solver:
        if not model.is_image:
            return _for_curves(
                model, settings, replace(cooling.FOR_CURVES, patient_ratio=cooling.FOR_IMAGES.patient_ratio), True
            )
        steps, rule = settings.cg_max_iter, cooling.FOR_IMAGES
        if not model.system.traits.can_hold_out:  # it is scored by its residual, which few steps leave too high
            rule = replace(rule, cg=Limits(10, 0.05))
        block_a = WarmCg(model, steps, Limits(20, 0.03), hard=None, steadies=False)
        watch = Watch(most_over_expected=3, most_strikes=2, circling=0.8**2)
        return _vamp(block_a, watch, CooledDouglasRachford(model, rule, steps, is_smooth=True), settings)


@dataclass(frozen=True)
class Peaks(PlugAndPlay):
    """Near a baseline, but for peaks that are several samples wide."""

    has_strength, pools_scales = False, True

    def continues(self, other: Prior) -> bool:
        return False

    def solver(self, model: Model, settings: Settings) -> Solver:
        is_exact = model.system.is_small and len(model.system.shape) == 1
        return LocalScales(model) if is_exact else super().solver(model, settings)


@dataclass(frozen=True)
class Mixture(Prior):
    """A learned mixture on single samples. Spikes must find their places from a cold start."""

    is_separable = is_sparse = True

    def solver(self, model: Model, settings: Settings) -> Solver:
        return _for_curves(model, settings, cooling.FOR_CURVES, False)

    def inclusion(self, model: Model, state: Any, report: Report) -> Array:
        level = Level(report.var_to_denoiser * model.strength**2, nonnegative=model.nonnegative)
        return mixture.inclusion(report.noisy, level, richer=self.ladder[-1] == "gm")


@dataclass(frozen=True)
class SpikeSlab(Prior):
    is_sparse = True

    def applies(self, survey: Survey) -> bool:
        return is_within_reach(survey.model.system) and not survey.model.is_image and survey.has_alike_columns

    def solver(self, model: Model, settings: Settings) -> Solver:
        return SpikeSlabSampler(model)

    def inclusion(self, model: Model, state: SamplerState, report: Report) -> Array:
        return state.mean("inclusion").reshape(model.system.shape)


@dataclass(frozen=True)
class Multiplicative(Prior):
    def applies(self, survey: Survey) -> bool:
        return survey.model.counts is not None

    def solver(self, model: Model, settings: Settings) -> Solver:
        return RichardsonLucy(model)


def _for_curves(model: Model, settings: Settings, rule: cooling.Cooling, is_smooth: bool) -> Solver:
    """A healthy run on spikes takes larger steps early on, so only repeated growth counts as failure."""
    block_a = WarmCg(model, settings.cg_max_iter, Limits(20, 0.1), hard=Limits(80, 0.02), steadies=True)
    return _vamp(
        block_a, Watch(patience=20), CooledDouglasRachford(model, rule, settings.cg_max_iter, is_smooth), settings
    )


def _vamp(block_a: WarmCg, watch: Watch, symmetric: CooledDouglasRachford, settings: Settings) -> Solver:
    model = symmetric.model
    if settings.cg_drop is not None:
        tuned = AutoTunedCg(model, settings.cg_drop, settings.cg_max_iter or AutoTunedCg.most_steps)
        return VampWithFallback(model, tuned, replace(watch, patience=None, circling=inf), symmetric)
    if model.is_image and not model.system.traits.looks_random:
        return symmetric
    return VampWithFallback(model, block_a, watch, symmetric)
