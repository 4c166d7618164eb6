"""Ring artefacts: detector columns that read high or low in every view."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import convolve1d, gaussian_filter1d, map_coordinates, maximum_filter1d

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.nuisance import OnSinograms
from vamp_recon.instruments.ct.stripe_filter import LEAST_FITTED_VIEWS, StripeFilter
from vamp_recon.operators.misaligned import Misaligned, scanner_of
from vamp_recon.operators.tomograph import Tomograph, is_full_turn
from vamp_recon.recon.fitting.nuisance import Fit
from vamp_recon.recon.scan import Scan

_ARCS, _POINTS = 3, 24  # into which half a ring is cut, and the points on each
_OVER_CHANCE, _MEDIAN_SQUARE = 4, 0.455  # times; and that of a standard normal
_DOUBT = 0.35, 0.35, 0.7, 1, 1  # weights on the octaves of what is left, so that the final prior has a say
_OFF_AXIS = 2  # pixels
_EDGE_ERROR = 0.5  # of the second difference there
_BROADEST = 0.12  # of the detector; what is broader is the sample's bulk
_SYMMETRIC = 2  # the most that the stripes' symmetric part may be, over the rest nearby


class ColumnOffsets(OnSinograms):
    """([rows,] columns), in the units of y.

    x absorbs a broad stripe as a ring, and leaves little of it in the residual. So its rings are taken out first.
    """

    correction, field, is_shared = "rings", "column_offsets", False

    least_promise = 0.15  # the mean over views also shows what the grid cannot hold of any round edge

    least_rounds = 3  # broad rings go a part at a time, which no score shows

    def applies(self, scan: Scan) -> bool:
        is_enough = (
            len(scanner_of(scan.operator).angles) >= LEAST_FITTED_VIEWS and min(scan.operator.signal_shape[-2:]) > 8
        )
        return is_enough and super().applies(scan)

    def telling(self, scan: Scan, misses: Array) -> Array:
        """A stripe far below the noise still adds up over the views, and draws a ring."""
        return np.asarray(misses.sum(scanner_of(scan.operator).view_axis))

    def applied(self, scan: Scan, values: Array) -> Scan:
        offsets = np.atleast_2d(values / scan.unit).astype(scan.y.dtype)[:, None]
        scanner = scanner_of(scan.operator)
        return replace(scan, y=scan.y - scanner.from_stack(offsets), whiten=StripeFilter(_DOUBT, scanner.view_axis))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array] | None:
        scanner, unit = scanner_of(fit.scan.operator), fit.scan.unit
        if values is None and not _shows_stripes(fit):
            return None
        offsets = _without_round_sample(fit, _view_mean(fit, fit.residual) * unit + (0 if values is None else values))
        if values is None:
            return offsets * _clear_of_edges(fit, offsets / unit), fit.signal
        shadow = fit.forward(rings := _rings_in(fit.signal, scanner))
        broad = _without_round_sample(fit, offsets + _view_mean(fit, shadow) * unit)
        # Stripes stand in for rings, but not for the sample's own arcs.
        unmatched = shadow - np.expand_dims((broad - offsets) / unit, scanner.view_axis)
        if fit.sums(unmatched, unmatched) > fit.sums(fit.residual, fit.residual):
            return offsets, fit.signal
        return broad, fit.signal - rings

    def note(self, scan: Scan, values: Array) -> str:
        column = abs(np.atleast_2d(values)).max(axis=0).argmax()
        return f"against rings, fitted each column's offset: {values.std():.2g} RMS, and most at column {column}"


def _view_mean(fit: Fit, values: Array) -> Array:
    return replace(fit, residual=values).step(np.ones_like(values), (scanner_of(fit.scan.operator).view_axis,))[0]


def _shows_stripes(fit: Fit) -> bool:
    """Whether the finest detail is more alike over the views than noise makes it, in most columns.

    A round edge that the prior has blurred is alike too, but broader, and in few.
    """
    axis, steps = scanner_of(fit.scan.operator).view_axis, np.diff(fit.residual * np.sqrt(fit.weights), 2)
    ratios = steps.sum(axis) ** 2 / np.maximum(np.sum(steps**2, axis), 1e-30)
    return bool(np.median(ratios) > _OVER_CHANCE * _MEDIAN_SQUARE)


def _clear_of_edges(fit: Fit, offsets: Array) -> Array:
    """From 0 to 1. No grid holds a sharp edge, and one that stays on the same columns looks like a stripe."""
    bends = abs(convolve1d(fit.predicted, [1, -2, 1], mode="nearest")).mean(scanner_of(fit.scan.operator).view_axis)
    bends = maximum_filter1d(bends, 5)
    return offsets**2 / (offsets**2 + (_EDGE_ERROR * (bends - np.median(bends)).clip(0)) ** 2 + 1e-300)


def _without_round_sample(fit: Fit, stripes: Array) -> Array:
    """A round sample on the axis looks the same on both sides of it. Stripes differ by as much as they agree."""
    operator, offsets = fit.scan.operator, np.atleast_2d(stripes)
    centre = scanner_of(operator).centre + (operator.moves.across.mean() if isinstance(operator, Misaligned) else 0)
    columns = np.arange(offsets.shape[1])
    has_mirror = abs(2 * centre - columns - columns[-1] / 2) <= columns[-1] / 2
    kept, finer = np.zeros_like(offsets), offsets
    for octave in range(int(np.log2(max(_BROADEST * len(columns), 1))) + 2):
        coarser = gaussian_filter1d(finer, 0.7 * 2**octave, mode="nearest")
        band, finer = finer - coarser, coarser
        mirrored = np.array([map_coordinates(row, [2 * centre - columns], mode="nearest") for row in band])
        odd = (band - mirrored) / 2
        most = _SYMMETRIC * np.maximum(
            maximum_filter1d(abs(odd), 2 ** (octave + 2) + 1), odd.std(axis=1, keepdims=True)
        )
        kept += np.where(has_mirror, odd + np.clip(band - odd, -most, most), band)
    return kept.reshape(stripes.shape)


def _rings_in(signal: Array, scanner: Tomograph) -> Array:
    """The part of each plane that changes with the radius alike all round a half turn, as only a ring's does.

    A column draws its ring where its rays touch a circle, so in a half turn each side of the axis has its own half.
    """
    planes, first = signal.reshape(-1, *signal.shape[-2:]), float(scanner.angles.min())
    middle, count = (np.array(planes.shape[1:]) - 1) / 2, int(min(scanner.field_radius, min(planes.shape[1:]) / 2))
    span = np.pi if is_full_turn(scanner.angles) else min(float(np.ptp(scanner.angles)), np.pi)
    turns = first + np.array([0, np.pi])[:, None] + (np.arange(_ARCS * _POINTS) + 0.5) * span / (_ARCS * _POINTS)
    radii = np.arange(count + 1)
    places = middle[0] - np.sin(turns)[..., None] * radii, middle[1] + np.cos(turns)[..., None] * radii
    down, across = np.indices(planes.shape[1:]) - middle[:, None, None]
    distance, turned = np.hypot(down, across), (np.arctan2(-down, across) - first + (np.pi - span) / 2) % (2 * np.pi)
    rings = []
    for plane in planes:
        slopes = np.diff(map_coordinates(plane, places, order=1, mode="nearest"))
        arcs = np.median(slopes.reshape(2, _ARCS, _POINTS, count), axis=2)
        agreed = np.maximum(arcs.min(axis=1), 0) + np.minimum(arcs.max(axis=1), 0)
        # A round wall of the sample has the same slope in both halves, even if it is a little off the axis.
        one, other = gaussian_filter1d(arcs.mean(axis=1), _OFF_AXIS) * np.sqrt(radii[1:])  # as stripes would give them
        odd = np.maximum(
            maximum_filter1d(abs(one - other), 2 * _OFF_AXIS + 1), _SYMMETRIC * np.quantile(abs(one - other), 0.7)
        )
        agreed *= ~maximum_filter1d(abs(one + other) > _SYMMETRIC * odd, 2 * _OFF_AXIS + 1)
        profiles = np.pad(agreed.cumsum(axis=1), ((0, 0), (1, 0)))
        profiles -= gaussian_filter1d(profiles, _BROADEST * scanner.columns)
        halves = [np.interp(distance, radii, profile, right=0) for profile in profiles]
        rings.append(np.where(turned < np.pi, *halves) * (plane != 0))
    return np.reshape(rings, signal.shape).astype(signal.dtype)
