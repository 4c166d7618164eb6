"""The direction of a rotation axis from whole frames, which show a lean that is too large for single rows to.

They are compared at their best shift, since a tilt series drifts.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.fft
from scipy import ndimage

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import RawScan
from vamp_recon.instruments.request import Request
from vamp_recon.operators.tomograph import is_full_turn

_SIDE, _LEAST_SIDE = 64, 24  # of the binned frames
_VIEWS, _AVERAGED = 7, 36  # that are compared, and that stand for a full turn
_HALF_TURN = np.deg2rad(174)
_ALIKE = 0.7  # the least agreement about a true axis
_PLAINLY = 0.5  # of the disagreement about a likelier one
_GAIN, _FLAT_GAIN = 0.01, 0.05  # the least that the agreement must rise by, for a lean and for a horizontal axis

Agreement = Callable[[float], float]  # of the frames with an axis that leans by so many degrees


def _turned(frame: Array, degrees: float) -> Array:
    """So that a line which leans by this much stands upright."""
    return np.asarray(ndimage.rotate(frame, -degrees, reshape=False, order=1))


def _correlation(first: Array, second: Array) -> float:
    """At the best shift, to a fraction of a pixel."""
    shape = [scipy.fft.next_fast_len(3 * length // 2, True) for length in first.shape]
    products = scipy.fft.irfftn(scipy.fft.rfftn(first, shape) * scipy.fft.rfftn(second, shape).conj(), shape)
    best = np.unravel_index(products.argmax(), products.shape)
    peak = top = products[best]
    for axis in range(first.ndim):
        before, after = (np.roll(products, step, axis)[best] for step in (1, -1))
        peak += (before - after) ** 2 / (8 * (2 * top - before - after) or np.inf)
    return float(2 * peak / (np.sum(first**2) + np.sum(second**2) or 1))


def _profiles(frames: Array, degrees: float) -> Array:
    return np.array([_turned(frame, degrees).sum(axis=1) for frame in frames])


def _by_mirror(frames: Array, degrees: float) -> float:
    """The first and the last face each other, and so are mirror images about the axis."""
    return _correlation(_turned(frames[0], degrees), _turned(frames[-1], degrees)[:, ::-1])


def _by_common_line(frames: Array, degrees: float) -> float:
    """Summed across the axis, every view gives one profile."""
    profiles = _profiles(frames, degrees)
    return float(np.mean([_correlation(*pair) for pair in zip(profiles, profiles[_VIEWS // 2 :], strict=False)]))


def _best(agreement: Agreement, middle: float) -> float:
    best = max(middle + np.arange(-45, 45, 3.0), key=agreement)
    return float(max(best + np.arange(-2, 2.1, 0.25), key=agreement))


def _beats(agreement: Agreement, degrees: float, likelier: float, gain: float) -> bool:
    new, old = agreement(degrees), agreement(likelier)
    return new > max(_ALIKE, old + gain) and 1 - new < _PLAINLY * (1 - old)


def _details(raw: RawScan, request: Request, views: Array) -> Array:
    """Those frames, binned, without their shading, and with room to be turned."""
    frame = raw.projections.shape[1:]
    binning = max(min(max(frame) // _SIDE, min(frame) // _LEAST_SIDE), 1)
    values = "integrals" if raw.flats is None else request.values  # without flat fields, they are taken as they are
    detector = Detector(raw, replace(request, slices=None, columns=None, bin=binning, values=values, notes=[]))
    detector.learn_values(counts := detector.read(raw.projections, views))
    frames = detector.converted(counts, slice(None))
    fine, coarse = (ndimage.gaussian_filter(frames, (0, width, width), mode="nearest") for width in (1.2, 3))
    # Corners leave the frame as it turns, so only what lies within its ellipse is compared.
    down, across = (np.linspace(-1, 1, length) for length in detector.shape)
    details = (fine - coarse) * np.clip(4 * (1 - np.hypot(down[:, None], across)), 0, 1)
    return np.pad(details, [(0, 0), *([(max(detector.shape) - length + 1) // 2] * 2 for length in detector.shape)])


def rough_lean(raw: RawScan, request: Request) -> float | None:
    """In degrees, from −45 to 135; or None unless the data plainly show one."""
    (count, *frame), turned = raw.projections.shape, raw.angles - raw.angles.min()
    is_full = is_full_turn(raw.angles)
    if not _LEAST_SIDE <= min(frame) >= max(frame) / 4 or count < _VIEWS or raw.row_pitch or raw.is_batch:
        return None
    if raw.distances and not is_full:
        return None
    wanted = (
        np.arange(_AVERAGED) * 2 * np.pi / _AVERAGED if is_full else np.linspace(0, min(turned.max(), np.pi), _VIEWS)
    )
    frames = _details(raw, request, abs(np.exp(1j * turned) - np.exp(1j * wanted[:, None])).argmin(axis=1))
    if is_full:  # the mean view is its own mirror image, in any beam
        frames = frames.mean(axis=0, keepdims=True)
    has_opposites = is_full or turned.max() > _HALF_TURN
    upright = _best(agreement := partial(_by_mirror if has_opposites else _by_common_line, frames), 0)
    # A symmetric sample has a second mirror line, at right angles, and an offset scan shows only that one.
    if raw.may_lie_flat and not is_full and _beats(agreement, flat := _best(agreement, 90), upright, _FLAT_GAIN):
        # One that is the same all along an upright axis has no profile there to agree, nor one that changes.
        changes = [_profiles(frames, degrees).std(axis=0).mean() for degrees in (flat, 0)]
        if has_opposites or changes[0] < changes[1] / 2:
            return flat
    return upright if has_opposites and _beats(agreement, upright, 0, _GAIN) else None
