"""Measurements that a solver does not fit: those that --holdout keeps aside, and those on which priors are scored."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.system import CallCounter
from vamp_recon.settings import Settings

_VALIDATION_SHARE = 0.1
_LEAST_VALIDATED = 40  # held-out measurements; with fewer, their error is mostly chance


@dataclass(frozen=True)
class Holdout:
    operator: Operator
    y: Array
    held: Array
    scale: float  # one unit of the solver's y, in these units
    gain: float  # of the solver's operator over this one
    measure: Callable[[Array, Array, Array], float]  # see `Gaussian.noise_in`
    counter: CallCounter
    whiten: Callable[..., Array] | None = None  # so that stripes do not drown the error
    weights: Array | bool = True

    def _misses(self, x: Array) -> Array:
        """0 at the measurements that are not held out."""
        self.counter.calls += 1
        x = x + 0j if self.y.dtype.kind == "c" != x.dtype.kind else x  # a real signal may give complex measurements
        residual = (self.operator.forward(x) * (self.scale * self.gain) - self.y) * (self.held * self.weights)
        return residual if self.whiten is None else self.whiten(residual, rows=self.held)

    def error(self, x: Array) -> float:
        """‖A x − y‖/‖y‖ over them."""
        return (energy(self._misses(x).astype(complex)) / max(energy(self.y[self.held].astype(complex)), 1e-300)) ** 0.5

    def misses(self, x: Array) -> Array:
        """In the solver's units."""
        return self._misses(x)[self.held].astype(np.result_type(self.y, float)) / self.scale

    def score(self, x: Array) -> float:
        """The mean miss, squared. Beside `error`, it is less ruled by a few sharp edges."""
        return float(abs(self.misses(x)).mean()) ** 2

    def noise_in(self, x: Array) -> float:
        return self.measure(self._misses(x) / self.scale, self.y, self.held)


def held_out_masks(scan: Scan, settings: Settings, validate: bool) -> tuple[Array | None, Array | None]:
    """Of what --holdout keeps aside, and of what priors are scored on, if that is asked for and there is enough."""
    shape, own = scan.traits.holdout_shape or scan.y.shape, scan.traits.validation_mask
    groups = prod(shape)
    if settings.holdout and groups < 2:
        raise InputError("--holdout needs at least two measurements, or two views in CT")
    held = max(1, round(settings.holdout * groups)) if settings.holdout else 0
    if not (held or validate):
        return None, None
    rank = np.random.default_rng([settings.seed, 3]).permutation(groups).reshape(shape)
    scored = rank >= (1 - _VALIDATION_SHARE) * groups if own is None else own
    scored = scored & (rank >= held) if held else scored
    is_enough = validate and scored.mean() * scan.y.size >= _LEAST_VALIDATED
    return rank < held if held else None, scored if is_enough else None
