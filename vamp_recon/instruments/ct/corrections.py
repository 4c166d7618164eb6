"""The faults of a real detector that a run corrects, and the noise in a sinogram."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array
from vamp_recon.instruments.base import Correction, listed
from vamp_recon.instruments.ct import sinogram
from vamp_recon.instruments.ct.rings import StripeFilter
from vamp_recon.instruments.outliers import left_out
from vamp_recon.operators.base import Operator
from vamp_recon.operators.radon import Radon
from vamp_recon.recon.scan import Scan

_LEAST_VIEWS, _LEAST_DETECTORS = 8, 24  # with fewer, a fault cannot be told from the object
_ERROR_RUN = 5


def estimate_noise(_: Operator, y: Array) -> float | None:
    if y.shape[1] < _LEAST_DETECTORS:
        return None
    if len(y) >= _LEAST_VIEWS:  # stripes are accounted for apart
        y = (y - y.mean(axis=0)) * (len(y) / (len(y) - 1)) ** 0.5
    return sum(sinogram.roughness(part) for part in (y.real, y.imag)) or None


def noise_in(residual: Array, y: Array, rows: Array) -> float:
    """Over the rays that cross the object, and over runs of detectors if that shows more.

    Beam hardening and edge fringes are absent from air, and are not white.
    """
    weights, run = np.minimum(abs(y), np.quantile(abs(y), 0.9)) * rows + 1e-20, min(_ERROR_RUN, y.shape[1])
    sums = sliding_window_view(residual, run, axis=1).sum(axis=-1)
    singly = np.average(abs(residual) ** 2, weights=weights)
    return float(max(singly, np.average(abs(sums) ** 2, weights=weights[:, run // 2 :][:, : sums.shape[1]]) / run))


def _judged_geometry(scan: Scan) -> Radon | None:
    """The operator, if the sinogram is one in which faults can be told."""
    views, detectors = scan.y.shape
    assert isinstance(scan.operator, Radon)
    return (
        scan.operator if scan.y.dtype.kind != "c" and views >= _LEAST_VIEWS and detectors >= _LEAST_DETECTORS else None
    )


def _leave_out_bad_columns(scan: Scan) -> tuple[Scan, str] | None:
    if (radon := _judged_geometry(scan)) is None:
        return None
    bad = sinogram.bad_columns(scan.y, radon.centre)
    if not 0 < bad.sum() < len(bad) / 4:
        return None
    note = f"left out {bad.sum()} dead or faulty detector column(s): {listed(np.flatnonzero(bad))}"
    return replace(scan, y=sinogram.bridge_columns(scan.y, bad), usable=~bad), note


def _leave_out_zingers(scan: Scan) -> tuple[Scan, str] | None:
    if _judged_geometry(scan) is None:
        return None
    wild, medians = sinogram.zingers(scan.y)
    return left_out(scan, wild, "as zingers", medians)


def _widen(scan: Scan) -> tuple[Scan, str] | None:
    if (radon := _judged_geometry(scan)) is None or not radon.shape_is_default:
        return None
    levels = sinogram.air_levels(scan.y)
    if None not in levels or sinogram.fills_only_the_square(scan.y - sinogram.air_offset(scan.y, levels), radon.angles):
        return None
    wider = _widened(radon)
    margin = (wider.signal_shape[0] - scan.y.shape[1]) // 2
    inside = tuple(slice(margin, margin + length) for length in radon.signal_shape)
    note = "the object is wider than the detector, so the image is trustworthy only near the axis"
    return replace(
        scan, operator=wider, as_measured=(wider, scan.as_measured[1]), output=lambda x: scan.output(x[inside])
    ), note


@lru_cache(1)  # so that the slices of a batch share it, and its set-up
def _widened(radon: Radon) -> Radon:
    detectors = radon.measurement_shape[1]
    side = detectors + 2 * (detectors // 4)
    return Radon(radon.angles, detectors, radon.centre, (side, side))


def _subtract_air(scan: Scan) -> tuple[Scan, str] | None:
    if _judged_geometry(scan) is None or not (offset := sinogram.air_offset(scan.y, sinogram.air_levels(scan.y))).any():
        return None
    left, right = offset[[0, -1]].astype(float) * scan.unit
    note = f"subtracted the level that air has at the detector's ends, {left:.3g} and {right:.3g}"
    return replace(scan, y=scan.y - offset), note


def _discount_stripes(scan: Scan) -> tuple[Scan, str] | None:
    if (radon := _judged_geometry(scan)) is None or (
        stripes := StripeFilter.fit(scan.y[None], radon.centre, 0)
    ) is None:
        return None
    return replace(scan, whiten=stripes), f"weighted what all views share by {stripes.weights}, against ring artefacts"


CORRECTIONS = (
    Correction("columns", _leave_out_bad_columns),
    Correction("outliers", _leave_out_zingers),
    Correction("truncation", _widen),
    Correction("air", _subtract_air),
    Correction("rings", _discount_stripes),
)
