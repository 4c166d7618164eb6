"""What the beam does to the line integrals: it hardens on its way, and its strength changes from view to view."""

from dataclasses import replace

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.nuisance import OnSinograms, by_view
from vamp_recon.operators.misaligned import scanner_of
from vamp_recon.recon.fitting.nuisance import Fit
from vamp_recon.recon.scan import Scan

_COSINES, _SURE = 8, 6  # the second in standard errors
_STRIDE = 2  # times the step with x fixed, since even a rigid x has taken up most of the curve


def _broad_parts(scan: Scan, values: Array) -> Array:
    """(views, cosines). Views must agree in these, such as their totals, and no sharp edge sways them."""
    return np.asarray(scipy.fft.dct(scanner_of(scan.operator).as_stack(values).sum(axis=0), norm="ortho")[:, :_COSINES])


def _broad_step(fit: Fit, slope: Array) -> tuple[float, float]:
    """With its standard error. Each cosine counts by how little else disturbs it, such as a beam that drifts."""
    roots = np.sqrt(np.broadcast_to(fit.weights, slope.shape))
    slopes, misses = (_broad_parts(fit.scan, each * roots) for each in (slope, fit.residual))
    slopes, misses, step = (
        *(each[slopes.any(axis=1)] - each[slopes.any(axis=1)].mean(axis=0) for each in (slopes, misses)),
        0.0,
    )
    for _ in range(3):
        weights = 1 / (np.mean((misses - step * slopes) ** 2, axis=0) + 1e-30)
        step = float(np.sum(weights * slopes * misses) / (np.sum(weights * slopes**2) or 1))
    return step, float(np.sum(weights * slopes**2) or 1e-30) ** -0.5


class Hardening(OnSinograms):
    """(a, b): y becomes a y + b y², which keeps its size."""

    correction = field = "hardening"
    hides = screens_itself = True

    def telling(self, scan: Scan, misses: Array) -> Array:
        return _broad_parts(scan, misses)

    def applied(self, scan: Scan, values: Array) -> Scan:
        linear, squares = float(values[0]), float(values[1]) * scan.unit * scan.y.clip(0)
        likelihood = replace(scan.likelihood, weights=scan.likelihood.weights / (linear + 2 * squares))
        return replace(scan, y=scan.y * (linear + squares), likelihood=likelihood)

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        linear, square = (1.0, 0.0) if values is None else (values[0], values[1] * fit.scan.unit)
        # The slope is taken at the fit, as y's own noise would be both in it and in the residual.
        predicted = fit.predicted.clip(0)
        measured = (2 * predicted / (linear + np.sqrt(np.maximum(linear**2 + 4 * square * predicted, 0)))).astype(
            predicted.dtype
        )
        if not (size := fit.sums(predicted, measured)) > 0:
            return None
        typical = float(fit.sums(predicted, measured**2) / size)
        if fit.is_rigid:
            step, change = _STRIDE * float(fit.step(measured * (typical - measured))[0]), -typical * fit.signal
        else:  # x itself gives the part that is linear, sharp edges and all, so only a smooth part is left to absorb
            change = fit.absorbed(slope := typical * (measured - predicted) - measured**2)
            step, doubt = _broad_step(fit, slope - fit.forward(change))
            if values is None and step < _SURE * doubt:
                return None
        step = float(np.clip(step, -square, linear / typical / 2))  # a beam only hardens, and the curve must rise
        if not step:
            return None
        signal = fit.signal - step * (change + typical * fit.signal)
        return np.array([linear - step * typical, (square + step) / fit.scan.unit]), signal

    def note(self, scan: Scan, values: Array) -> str:
        return f"straightened the beam's response: each line integral y became {values[0]:.3g} y {values[1]:+.3g} y²"


def _for_views(scan: Scan, values: Array) -> Array:
    return scanner_of(scan.operator).from_stack(values[None, :, None].astype(scan.y.dtype))


class ViewOffsets(OnSinograms):
    """What a change in the beam has added to each view's line integrals."""

    correction, field = "beam", "view_offsets"
    is_by_view = True

    def applied(self, scan: Scan, values: Array) -> Scan:
        return replace(scan, y=scan.y - _for_views(scan, values / scan.unit))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        steps = fit.step(np.ones_like(fit.residual), by_view(fit))[0] * fit.scan.unit
        return steps - np.median(steps) + (0 if values is None else values), fit.signal

    def note(self, scan: Scan, values: Array) -> str:
        return f"fitted each view's level, which changed by {np.ptp(values):.3g}, most at view {abs(values).argmax()}"


class ViewGains(OnSinograms):
    """The factor on each view, where y is an intensity and no logarithm, as in a dark-field tilt series."""

    correction, field = "beam", "view_gains"
    is_by_view = True

    def applied(self, scan: Scan, values: Array) -> Scan:
        return replace(scan, y=scan.y / _for_views(scan, values))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        gains = (1 + fit.step(fit.predicted, by_view(fit))[0]) * (1 if values is None else values)
        return (gains / np.median(gains)).clip(0.5, 2), fit.signal

    def note(self, scan: Scan, values: Array) -> str:
        return f"fitted each view's gain, from {values.min():.3g} to {values.max():.3g}"
