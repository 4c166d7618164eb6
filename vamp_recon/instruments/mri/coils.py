"""What the two MRI kinds share: the coils' maps and their noise."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.instruments.base import Correction, Fields, Instrument, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.mri.coil_noise import uneven_noise
from vamp_recon.instruments.mri.lineup import lineup
from vamp_recon.instruments.mri.refined_maps import MapChanges
from vamp_recon.instruments.mri.slips import CAUSES, slips
from vamp_recon.instruments.mri.spikes import leave_out_spikes, leave_out_zeros
from vamp_recon.instruments.mri.texture import with_texture
from vamp_recon.instruments.noise_floor import noise_floor
from vamp_recon.instruments.reading import Context, Reading
from vamp_recon.instruments.unexplained import Outliers
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.recon.fitting.nuisance import Nuisance
from vamp_recon.recon.scan import Scan, Traits

VALIDATION_SHARE, _LEAST_STEP = 0.08, 6  # of the readouts, and between those that may be held out
_FEW_COILS, _MOST_LOST = 8, 0.01  # compression stops there; and of a pixel's signal power


def traits(operator: CoilOperator, readouts: Array, eligible: Array, shift_invariant: bool = False) -> Traits:
    """`readouts` numbers each sample's readout, in order across k-space; `eligible` samples may be held out."""
    choices = np.unique(readouts[eligible])
    step = max(round(len(choices) / (VALIDATION_SHARE * len(np.unique(readouts)))), _LEAST_STEP)
    return Traits(
        looks_random=False,
        causes=CAUSES,
        shift_invariant=shift_invariant,
        support=None
        if operator.maps is None
        else np.broadcast_to(np.any(operator.maps, axis=0), operator.signal_shape),
        holdout_shape=(1, operator.measurement_shape[1]),
        validation_mask=(eligible & np.isin(readouts, choices[step // 2 :: step]))[None],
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
    """Whiten the coils by their covariance in outer k-space, where that is noise and not fine detail."""
    operator, y = reference.operator, reference.y
    assert isinstance(operator, CoilOperator)
    if reference.likelihood.variance is not None or operator.maps is None or len(y) == 1:
        return lambda _: None
    measured = y.any(axis=0)
    if (found := uneven_noise(y[:, measured], operator.frequency[measured], operator.maps)) is None:
        return lambda _: None
    relative, modes = found
    span = relative.max() / relative.min()
    whitener = ((modes / np.sqrt(relative)) @ modes.conj().T).astype(y.dtype)
    return _combining(operator, whitener, f"whitened the {len(y)} coils, whose noise varies {span:.3g}-fold among them")


@lru_cache(2)  # so that one problem after another shares it, and its set-up
def _combined(operator: CoilOperator, mixing: bytes, dtype: np.dtype[Any], count: int) -> CoilOperator:
    return operator.combined(np.frombuffer(mixing, dtype).reshape(count, -1))


def _combining(operator: CoilOperator, mixing: Array, note: str) -> Callable[[Scan], tuple[Scan, str]]:
    combined = _combined(operator, mixing.tobytes(), mixing.dtype, len(mixing))
    return lambda scan: (replace(scan, operator=combined, y=mixing.astype(scan.y.dtype) @ scan.y), note)


def _fit_compression(reference: Scan) -> Callable[[Scan], tuple[Scan, str] | None]:
    """Keep the strongest combinations of many coils, as long as every pixel keeps nearly all of its signal."""
    operator = reference.operator
    assert isinstance(operator, CoilOperator)
    if operator.maps is None or len(operator.maps) <= _FEW_COILS or reference.likelihood.weights.ndim:
        return lambda _: None
    maps = operator.maps.reshape(len(operator.maps), -1)[:, :: operator.maps[0].size // 2**14 + 1].astype(complex)
    maps = maps[:, maps.any(axis=0)]
    maps /= np.linalg.norm(maps, axis=0)
    mixing = np.linalg.eigh(maps @ maps.conj().T)[1][:, ::-1].conj().T
    kept = np.quantile(np.cumsum(abs(mixing @ maps) ** 2, axis=0), 0.02, axis=1)
    if (count := max(int(np.argmax(kept > 1 - _MOST_LOST)) + 1, _FEW_COILS)) > 0.8 * len(maps):
        return lambda _: None
    note = f"compressed the {len(maps)} coils to {count}, which keep {kept[count - 1]:.1%} of the signal"
    return _combining(operator, mixing[:count].astype(reference.y.dtype), note)


def unfold(scan: Scan) -> Scan:
    """Solve for an image under each set of maps, and return their root sum of squares with the first's phase."""
    assert isinstance(scan.operator, CoilOperator)
    if scan.operator.second_maps is None:
        return scan

    def joined(signal: Array) -> Array:
        first, second = np.split(signal, 2)
        return scan.output(np.hypot(abs(first), abs(second)) * np.where(first == 0, 1, np.sign(first)))

    unfolded, share = _unfolded(scan.operator), np.any(scan.operator.second_maps, axis=0).mean()
    note = f"used a second set of coil maps in {share:.0%} of the field of view, where it folds over"
    return replace(scan, operator=unfolded, as_measured=(unfolded, scan.y), output=joined, notes=(*scan.notes, note))


_unfolded = lru_cache(1)(CoilOperator.unfolded)  # so that the items of a batch share it


def _by_line(operator: CoilOperator, residual: Array) -> tuple[str, Array]:
    """NaN for a line that was not measured. Lines run along the last axis, unless only the one before is whole."""
    mask, squares = operator.mask, np.zeros(operator.mask.shape)
    squares[mask] = np.mean(abs(operator.layout.pack(residual)) ** 2, axis=0)
    axis = -2 if mask.ndim > 1 and mask.all(-2).any() and not mask.all(-1).any() else -1
    return "line", np.sqrt(squares.sum(axis) / np.where(mask.any(axis), mask.sum(axis), np.nan)).ravel()


def maps_of(operator: CoilOperator) -> Array | None:
    """Of the receiver's coils, however they have been combined."""
    if (maps := operator.maps) is None:
        return None
    maps = maps if operator.mixing is None else np.tensordot(np.linalg.pinv(operator.mixing), maps, 1)
    if operator.is_unfolded:
        return np.stack(np.split(maps, 2, axis=1))
    return maps if operator.second_maps is None else np.stack([maps, operator.second_maps])


CORRECTIONS = (
    Correction("zeros", leave_out_zeros),
    Correction("outliers", leave_out_spikes),
    Correction("whiten", _fit_whitening, shared=True),
    Correction("compress", _fit_compression, shared=True),
)


def _nuisances() -> tuple[Nuisance, ...]:
    return Outliers(has_coils=True), MapChanges()


def simulated_maps(design: Design) -> Array | None:
    """Smooth maps of loops around the field of view, with unit norm at each pixel."""
    if design.coils == 1:
        return None
    *depth, down, across = np.meshgrid(
        *(np.linspace(-1, 1, n) for n in design.shape[design.is_series :]), indexing="ij"
    )
    loops = 1.5 * np.exp(2j * np.pi * np.arange(design.coils) / design.coils)
    maps = np.array(
        [np.exp((-1) ** coil * sum(depth) / 2) / (across + 1j * down - loop + 0.1j) for coil, loop in enumerate(loops)]
    )
    return (maps / np.linalg.norm(maps, axis=0)).astype(np.complex64)


def instrument(
    kind: str,
    read: Callable[[Context], Reading],
    own_traits: Callable[[Any], Traits],
    simulate: Callable[[Design, np.random.Generator], tuple[Fields, Any]],
) -> Instrument:
    return Instrument(
        read,
        own_traits,
        CORRECTIONS,
        estimate_noise,
        noise_in,
        noise_shows=True,
        lineup=lineup,
        nuisances=_nuisances,
        slips=slips,
        last_step=with_texture,
        simulations={kind: Simulation(simulate, 0.25, stored_as=np.complex64)},
        pose=unfold,
        by_readout=_by_line,
        maps_of=maps_of,
    )
