"""Denoisers by name. Each one's libraries are imported only when it is asked for."""

from dataclasses import replace
from functools import partial

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Denoiser, Estimator, Level
from vamp_recon.denoisers.constraints import CONSTRAINTS, Constraint, Tuner
from vamp_recon.denoisers.gaussian import tune_ridge, tune_smooth
from vamp_recon.denoisers.mixture import tune_mixture
from vamp_recon.denoisers.planes import RealDenoiser, by_parts, by_planes
from vamp_recon.errors import InputError
from vamp_recon.space import Space
from vamp_recon.user_code import call_user_code, load_function, names_code

# Nanoseconds a sample, as `calibrate` measures them on one thread. Only their ratios matter.
COSTS = {
    "ridge": 3.0,
    "smooth": 20.0,
    "bg": 30.0,
    "gm": 40.0,
    "tv": 40.0,
    "l1wav": 30.0,
    "peaks": 150.0,
    "bm3d-fast": 180.0,
    "bm3d": 500.0,
    "bm4d-fast": 550.0,
    "bm4d": 1200.0,
    "bm4d-series": 730.0,
    "bm3d-ref": 40000.0,
}
_USER_COST = 2000.0


def _tune_user_function(name: str, function: RealDenoiser, _: Array, level: Level) -> Estimator:
    def in_own_units(noisy: Array, sigma: float) -> Array:
        result = np.asarray(call_user_code(f"denoiser {name}", function, noisy * level.unit, sigma * level.unit))
        if result.shape != noisy.shape or result.dtype.kind not in "fiu":
            raise InputError(
                f"denoiser {name} returned {result.dtype} of shape {result.shape}; "
                f"it must return real numbers of its input's shape, {noisy.shape}"
            )
        return (result / level.unit).astype(noisy.dtype)

    return lambda noisy: by_parts(in_own_units, noisy, level.variance**0.5)


def _tune_mean(parts: list[Denoiser], noisy: Array, level: Level) -> Estimator:
    estimators = [part.tune(noisy, level) for part in parts]
    return lambda values: np.mean([estimator(values) for estimator in estimators], axis=0)


def _block_matching(name: str, space: Space) -> Tuner:
    if name == "bm3d-ref":
        from vamp_recon.denoisers.bm3d_package import import_package, package_bm3d

        import_package()
        return lambda _, level: partial(by_planes, package_bm3d, space, sigma=level.variance**0.5)
    from vamp_recon.denoisers.bm3d.geometry import CUBES, FAST, FAST_CUBES, FULL
    from vamp_recon.denoisers.bm3d.stages import bm3d, bm4d

    profile = {"bm3d": FULL, "bm3d-fast": FAST, "bm4d": CUBES, "bm4d-fast": FAST_CUBES}[name]

    def tune(_: Array, level: Level) -> Estimator:
        sigma = level.variance**0.5
        if name.startswith("bm4d"):
            return partial(by_parts, partial(bm4d, profile=profile, turn=level.turn), sigma=sigma)
        return partial(by_planes, partial(bm3d, profile=profile, turn=level.turn), space, sigma=sigma)

    return tune


def constrained(denoiser: Denoiser, constraints: tuple[Constraint, ...], space: Space) -> Denoiser:
    for each in constraints:
        denoiser = Denoiser(f"{denoiser.name}+{each.name}", partial(each.wrap, denoiser.tune, space), denoiser.cost)
    return denoiser


def make_denoiser(choice: str | RealDenoiser, space: Space) -> Denoiser:
    """A denoiser for signals in this space, from its name or from a function f(noisy, sigma)."""
    if callable(choice) or names_code(choice):
        name = choice if isinstance(choice, str) else getattr(choice, "__name__", "function")
        function = load_function(choice) if isinstance(choice, str) else choice
        return Denoiser(name, partial(_tune_user_function, name, function), _USER_COST)
    if choice == "rl":  # the solver of that name ends on a denoiser
        return replace(make_denoiser({1: "l1wav", 2: "bm3d", 3: "bm4d"}[len(space.grid_axes)], space), name=choice)
    base, plus, constraint = choice.rpartition("+")
    if ((plus and constraint == "time") or choice == "bm4d-series") and space.axes[0] != "t":
        raise InputError(f"--denoisers: {choice} needs a series, with t first in /operator/axes")
    if plus and constraint in CONSTRAINTS:
        return constrained(make_denoiser(base, space), (CONSTRAINTS[constraint],), space)
    if choice == "spike-slab":  # its solver draws the support itself; `predict` and AMP get the same prior's denoiser
        return replace(make_denoiser("bg", space), name=choice)
    if choice not in COSTS:
        raise InputError(f"--denoisers: no denoiser is called {choice!r}; use {', '.join(COSTS)} or module:function")
    if choice in ("bg", "gm"):
        return Denoiser(choice, partial(tune_mixture, richer=choice == "gm"), COSTS[choice])
    if choice in ("ridge", "smooth"):
        return Denoiser(choice, tune_ridge if choice == "ridge" else partial(tune_smooth, space=space), COSTS[choice])
    if choice == "tv":
        from vamp_recon.denoisers.total_variation import total_variation

        return Denoiser(
            choice, lambda _, level: partial(total_variation, sigma=level.variance**0.5, space=space), COSTS[choice]
        )
    if choice == "l1wav":
        from vamp_recon.denoisers.wavelet import tune_wavelet

        return Denoiser(choice, partial(tune_wavelet, space=space), COSTS[choice])
    if choice == "peaks":
        from vamp_recon.denoisers.peaks import tune_peaks

        return Denoiser(choice, partial(tune_peaks, space=space), COSTS[choice])
    if len(space.grid_axes) < 2:
        raise InputError(f"--denoisers: {choice} needs an image, but the signal is 1-D; set /operator/shape, or use gm")
    if choice == "bm4d-series":  # cubes follow motion and components follow contrast, so their errors differ
        parts = [make_denoiser(name, space) for name in ("bm4d-fast", "bm3d-fast+time")]
        return Denoiser(choice, partial(_tune_mean, parts), COSTS[choice])
    if choice.startswith("bm4d") and len(space.grid_axes) < 3:
        raise InputError(f"--denoisers: {choice} needs a volume or a series, but the signal is an image; use bm3d")
    return Denoiser(choice, _block_matching(choice, space), COSTS[choice])
