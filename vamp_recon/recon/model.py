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
from vamp_recon.recon.likelihood import LEAST_MEAN, Emission
from vamp_recon.recon.noise_level import NoiseLevel, freedom
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.system import System
from vamp_recon.settings import Settings

_REHEARSAL_SHARE = 0.1
_LEAST_REHEARSED = 100  # held-out measurements; with fewer, their error is mostly chance


@dataclass(frozen=True)
class Holdout:
    """Measurements that a solver does not fit."""

    operator: Operator
    y: Array
    held: Array
    scale: float  # one unit of the solver's y, in these units
    gain: float  # of the solver's operator over this one
    measure: Callable[[Array, Array, Array], float]  # see `Gaussian.noise_in`
    whiten: Callable[..., Array] | None = None  # so that stripes do not drown the error
    weights: Array | bool = True

    def _misses(self, x: Array) -> Array:
        """0 at the measurements that are not held out."""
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


@dataclass(frozen=True)
class Model:
    system: System
    y: Array
    noise: NoiseLevel
    nonnegative: bool
    signal_unit: float  # one unit of x here, in the user's units
    noise_unit: float  # the same for a noise variance
    output: Callable[[Array], Array]
    column_scales: Array | None  # a further unit for each unknown
    probes: int  # operator calls spent on the columns' norms
    notes: tuple[str, ...]
    strength: float  # scales the denoiser's σ
    holdout: Holdout | None = None
    rehearsal: "Model | None" = None  # the same with a share held out, on which to judge priors and noise levels
    rehearsed: Holdout | None = None  # in a rehearsal, that share
    counts: tuple[Array, float, float] | None = (
        None  # of photons: each one's weight, the dark level, and the noise variance
    )

    @property
    def is_image(self) -> bool:
        return self.system.space.is_image

    def setup_calls(self, with_spectrum: bool) -> int:
        """A batch sets its operator up once, but those calls count for every item that needs them."""
        return self.probes + self.system.setup_calls + (self.system.spectrum.calls if with_spectrum else 0)

    def first_noise_var(self, unexplained: float) -> float:
        return self.noise.first(unexplained, self.system.measurements)

    def next_noise_var(self, noise_var: float, fitted: Array, variance: float) -> float:
        if self.noise.given is not None:
            return noise_var
        unfitted = freedom(self.system, noise_var, variance)
        learned = self.noise.next(self.system, self.y, noise_var, fitted, unfitted)
        if self.rehearsed is None or self.noise.shows:
            return learned
        # An image can fit few measurements errors and all, so only unseen ones show how large those errors are.
        self.system.calls += 1
        return max(learned, self.rehearsed.noise_in(fitted) * unfitted)

    def in_own_units(self, signal: Array) -> Array:
        """A signal of the solver's, as the user is to get it."""
        if self.column_scales is not None:
            signal = np.multiply(signal, self.column_scales, dtype=signal.dtype)
        if self.system.unseen is not None:
            signal = np.where(self.system.unseen, 0, signal)
        return self.output(signal) * self.signal_unit


