"""A problem once its instrument has prepared it: all that the solvers may know of where y came from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vamp_recon.arrays import Array, Shape
from vamp_recon.operators.base import Operator
from vamp_recon.recon.likelihood import Gaussian

if TYPE_CHECKING:
    from vamp_recon.recon.prior import Prior


@dataclass(frozen=True)
class Traits:
    """What an instrument knows of its operator beyond the map itself."""

    looks_random: bool = True  # plain VAMP is worth trying on images
    shift_invariant: bool = False  # AᴴA is close to a convolution, which then preconditions CG
    is_arbitrary: bool = False  # nothing is known of its columns, which may be 0 or of any norm
    shrinks_mean: bool = False  # see `CommonMean`
    may_miss_pixels: bool = False  # and those that it does are to come out as 0, not to be filled in
    cost: float = 10.0  # recorded nanoseconds an unknown, for the calls of one iteration; beside `Denoiser.cost`
    calls_spent: int = 0  # on checking it
    support: Array | None = None  # the pixels that it can see, if the signal is known to be 0 beyond them
    holdout_shape: Shape | None = None  # measurements are held out together along the axes that are 1 here
    validation_mask: Array | None = None  # of those on which to score an image's priors, if not a random tenth
    has_wedge: bool = False  # of directions that are not measured at all
    can_hold_out: bool = True  # holding measurements out leaves a problem like the real one
    seeks_outliers: bool = False  # by their neighbours, so the residual need not be searched for them
    unseen_share: float = 0.0  # an error that no fit can show, over the signal's power
    areas: Array | None = None  # where measurements crowd, the share of each in what they measure together
    implied_error: Callable[[Array, Array, float], float] | None = None  # of (A x, the residual, the noise variance)
    fresh_noise_in: Callable[[Array, Array], float] = lambda *_: 0.0  # of (residual, y): what is surely noise
    causes: str = "the operator"  # what to check, if y contradicts the model
    is_one_sided: bool = False  # as under partial Fourier, where only a smooth phase can fill the other side


@dataclass(frozen=True)
class Scan:
    operator: Operator
    y: Array  # packed, in the solver's precision, and divided by `unit`
    unit: float
    as_measured: tuple[Operator, Array]  # the same two before any correction, on the same grid
    traits: Traits
    likelihood: Gaussian
    nonnegative: bool
    is_complex: bool  # whether the signal is
    usable: Array | None = None  # a mask of the measurements to trust; broadcasts to them
    whiten: Callable[..., Array] | None = None  # of (values, rows=those in use); self-adjoint
    output: Callable[[Array], Array] = lambda signal: signal  # the signal that was asked for, from the operator's
    direct: Callable[["Scan"], tuple[Array, Array]] | None = None  # see `Direct`
    prior: "Prior | None" = None  # one that has been found to hold, so that no other need be tried
    notes: tuple[str, ...] = ()  # what was done, for the user
