"""A problem in the solver's terms: white noise, one precision, and a signal of about unit size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, is_single
from vamp_recon.operators.base import Operator
from vamp_recon.operators.wrappers import Filtered, OnRealSignals, Weighted, as_pairs, from_pairs, on_numbers_like
from vamp_recon.recon.columns import EvenColumns, with_even_columns
from vamp_recon.recon.holdout import Holdout, held_out_masks
from vamp_recon.recon.likelihood import LEAST_MEAN, Emission
from vamp_recon.recon.noise_level import NoiseLevel, residual_dof
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.system import CallCounter, System
from vamp_recon.settings import Settings

_RESTART = 4  # over the power of the largest misses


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
    validation: "Model | None" = None  # the same with a share held out, on which to score priors and noise levels
    held_out: Holdout | None = None  # in such a model, that share
    along_mean: complex = 0.0  # uᴴy, where the system has a `CommonMean`
    site: Callable[[Array], tuple[System, Array, complex]] | None = None  # `system`, `y` and that, about an estimate
    counts: tuple[Array, float, float] | None = (
        None  # of photons: each one's weight, the dark level, and the noise variance
    )

    @property
    def is_image(self) -> bool:
        return self.system.space.is_image

    @property
    def hides_noise(self) -> bool:
        """Whether y alone cannot tell noise from a rough signal, as under a square or wide matrix."""
        system = self.system
        is_open = self.noise.given is None and not self.is_image
        return is_open and system.traits.is_arbitrary and system.measurements <= system.unknowns

    def about(self, estimate: Array) -> "Model":
        """The model for the next iteration, with the likelihood expanded about this estimate."""
        if self.site is None:
            return self
        system, y, along_mean = self.site(estimate)
        return replace(self, system=system, y=y, along_mean=along_mean)

    def measuring(self, signal: Array, noise_var: float, rng: np.random.Generator) -> "Model":
        """The same model with simulated measurements of this signal, whose noise level it is told."""
        system, mean = self.system, self.system.common_mean
        return replace(
            self,
            y=system.forward(signal) + gaussian(rng, self.y.shape, system.dtype) * system.rows * noise_var**0.5,
            along_mean=np.vdot(mean.right, signal).item() if mean else 0.0,
            noise=replace(self.noise, given=noise_var),
            holdout=None,
            validation=None,
            site=None,
        )

    def with_mean_restored(self, estimate: Array) -> Array:
        mean = self.system.common_mean
        return mean.restored(estimate, self.along_mean, self.nonnegative) if mean else estimate

    def restart_variance(self, estimate: Array) -> float:
        """That at which a denoiser removes the largest errors that held-out measurements show."""
        assert self.held_out is not None
        squares = abs(self.held_out.misses(estimate)) ** 2
        return _RESTART * float(squares @ squares / (squares.sum() or 1)) / self.system.spectrum.typical

    def setup_calls(self, with_spectrum: bool) -> int:
        """A batch sets its operator up once, but those calls count for every item that needs them."""
        return self.probes + self.system.setup_calls + (self.system.spectrum.calls if with_spectrum else 0)

    def first_noise_var(self, unexplained: float) -> float:
        return self.noise.first(unexplained, self.system.measurements)

    def next_noise_var(self, noise_var: float, fitted: Array, variance: float) -> float:
        if self.noise.given is not None:
            return max(self.noise.given, self.noise.least)
        dof = residual_dof(self.system, noise_var, variance)
        learned = self.noise.next(self.system, self.y, noise_var, fitted, dof)
        if self.held_out is None or self.noise.shows:
            return learned
        # An image can fit few measurements errors and all, so only unseen ones show how large those errors are.
        return max(learned, self.held_out.noise_in(self.with_mean_restored(fitted)) * dof)

    def in_own_units(self, signal: Array) -> Array:
        """A signal of the solver's, as the user is to get it."""
        if self.column_scales is not None:
            signal = np.multiply(signal, self.column_scales, dtype=signal.dtype)
        if self.system.unseen is not None:
            signal = np.where(self.system.unseen, 0, signal)
        return self.output(signal) * self.signal_unit