class ModelMaker:
    """Makes the Model of each item of a batch, keeping its System for as long as the operator stays the same."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._systems: dict[object, tuple[tuple[object, ...], System]] = {}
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
        pseudo_y, weights = likelihood.pseudo_data(scan.y)
        scan = replace(scan, y=pseudo_y)
        noise_weights = weights
        if scan.usable is not None:
            weights = weights * scan.usable
        held, rehearsed = self._held_out(scan, rehearse)
        if held is not None:
            weights = weights * ~held

        parts = 2 if scan.y.dtype.kind == "c" and not scan.is_complex else 1
        system, y, fewer_y = self._prepared(scan, weights, rehearsed, parts)
        scale = (energy(y) / system.trace) ** 0.5 or 1.0
        unit = scan.unit * scale

        def holdout(operator: Operator, y: Array, mask: Array, whiten: Callable[..., Array] | None = None) -> Holdout:
            return Holdout(
                on_numbers_like(operator.only(mask), y),
                y,
                np.broadcast_to(mask, y.shape),
                scale,
                system.gain,
                likelihood.noise_in,
                whiten,
            )

        noise = NoiseLevel(
            given=None if likelihood.variance is None else likelihood.variance / parts / unit / unit,
            bound=None if likelihood.bound is None else likelihood.bound / parts / scale**2,
            least=(1e-10 if is_single(y.dtype) else 1e-14) * system.trace / system.measurements,
            shows=likelihood.shows,
            noise_in=likelihood.noise_in if parts == 1 else partial(_noise_in_pairs, likelihood.noise_in),
        )
        model = Model(
            system=system,
            y=y / scale,
            noise=noise,
            nonnegative=scan.nonnegative,
            signal_unit=unit * system.gain,
            noise_unit=parts * unit * unit,
            output=scan.output,
            column_scales=scan.operator.scales if isinstance(scan.operator, EvenColumns) else None,
            probes=probes,
            notes=scan.notes + _unseen_note(system),
            strength=self._settings.strength,
            holdout=None if held is None else holdout(*scan.as_measured, held),
        )
        if isinstance(likelihood, Emission) and scan.nonnegative:
            dark = max(likelihood.dark_level, LEAST_MEAN * likelihood.gain)  # or a ratio of counts has no bound
            counts = weights.astype(y.dtype), dark / scale, likelihood.gain / scan.unit / scale**2
            model = replace(model, counts=counts)
        if rehearsed is None or system.fewer is None:
            return model
        scored = rehearsed if scan.usable is None else rehearsed & scan.usable
        unseen = holdout(scan.operator, scan.y, scored, scan.whiten)
        unseen = replace(unseen, weights=noise_weights.astype(y.real.dtype))
        return replace(
            model, rehearsal=replace(model, system=system.fewer, y=fewer_y / scale, probes=0, rehearsed=unseen)
        )

    def _prepared(self, scan: Scan, weights: Array, rehearsed: Array | None, parts: int) -> tuple[System, Array, Array]:
        """The System, its y, and its rehearsal's y."""
        operator, rows, y = _whitened(scan, weights, parts)
        fewer = None if rehearsed is None else _whitened(scan, weights * ~rehearsed, parts)
        arrays = (weights, rehearsed, scan.traits.support)
        key = (
            scan.operator,
            scan.whiten,
            y.dtype,
            parts,
            *(each is None or (each.shape, each.tobytes()) for each in arrays),
        )
        if (slot := isinstance(scan.operator, EvenColumns)) not in self._systems or self._systems[slot][0] != key:
            self._systems[slot] = (
                key,
                System(operator, scan.traits, rows, y.dtype, self._settings.seed, fewer and fewer[:2]),
            )
        return self._systems[slot][1], y, fewer[2] if fewer else y

    def _held_out(self, scan: Scan, rehearse: bool) -> tuple[Array | None, Array | None]:
        """Masks of what --holdout keeps aside, and of what the rehearsal does."""
        settings, shape = self._settings, scan.traits.holdout_shape or scan.y.shape
        groups = prod(shape)
        if settings.holdout and groups < 2:
            raise InputError("--holdout needs at least two measurements, or two views in CT")
        held = max(1, round(settings.holdout * groups)) if settings.holdout else 0
        if not (held or rehearse):
            return None, None
        rank = np.random.default_rng([settings.seed, 3]).permutation(groups).reshape(shape)
        rehearsed = rank >= (1 - _REHEARSAL_SHARE) * groups if scan.traits.rehearsed is None else scan.traits.rehearsed
        rehearsed = rehearsed & (rank >= held) if held else rehearsed
        enough = rehearse and rehearsed.mean() * scan.y.size >= _LEAST_REHEARSED
        return rank < held if held else None, rehearsed if enough else None


def _whitened(scan: Scan, weights: Array, parts: int) -> tuple[Operator, Array, Array]:
    """The operator, the rows that count and y, with white noise; for a real signal, in this many real `parts`."""
    operator, y = on_numbers_like(scan.operator, scan.y), scan.y
    rows = np.broadcast_to(weights > 0, y.shape)
    if weights.ndim:
        operator, y = Weighted(operator, weights.astype(y.real.dtype)), (y * weights).astype(y.dtype)
    if scan.whiten is not None:
        whiten = partial(scan.whiten, rows=rows)
        operator, y = Filtered(operator, whiten), whiten(y)
    if parts == 2:
        return OnRealSignals(operator), np.stack([rows, rows], -1), as_pairs(y)
    return operator, rows, y


def _unseen_note(system: System) -> tuple[str, ...]:
    if system.unseen is None or not system.traits.is_arbitrary:
        return ()
    return (f"no measurement sees {system.unseen.sum()} of the unknowns, which are 0; the kind `mask` fills in holes",)


def _noise_in_pairs(noise_in: Callable[[Array, Array, Array], float], residual: Array, y: Array, rows: Array) -> float:
    return noise_in(from_pairs(residual), from_pairs(y), rows[..., 0]) / 2
