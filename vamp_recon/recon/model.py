"""A problem in the solver's terms: white noise, one precision, and a signal of about unit size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from vamp_recon.arrays import Array, energy, is_single
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Filtered, OnRealSignals, Weighted, as_pairs, from_pairs, on_numbers_like
from vamp_recon.recon.columns import EvenColumns, with_even_columns
from vamp_recon.recon.noise_level import NoiseLevel
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.system import System
from vamp_recon.settings import Settings

_REHEARSAL_SHARE = 0.1
_LEAST_REHEARSED = 60  # held-out measurements; with fewer, their error is mostly chance


@dataclass(frozen=True)
class Holdout:
    """Measurements that a solver does not fit."""

    operator: Operator
    y: Array
    held: Array
    scale: float  # one unit of the solver's y, in these units
    gain: float  # of the solver's operator over this one
    whiten: Callable[..., Array] | None = None  # so that stripes do not drown the error

    def _misses(self, x: Array) -> Array:
        residual = self.operator.forward(x).astype(complex) * (self.scale * self.gain) - self.y
        return (residual if self.whiten is None else self.whiten(residual, rows=self.held))[self.held]

    def error(self, x: Array) -> float:
        """‖A x − y‖/‖y‖ over them."""
        return (energy(self._misses(x)) / max(energy(self.y[self.held].astype(complex)), 1e-300)) ** 0.5

    def mean_miss(self, x: Array) -> float:
        """In the solver's units. Beside `error`, it is less ruled by a few sharp edges."""
        return float(abs(self._misses(x)).mean()) / self.scale


@dataclass(frozen=True)
class Model:
    system: System
    y: Array
    noise: NoiseLevel
    nonnegative: bool
    signal_unit: float  # one unit of x here, in the user's units
    noise_unit: float  # the same for a noise variance
    field_of_view: tuple[slice, ...]
    column_scales: Array | None  # a further unit for each unknown
    setup_calls: int  # beyond the System's own
    notes: tuple[str, ...]
    holdout: Holdout | None = None
    rehearsal: "Model | None" = None  # the same with a share held out, on which to choose the noise level

    @property
    def is_image(self) -> bool:
        return self.system.space.is_image

    def first_noise_var(self, unexplained: float) -> float:
        return self.noise.first(unexplained, self.system.measurements)

    def next_noise_var(self, noise_var: float, fitted: Array, variance: float, least_freedom: float) -> float:
        return self.noise.next(self.system, self.y, noise_var, fitted, variance, least_freedom)

    def in_own_units(self, signal: Array) -> Array:
        """A signal of the solver's, as the user is to get it."""
        if self.column_scales is not None:
            signal = np.multiply(signal, self.column_scales, dtype=signal.dtype)
        if self.system.unseen is not None:
            signal = np.where(self.system.unseen, 0, signal)
        return signal[self.field_of_view] * self.signal_unit


