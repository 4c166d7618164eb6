"""A problem in the solver's terms: white noise, one precision, and a signal of about unit size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from vamp_recon.arrays import Array, energy, float_type, is_image, is_single
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator, Scan
from vamp_recon.operators.wrappers import Filtered, OnComplexSignals, OnRealSignals, Weighted, as_pairs
from vamp_recon.recon.columns import EvenColumns, with_even_columns
from vamp_recon.recon.problem import Problem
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
    noise_var: float | None  # as given
    physical_noise_var: float | None  # estimated from y, where none was given
    least_noise_var: float  # what rounding leaves of noiseless data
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
        return is_image(self.system.shape)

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

    def __call__(self, problem: Problem, even_columns: bool = False) -> Model:
        """`even_columns` suits a prior on single samples, for which rescaling each one changes little."""
        settings, probes = self._settings, 0
        stated = problem.noise_var if settings.noise_var is None else settings.noise_var
        complex_data = problem.operator.is_complex or problem.y.dtype.kind == "c"
        single = problem.operator.single or is_single(problem.y.dtype)
        y = problem.operator.pack(problem.y).astype(float_type(False, complex_data))
        peak = float(abs(y).max()) or 1.0
        scan = problem.operator.condition((y / peak).astype(float_type(single, complex_data)), stated is not None)
        if even_columns:
            if self._evened is None or self._evened[0] is not scan.operator:
                self._evened = scan.operator, *with_even_columns(scan.operator, settings.seed)
            scan, probes = replace(scan, operator=self._evened[1]), self._evened[2]
        physical = scan.operator.estimate_noise(scan.y) if stated is None else None
        noise_var, weights = (None, np.ones(())) if stated is None else _whitening(problem.operator, stated)
        if scan.usable is not None:
            weights = weights * scan.usable
        held, rehearsed = self._held_out(scan.operator, noise_known=stated is not None)
        if held is not None:
            weights = weights * ~held

        parts = 2 if complex_data and not problem.is_complex else 1
        system, y = self._prepared(scan, weights, parts)
        scale = (energy(y) / system.trace) ** 0.5 or 1.0
        whole = _on_own_numbers(scan)

        def holdout(mask: Array, whiten: Callable[..., Array] | None = None) -> Holdout:
            mask = np.broadcast_to(mask if scan.usable is None else mask & scan.usable, scan.y.shape)
            return Holdout(whole, scan.y, mask, scale, system.gain, whiten)

        model = Model(
            system=system,
            y=y / scale,
            noise_var=None if noise_var is None else noise_var / parts / (peak * scale) / (peak * scale),
            physical_noise_var=None if physical is None else physical / parts / scale**2,
            least_noise_var=(1e-10 if single else 1e-14) * system.trace / system.measurements,
            nonnegative=problem.nonnegative,
            signal_unit=peak * scale * system.gain,
            noise_unit=parts * (peak * scale) * (peak * scale),
            field_of_view=scan.field_of_view,
            column_scales=scan.operator.scales if isinstance(scan.operator, EvenColumns) else None,
            setup_calls=probes,
            notes=scan.notes + _unseen_note(system),
            holdout=None if held is None else holdout(held),
        )
        if rehearsed is None:
            return model
        fewer, y = self._prepared(scan, weights * ~rehearsed, parts, system)
        return replace(
            model, rehearsal=replace(model, system=fewer, y=y / scale, holdout=holdout(rehearsed, scan.whiten))
        )

    def _prepared(self, scan: Scan, weights: Array, parts: int, like: System | None = None) -> tuple[System, Array]:
        operator, y = _on_own_numbers(scan), scan.y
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
            self._systems[slot] = key, System(operator, rows, y.dtype, self._settings.seed, like)
        return self._systems[slot][1], y

    def _held_out(self, operator: Operator, noise_known: bool) -> tuple[Array | None, Array | None]:
        """Masks of what --holdout keeps aside, and of what the search for the noise level does."""
        settings, shape = self._settings, operator.holdout_shape()
        groups = prod(shape)
        if settings.holdout and groups < 2:
            raise InputError("--holdout needs at least two measurements, or two views in CT")
        held = max(1, round(settings.holdout * groups)) if settings.holdout else 0
        rehearsed = round(_REHEARSAL_SHARE * groups)
        if (
            noise_known
            or operator.noise_shows
            or not is_image(operator.signal_shape)
            or settings.algorithm != "cg-vamp"
            or settings.cg_drop is not None
            or rehearsed * prod(operator.measurement_shape) < _LEAST_REHEARSED * groups
        ):
            rehearsed = 0
        if not held + rehearsed:
            return None, None
        rank = np.random.default_rng([settings.seed, 3]).permutation(groups).reshape(shape)
        return rank < held if held else None, rank >= groups - rehearsed if rehearsed else None


def _unseen_note(system: System) -> tuple[str, ...]:
    if system.unseen is None or not system.operator.is_arbitrary:
        return ()
    return (f"no measurement sees {system.unseen.sum()} of the unknowns, which are 0; the kind `mask` fills in holes",)


def _on_own_numbers(scan: Scan) -> Operator:
    return (
        OnComplexSignals(scan.operator) if scan.y.dtype.kind == "c" and not scan.operator.is_complex else scan.operator
    )


def _whitening(operator: Operator, noise_var: float | Array) -> tuple[float, Array]:
    """A typical variance, and the weights that give it to every measurement."""
    if np.ndim(noise_var) == 0:
        return float(noise_var), np.ones(())
    variances = operator.pack(np.broadcast_to(noise_var, operator.data_shape)).astype(float)
    if variances.min() == variances.max():
        return float(variances.flat[0]), np.ones(())
    typical = float(np.median(variances[variances > 0]))
    return typical, np.sqrt(typical / np.maximum(variances, 1e-4 * typical))
