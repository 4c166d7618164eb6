"""The direction of a rotation axis that is far from upright, in a file that does not give it.

Whole frames are compared at their best shift, since a tilt series drifts.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.fft
from scipy import ndimage

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.detector import Detector
from vamp_recon.instruments.ct.raw import RawScan
from vamp_recon.instruments.request import Request

_SIDE, _LEAST_SIDE, _VIEWS = 64, 24, 7  # of the binned frames; and how many are compared
_HALF_TURN = np.deg2rad([174, 186])  # a longer scan may be an offset one, whose opposite views hardly overlap
_ALIKE, _PLAINLY = 0.7, 0.3  # the agreement along the axis, and by how much that must beat an upright one's


def _turned(frame: Array, degrees: float) -> Array:
    """So that a line which leans by this much stands upright, with 0 beyond the frame."""
    return np.asarray(ndimage.rotate(frame, -degrees, reshape=False, order=1))


def _agreement(first: Array, second: Array) -> float:
    """Their correlation at the best shift."""
    shape = [2 * length for length in first.shape]
    products = scipy.fft.irfftn(scipy.fft.rfftn(first, shape) * scipy.fft.rfftn(second, shape).conj(), shape)
    return float(2 * products.max() / (np.sum(first**2) + np.sum(second**2) or 1))


def _by_mirror(frames: Array) -> Callable[[float], float]:
    """Opposite views are mirror images about the axis."""
    return lambda degrees: _agreement(_turned(frames[0], degrees), _turned(frames[-1], degrees)[:, ::-1])


def _by_common_line(frames: Array) -> Callable[[float], float]:
    """Summed across the axis, every view gives one profile."""

    def agreement(degrees: float) -> float:
        profiles = np.array([_turned(frame, degrees).sum(axis=1) for frame in frames])
        return float(np.mean([_agreement(*pair) for pair in zip(profiles, profiles[_VIEWS // 2 :], strict=False)]))

    return agreement


def rough_lean(raw: RawScan, request: Request) -> float | None:
    """In degrees, from −45 to 135; or None unless the data plainly show it."""
    (views, *frame), span = raw.projections.shape, np.ptp(raw.angles)
    if min(frame) < _LEAST_SIDE or views < _VIEWS or span > _HALF_TURN[1] or raw.distances or raw.row_pitch:
        return None
    binning = max(min(max(frame) // _SIDE, min(frame) // _LEAST_SIDE), 1)
    # Without flat fields, the values are compared as they are.
    values = "integrals" if raw.flats is None else request.values
    detector = Detector(raw, replace(request, slices=None, columns=None, bin=binning, values=values, notes=[]))
    some = np.argsort(raw.angles)[np.linspace(0, views - 1, _VIEWS).round().astype(int)]
    detector.learn_values(counts := detector.read(raw.projections, some))
    details = ndimage.gaussian_laplace(
        detector.converted(counts, slice(None)).astype(float), 1.2, mode="nearest", axes=(1, 2)
    )
    details -= np.median(details)
    margins = [(0, 0), *([(int(np.hypot(*detector.shape)) - length) // 2 + 1] * 2 for length in detector.shape)]
    frames = np.pad(details, margins)
    agreement = (_by_mirror if span > _HALF_TURN[0] else _by_common_line)(frames)
    # A sample that hardly changes along an upright axis has no profile there to agree.
    if (
        span <= _HALF_TURN[0]
        and np.std(details.mean(axis=2), axis=0).mean() < np.std(details.mean(axis=1), axis=0).mean()
    ):
        return None
    best = max(np.arange(-45, 135, 3.0), key=agreement)
    best = max(best + np.arange(-2, 2.1, 0.25), key=agreement)
    return float(best) if agreement(best) > max(_ALIKE, agreement(0) + _PLAINLY) else None