class ModelMaker:
    """Makes the Model of each item of a batch, keeping its System for as long as the operator stays the same."""

    def __init__(self, settings: Settings, counter: CallCounter | None = None, near: System | None = None) -> None:
        """Operators that differ little from the one in `near` borrow its set-up."""
        self._settings, self.counter, self._near = settings, counter or CallCounter(), near
        self._systems: dict[object, tuple[tuple[object, ...], System]] = {}
        self._evened: tuple[Operator, Operator, int] | None = None

    def __call__(self, scan: Scan, even_columns: bool = False, validate: bool = False) -> Model:
        """`even_columns` suits a prior on single samples, for which rescaling each one changes little.

        With `validate`, the model also has a share of y held out, if there is enough of it.
        """
        likelihood, probes = scan.likelihood, 0
        if even_columns and scan.traits.is_arbitrary:
            if self._evened is None or self._evened[0] is not scan.operator:
                self._evened = scan.operator, *with_even_columns(scan.operator, self._settings.seed)
            _, evened, probes = self._evened
            scan = replace(scan, operator=evened, as_measured=(evened, scan.as_measured[1]))
        shrinks_mean = scan.traits.is_arbitrary and not self._settings.is_plain
        measured, (pseudo_y, noise_weights) = scan.y, likelihood.site(scan.y)
        scan = replace(scan, y=pseudo_y, traits=replace(scan.traits, shrinks_mean=shrinks_mean))
        held, scored = held_out_masks(scan, self._settings, validate)
        used = np.ones((), bool) if scan.usable is None else scan.usable
        used = used if held is None else used & ~held
        weights = noise_weights * used

        parts = 2 if scan.y.dtype.kind == "c" and not scan.is_complex else 1
        system = self._system(scan, weights, scored, parts)
        y, along_mean = _data(system, scan, weights, parts)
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
                self.counter,
                whiten,
            )

        def site(first: System, rows: Array, estimate: Array) -> tuple[System, Array, complex]:
            self.counter.calls += 1
            signal = estimate.astype(measured.dtype) * (scale * first.gain)
            values, new_weights = likelihood.site(measured, on_numbers_like(scan.operator, measured).forward(signal))
            now = first
            if not np.array_equal(new_weights, noise_weights):
                now = self._made(scan, new_weights * rows, parts, like=first)
            y, along_mean = _data(now, replace(scan, y=values), new_weights * rows, parts)
            return now, y / scale, along_mean / scale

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
            along_mean=along_mean / scale,
            site=None if likelihood.is_quadratic else partial(site, system, used),
        )
        if isinstance(likelihood, Emission) and scan.nonnegative:
            dark = max(likelihood.dark_level, LEAST_MEAN * likelihood.gain)  # or a ratio of counts has no bound
            counts = weights.astype(y.dtype), dark / scale, likelihood.gain / scan.unit / scale**2
            model = replace(model, counts=counts)
        if scored is None or system.validation is None:
            return model
        unseen = holdout(scan.operator, scan.y, scored if scan.usable is None else scored & scan.usable, scan.whiten)
        y, along_mean = _data(system.validation, scan, weights * ~scored, parts)
        fewer = replace(
            model,
            system=system.validation,
            y=y / scale,
            probes=0,
            held_out=replace(unseen, weights=noise_weights.astype(y.real.dtype)),
            along_mean=along_mean / scale,
            site=model.site and partial(site, system.validation, used & ~scored),
        )
        return replace(model, validation=fewer)

    def _system(self, scan: Scan, weights: Array, scored: Array | None, parts: int) -> System:
        arrays = (each is None or (each.shape, each.tobytes()) for each in (weights, scored, scan.traits.support))
        key = scan.operator, scan.whiten, scan.y.dtype, parts, *arrays
        if (slot := isinstance(scan.operator, EvenColumns)) not in self._systems or self._systems[slot][0] != key:
            system = self._made(scan, weights, parts)
            system.validation = None if scored is None else self._made(scan, weights * ~scored, parts, like=system)
            self._systems[slot] = key, system
        return self._systems[slot][1]

    def _made(self, scan: Scan, weights: Array, parts: int, like: System | None = None) -> System:
        """With white noise; for a real signal under complex measurements, in two real `parts`."""
        operator, real = on_numbers_like(scan.operator, scan.y), scan.y.real.dtype
        rows = np.broadcast_to(weights > 0, scan.y.shape)
        if weights.ndim:
            operator = Weighted(operator, weights.astype(real))
        if scan.whiten is not None:
            operator = Filtered(operator, partial(scan.whiten, rows=rows))
        if parts == 2:
            operator, rows = OnRealSignals(operator), np.stack([rows, rows], -1)
        if self._near and not (self._near.is_exact or self._near.is_small):
            return self._near.with_operator(operator, rows)
        dtype = real if parts == 2 else scan.y.dtype
        return System(operator, scan.traits, rows, dtype, self._settings.seed, self.counter, like)


def _data(system: System, scan: Scan, weights: Array, parts: int) -> tuple[Array, complex]:
    """y as this System takes it, and its part along the columns' common mean."""
    y = (scan.y * weights).astype(scan.y.dtype) if weights.ndim else scan.y
    if scan.whiten is not None:
        y = scan.whiten(y, rows=np.broadcast_to(weights > 0, y.shape))
    y, mean = as_pairs(y) if parts == 2 else y, system.common_mean
    return (mean.shrunk(y), np.vdot(mean.left, y).item()) if mean else (y, 0.0)


def _unseen_note(system: System) -> tuple[str, ...]:
    if system.unseen is None or not system.traits.is_arbitrary:
        return ()
    return (f"no measurement sees {system.unseen.sum()} of the unknowns, which are 0; the kind `mask` fills in holes",)


def _noise_in_pairs(noise_in: Callable[[Array, Array, Array], float], residual: Array, y: Array, rows: Array) -> float:
    return noise_in(from_pairs(residual), from_pairs(y), rows[..., 0]) / 2
