"""Gradients that lag the receiver, so that a radial or spiral scan's samples lie elsewhere than it says."""

from dataclasses import replace
from functools import lru_cache, partial
from math import inf
from operator import itemgetter

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.instruments.mri.espirit import espirit
from vamp_recon.instruments.mri.self_calibration import fourier_rows, gridded_centre, pooled
from vamp_recon.operators.nufft import Nufft, NufftSeries
from vamp_recon.recon.fitting.nuisance import Fit, Nuisance
from vamp_recon.recon.scan import Scan

_RADIUS, _GRID = 4, 14  # in steps of k-space: of the samples that are fitted, and the side of the grid that holds them
_MOST_SAMPLES, _MOST_FRAMES = 1024, 4
_LEAST_READOUT = 16  # samples
_GAIN = 0.15  # of the residual there: what the first step must take off
_STEPS, _STARTS = 8, 3
_USUAL = 4  # samples. Far larger delays can part the samples so that any image fits them
_FAR_OFF, _TRIED = 0.01, range(-6, 7)  # a residual of this share of y calls for a search, over these delays


def _starts_at_centre(coords: Array) -> bool:
    return bool(abs(coords[..., 0, :]).max() < 0.5)


def _moved(coords: Array, delays: Array) -> Array:
    """Each axis as it is so many samples later. Beyond its ends a readout goes straight on, but none leaves 0 early."""
    length = coords.shape[-2]
    times = np.arange(length)[:, None] + delays[:2]
    times = times.clip(0) if _starts_at_centre(coords) else times
    before = np.broadcast_to(np.clip(np.floor(times), 0, length - 2).astype(int), coords.shape)
    first, second = (np.take_along_axis(coords, before + each, -2) for each in (0, 1))
    return first + (second - first) * (times - before) + delays[2] * np.gradient(coords, axis=-2)[..., ::-1]


def _shifts(coords: Array) -> Array:
    """(3, ..., 2): how each sample moves with a unit of each delay."""
    down, across = np.moveaxis(np.gradient(coords, axis=-2), -1, 0)
    return np.moveaxis(np.array([[down, 0 * down], [0 * down, across], [across, down]]), 1, -1)


