"""What the two MRI kinds share: the coils' maps and their noise."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.instruments.base import Correction
from vamp_recon.instruments.mri.spikes import leave_out_spikes, leave_out_zeros
from vamp_recon.instruments.noise_floor import noise_floor
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.recon.scan import Scan, Traits

_OUTER_SHARE = 0.15  # of the samples, farthest from the centre of k-space, that stand for noise
REHEARSED_SHARE, _LEAST_STEP = 0.08, 6  # of the readouts, and between those that may be held out
_LEAST_RIDGE = 0.02  # of the mean variance, added to every coil so that a quiet one is not trusted without limit


def traits(operator: CoilOperator, readouts: Array, eligible: Array, shift_invariant: bool = False) -> Traits:
    """`readouts` numbers each sample's readout, in order across k-space; `eligible` samples may be held out."""
    choices = np.unique(readouts[eligible])
    step = max(round(len(choices) / (REHEARSED_SHARE * len(np.unique(readouts)))), _LEAST_STEP)
    return Traits(
        looks_random=False,
        shift_invariant=shift_invariant,
        support=None if operator.maps is None else np.any(operator.maps, axis=0),
        holdout_shape=(1, operator.measurement_shape[1]),
        rehearsed=(eligible & np.isin(readouts, choices[step // 2 :: step]))[None],
        has_phase=True,
    )


def estimate_noise(operator: CoilOperator, y: Array) -> float | None:
    measured = y.any(axis=0)
    return (
        noise_floor(np.mean(abs(y[:, measured]) ** 2, axis=0), operator.frequency[measured]) if measured.any() else None
    )


def noise_in(residual: Array, y: Array, rows: Array) -> float:
    """By the median: the maps' errors gather in the centre of k-space, where the signal dwarfs them."""
    return float(np.median(abs(residual[rows]) ** 2) / np.log(2))


def _fit_whitening(reference: Scan) -> Callable[[Scan], tuple[Scan, str] | None]:
    """Whiten the coils by their covariance in outer k-space, as far as that is noise and not signal."""
    operator, y = reference.operator, reference.y
    assert isinstance(operator, CoilOperator)
    outer = y[:, operator.frequency >= np.quantile(operator.frequency, 1 - _OUTER_SHARE)].astype(complex)
    is_known = reference.likelihood.variance is not None
    if is_known or operator.maps is None or len(y) == 1 or outer.shape[1] < 16 * len(y):
        return lambda _: None
    if not (noise := estimate_noise(operator, y)):
        return lambda _: None
    variances, modes = np.linalg.eigh(outer @ outer.conj().T / outer.shape[1])
    ridge = max((variances.mean() / noise - 1) ** 2, _LEAST_RIDGE)
    relative = (variances / variances.mean() + ridge) / (1 + ridge)
    whitener = ((modes / np.sqrt(relative)) @ modes.conj().T).astype(y.dtype)
    whitened = copy(operator)
    whitened.maps = np.tensordot(whitener, operator.maps, 1)
    note = f"whitened the {len(y)} coils, whose noise variances span a factor of {relative[-1] / relative[0]:.3g}"
    return lambda scan: (replace(scan, operator=whitened, y=whitener.astype(scan.y.dtype) @ scan.y), note)


CORRECTIONS = (
    Correction("zeros", leave_out_zeros),
    Correction("outliers", leave_out_spikes),
    Correction("whiten", _fit_whitening, shared=True),
)


def simulated_maps(design: Design) -> Array | None:
    """Smooth maps of loops around the field of view, with unit norm at each pixel."""
    if design.coils == 1:
        return None
    down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in design.plane()), indexing="ij")
    loops = 1.5 * np.exp(2j * np.pi * np.arange(design.coils) / design.coils)
    maps = 1 / (across + 1j * down - loops[:, None, None] + 0.1j)
    return (maps / np.linalg.norm(maps, axis=0)).astype(np.complex64)