class ModelMaker:
    """Makes the Model of each item of a batch, keeping its System for as long as the operator stays the same."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._systems: dict[bool, tuple[tuple[object, ...], System]] = {}
        self._evened: tuple[Operator, Operator, int] | None = None

    def __call__(self, scan: Scan, even_columns: bool = False, rehearse: bool = False) -> Model:
        """`even_columns` suits a prior on single samples, for which rescaling each one changes little.

        With `rehearse`, the model also has a share of y held out, if there is enough of it.
        """
        likelihood, probes = scan.likelihood, 0
        if even_columns and scan.traits.is_arbitrary:
            if self._evened is None or self._evened[0] is not scan.operator:
                self._evened = scan.operator, *with_even_columns(scan.operator, self._settings.seed)
            _, evened, probes = self._evened
            scan = replace(scan, operator=evened, as_measured=(evened, scan.as_measured[1]))
        pseudo_y, weights = likelihood.pseudo_data(scan.y, scan.y)
        scan = replace(scan, y=pseudo_y)
        if scan.usable is not None:
            weights = weights * scan.usable
        held, rehearsed = self._held_out(scan, rehearse)
        if held is not None:
            weights = weights * ~held

        parts = 2 if scan.y.dtype.kind == "c" and not scan.is_complex else 1
        system, y = self._prepared(scan, weights, parts)
        scale = (energy(y) / system.trace) ** 0.5 or 1.0
        unit = scan.unit * scale

        def holdout(operator: Operator, y: Array, mask: Array, whiten: Callable[..., Array] | None = None) -> Holdout:
            return Holdout(on_numbers_like(operator, y), y, np.broadcast_to(mask, y.shape), scale, system.gain, whiten)

        noise = NoiseLevel(
            given=None if likelihood.variance is None else likelihood.variance / parts / unit / unit,
            physical=None if likelihood.floor is None else likelihood.floor / parts / scale**2,
            least=(1e-10 if is_single(y.dtype) else 1e-14) * system.trace / system.measurements,
            noise_in=likelihood.noise_in if parts == 1 else partial(_noise_in_pairs, likelihood.noise_in),
            shows=likelihood.shows,
        )
        model = Model(
            system=system,
            y=y / scale,
            noise=noise,
            nonnegative=scan.nonnegative,
            signal_unit=unit * system.gain,
            noise_unit=parts * unit * unit,
            field_of_view=scan.field_of_view,
            column_scales=scan.operator.scales if isinstance(scan.operator, EvenColumns) else None,
            setup_calls=probes,
            notes=scan.notes + _unseen_note(system),
            holdout=None if held is None else holdout(*scan.as_measured, held),
        )
        if rehearsed is None:
            return model
        fewer, y = self._prepared(scan, weights * ~rehearsed, parts, system)
        scored = rehearsed if scan.usable is None else rehearsed & scan.usable
        unseen = holdout(scan.operator, scan.y, scored, scan.whiten)
        return replace(model, rehearsal=replace(model, system=fewer, y=y / scale, holdout=unseen))

    def _prepared(self, scan: Scan, weights: Array, parts: int, like: System | None = None) -> tuple[System, Array]:
        operator, y = on_numbers_like(scan.operator, scan.y), scan.y
        rows = np.broadcast_to(weights > 0, y.shape)
        if weights.ndim:
            operator, y = Weighted(operator, weights.astype(y.real.dtype)), (y * weights).astype(y.dtype)
        if scan.whiten is not None:
            whiten = partial(scan.whiten, rows=rows)
            operator, y = Filtered(operator, whiten), whiten(y)
        if parts == 2:
            operator, y, rows = OnRealSignals(operator), as_pairs(y), np.stack([rows, rows], -1)
        slot, key = like is None, (scan.operator, scan.whiten, y.dtype, parts, weights.shape, weights.tobytes())
        if slot not in self._systems or self._systems[slot][0] != key:
            self._systems[slot] = key, System(operator, scan.traits, rows, y.dtype, self._settings.seed, like)
        return self._systems[slot][1], y

    def _held_out(self, scan: Scan, rehearse: bool) -> tuple[Array | None, Array | None]:
        """Masks of what --holdout keeps aside, and of what the rehearsal does."""
        settings, shape = self._settings, scan.traits.holdout_shape or scan.y.shape
        groups = prod(shape)
        if settings.holdout and groups < 2:
            raise InputError("--holdout needs at least two measurements, or two views in CT")
        held = max(1, round(settings.holdout * groups)) if settings.holdout else 0
        rehearsed = round(_REHEARSAL_SHARE * groups)
        if not rehearse or rehearsed * scan.y.size < _LEAST_REHEARSED * groups:
            rehearsed = 0
        if not held + rehearsed:
            return None, None
        rank = np.random.default_rng([settings.seed, 3]).permutation(groups).reshape(shape)
        return rank < held if held else None, rank >= groups - rehearsed if rehearsed else None


def _unseen_note(system: System) -> tuple[str, ...]:
    if system.unseen is None or not system.traits.is_arbitrary:
        return ()
    return (f"no measurement sees {system.unseen.sum()} of the unknowns, which are 0; the kind `mask` fills in holes",)


def _noise_in_pairs(noise_in: Callable[[Array, Array, Array], float], residual: Array, y: Array, rows: Array) -> float:
    return noise_in(from_pairs(residual), from_pairs(y), rows[..., 0]) / 2
