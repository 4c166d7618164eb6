"""Priors by name, and the lineup for an instrument that has none of its own."""

from dataclasses import replace

from vamp_recon.priors.kinds import Mixture, Multiplicative, Peaks, PlugAndPlay, SpikeSlab, Tikhonov
from vamp_recon.recon.prior import Ladder, Lineup, Prior
from vamp_recon.recon.survey import Survey
from vamp_recon.space import Space

_FLATTERED = 1.1  # the odds against a prior whose score leaves out the scales that it learns

SMOOTH = Tikhonov(("smooth",), preference=0, needs_order=True)
RIDGE = Tikhonov(("ridge",), preference=1)
SPIKE_SLAB = SpikeSlab(("spike-slab",), preference=2)
TV = PlugAndPlay(("tv",), preference=3, needs_order=True)
WAVELETS = PlugAndPlay(("l1wav",), preference=4, needs_order=True)
MIXTURE = Mixture(("gm",), preference=5)
PEAKS = Peaks(("peaks",), preference=5, odds=_FLATTERED, is_screened=True, needs_order=True)
RICHARDSON_LUCY = Multiplicative(("rl",), preference=6)
USERS = 7  # in order of preference
_LIKELIEST, LIKELY = -2, -1  # for an image
_UNLIKELY = 3  # the odds against a prior that goes against the survey
_BY_LADDER = {prior.ladder: prior for prior in (SMOOTH, RIDGE, SPIKE_SLAB, MIXTURE, PEAKS, RICHARDSON_LUCY)}


def prior_named(ladder: Ladder) -> Prior:
    if all(isinstance(name, str) for name in ladder) and ladder in _BY_LADDER:
        return _BY_LADDER[ladder]
    return Mixture(ladder) if all(name in ("bg", "gm") for name in ladder) else PlugAndPlay(ladder)


def patch_priors(space: Space) -> list[Prior]:
    """The likeliest first, and the others screened. On a moving grid, the quick forms end as well as the full ones."""
    names = ["bm3d-fast"]
    if len(space.grid_axes) == 3 and min(space.shape) > 1:
        names = ["bm4d-series"] if space.axes[0] == "t" else ["bm4d-fast"] * (min(space.shape) >= 4) + names
    return [PlugAndPlay((name,), LIKELY, is_screened=name != names[0]) for name in names]


def screened(*priors: Prior) -> tuple[Prior, ...]:
    return tuple(replace(prior, is_screened=True) for prior in priors)


def unlikely(*priors: Prior) -> tuple[Prior, ...]:
    return tuple(replace(prior, odds=_UNLIKELY) for prior in screened(*priors))


def around(survey: Survey, *likely: Prior) -> tuple[Prior, ...]:
    """An image's priors: these, with the Gaussian and the sparse ones."""
    if survey.is_smooth:
        # Only held-out measurements show that a few grey levels in the right places fit y by chance.
        return SMOOTH, RIDGE, *likely, *screened(WAVELETS), *(screened if survey.model.held_out else unlikely)(MIXTURE)
    return RIDGE, replace(MIXTURE, preference=_LIKELIEST), *likely, *screened(WAVELETS)


def usual_lineup(survey: Survey) -> Lineup:
    if survey.model.is_image:
        return Lineup(around(survey, replace(TV, preference=LIKELY), *patch_priors(survey.model.system.space)))
    sparse = unlikely(SPIKE_SLAB, MIXTURE) if survey.is_against_spikes else (SPIKE_SLAB, MIXTURE)
    return Lineup((SMOOTH, RIDGE, TV, WAVELETS, *sparse, PEAKS))


def default_ladder(space: Space, is_smooth: bool) -> Ladder:
    """For the papers' algorithms, which try no other. Their grid stays still, so a quick form gets its full one."""
    name = str(patch_priors(space)[0].ladder[0]) if space.is_image else "l1wav" if is_smooth else "gm"
    return (name, name.removesuffix("-fast")) if name.endswith("-fast") else (name,)