def _unexplained(samples: Array, points: Array, shifts: Array) -> tuple[Array, Array]:
    """What no image can explain of each coil's samples, and of its slopes with the delays. It needs no maps."""
    matrix = fourier_rows(points, (_GRID, _GRID))
    gram = matrix.conj().T @ matrix
    inverse = np.linalg.inv(gram + 1e-7 * gram.trace().real / _GRID * np.eye(len(gram)))

    def left(values: Array) -> Array:
        return values - matrix @ (inverse @ (matrix.conj().T @ values))

    images = inverse @ (matrix.conj().T @ samples)
    places = (np.indices((_GRID, _GRID)).reshape(2, -1, 1) - _GRID // 2) * (-2j * np.pi / _GRID)
    slopes = np.einsum("dpa,apc->dpc", shifts, matrix @ (places * images))
    spare = max(1 - np.vdot(inverse, gram).real / len(points), 1e-3)  # or delays that part the samples would win
    return left(samples).ravel() / spare**0.5, left(slopes).reshape(len(shifts), -1) / spare**0.5


def _linearised(operator: Nufft | NufftSeries, y: Array, is_usable: Array, delays: Array) -> tuple[float, Array, float]:
    """The central samples' unexplained share, Gauss-Newton's step, and what share of that it gains."""
    moved = _moved(operator.coords, delays)
    points, shifts = moved[operator.mask], _shifts(moved)[:, operator.mask]
    # A spiral that is taken to be far ahead would keep too few samples there to contradict each other.
    places = operator.coords[operator.mask] if _starts_at_centre(operator.coords) else points
    is_central = is_usable & (np.linalg.norm(places, axis=1) < _RADIUS)
    frames = np.nonzero(operator.mask)[0] * isinstance(operator, NufftSeries)
    chosen = np.unique(np.linspace(0, frames[-1], _MOST_FRAMES).round())
    groups = [np.flatnonzero(is_central & (frames == frame))[:_MOST_SAMPLES] for frame in chosen]
    if min(map(len, groups)) < 2 * np.pi * _RADIUS**2:  # too few to contradict each other
        return inf, np.zeros(3), 0.0
    parts = [_unexplained(y[:, each].T, points[each], shifts[:, each]) for each in groups]
    residual, slopes = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    step = np.linalg.lstsq((slopes.conj() @ slopes.T).real, (slopes.conj() @ residual).real, rcond=1e-6)[0]
    left = energy(residual) or 1e-30
    return left / (sum(energy(y[:, each]) for each in groups) or 1), step, energy(step @ slopes) / left


class GradientDelays(Nuisance):
    """Of y, of x, and from each to the other in an oblique slice; in samples by which the trajectory is ahead."""

    correction, field, changes_operator, restarts = "delays", "gradient_delays", True, True
    screens_itself, least_gain = True, 0.2  # new maps alone can gain a little

    def applies(self, scan: Scan) -> bool:
        operator = scan.operator
        assert isinstance(operator, Nufft | NufftSeries)
        readouts = operator.mask.shape[isinstance(operator, NufftSeries) :]
        return len(readouts) > 1 and readouts[-1] >= _LEAST_READOUT and not operator.is_unfolded

    def applied(self, scan: Scan, values: Array) -> Scan:
        operator = scan.operator
        assert isinstance(operator, Nufft | NufftSeries)
        samples = scan.y.astype(np.complex64).tobytes() if operator.has_own_maps else b""
        delayed = _delayed(operator, tuple(values.tolist()), samples)
        support = None if delayed.maps is None else np.broadcast_to(np.any(delayed.maps, axis=0), delayed.signal_shape)
        return replace(scan, operator=delayed, traits=replace(scan.traits, support=support))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        operator = fit.scan.operator
        assert isinstance(operator, Nufft | NufftSeries)
        is_usable = np.broadcast_to(fit.weights > 0, fit.scan.y.shape)[0]
        linearised = partial(_linearised, operator, fit.scan.y, is_usable)
        first, _, gain = linearised(np.zeros(3))
        if first == inf or (gain < _GAIN and first < _FAR_OFF):
            return None
        starts = sorted((linearised(np.array([each, each, 0.0]))[0], each) for each in _TRIED)[:_STARTS]
        found = []
        for start in dict.fromkeys([0, *(each for _, each in starts)]):
            delays = np.array([start, start, 0.0])
            for _ in range(_STEPS):
                left, step, gain = linearised(delays)
                if gain < 1e-3:
                    break
                delays = delays + step.clip(-1, 1)
            found.append((left * (1 + energy(delays) / _USUAL**2), delays))
        left, delays = min(found, key=itemgetter(0))
        return (delays, fit.signal) if left < (1 - _GAIN) * first else None

    def note(self, scan: Scan, values: Array) -> str:
        return "fitted gradient delays of {:+.2f} samples in y, {:+.2f} in x and {:+.2f} between them".format(*values)


@lru_cache(1)
def _delayed(operator: Nufft | NufftSeries, delays: tuple[float, ...], samples: bytes) -> Nufft | NufftSeries:
    """Maps that came from the centre of k-space are found again, from these `samples`."""
    coords, maps = _moved(operator.coords, np.array(delays)), operator.maps
    if samples:
        y = np.frombuffer(samples, np.complex64).reshape(operator.measurement_shape)
        points = coords[operator.mask]
        y = pooled(y, points, np.nonzero(operator.mask)[0]) if isinstance(operator, NufftSeries) else y
        maps = espirit([gridded_centre(y, points, operator.image_shape[-2:])], operator.image_shape[-2:])[0]
    return operator.at(coords).with_maps(maps)
