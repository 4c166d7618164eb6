"""The faults of a real detector and a real sample that a run corrects."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, wraps
from math import ceil, hypot

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import listed
from vamp_recon.instruments.base import Correction
from vamp_recon.instruments.ct import sinogram
from vamp_recon.instruments.ct.stripe_filter import LEAST_FITTED_VIEWS, StripeFilter
from vamp_recon.instruments.outliers import left_out
from vamp_recon.operators.cone import Cone
from vamp_recon.operators.tomograph import Tomograph
from vamp_recon.recon.scan import Scan

_WIDTHS = 1.25, 2.5  # the least and the most that a wide sample is taken to be, over the field
_OUTSIDE = 0.3  # the error in the values, for a sample whose shadow does not fall at all

Outcome = tuple[Scan, str] | None


def _on_sinograms(correct: Callable[[Scan, Tomograph, Array], Outcome]) -> Callable[[Scan], Outcome]:
    """`correct` also gets the scanner and y as (rows, views, columns), if faults can be told in them."""

    @wraps(correct)
    def checked(scan: Scan) -> Outcome:
        scanner = scan.operator
        assert isinstance(scanner, Tomograph)
        stack = scanner.as_stack(scan.y)
        return correct(scan, scanner, stack) if stack.dtype.kind != "c" and sinogram.shows_faults(stack) else None

    return checked


@_on_sinograms
def _leave_out_bad_columns(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    bad = np.array([sinogram.bad_columns(row, scanner.centre) for row in stack])
    if not bad.any():
        return None
    y = np.array([sinogram.bridge_columns(row, own) if own.any() else row for row, own in zip(stack, bad, strict=True)])
    places = (
        np.flatnonzero(bad) if len(bad) == 1 else [f"{column} of row {row}" for row, column in np.argwhere(bad)[:9]]
    )
    note = f"left out {bad.sum()} dead or faulty detector column(s): {listed(places)}"
    return replace(scan, y=scanner.from_stack(y), usable=scanner.from_stack(~bad[:, None])), note


@_on_sinograms
def _leave_out_zingers(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    wild, medians = map(np.array, zip(*map(sinogram.zingers, stack), strict=True))
    for pair in (np.s_[1:], np.s_[:-1]) if len(stack) > 1 else ():  # the sample's own detail goes on into the next row
        other = np.s_[:-1] if pair.start else np.s_[1:]
        wild[pair] &= (stack - medians)[other] * np.sign(stack - medians)[pair] < 0.4 * abs(stack - medians)[pair]
    return left_out(scan, scanner.from_stack(wild), "as zingers", scanner.from_stack(medians))


def _air_levels(scanner: Tomograph, profile: Array) -> list[float | None]:
    """In an offset scan the end near the axis lies in the sample by design, and so takes the other's level."""
    levels = sinogram.air_levels(profile)
    return [levels[scanner.centre < scanner.columns / 2]] * 2 if scanner.is_offset else levels


@_on_sinograms
def _steady_the_beam(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    if scanner.is_offset or (drift := sinogram.beam_drift(stack.mean(axis=0), not isinstance(scanner, Cone))) is None:
        return None
    steadied = stack - drift[:, None].astype(stack.dtype)
    size, view = np.ptp(drift) * scan.unit, np.argmax(abs(drift))
    note = f"evened out a beam whose strength changed by {size:.3g} in the line integrals, most at view {view}"
    return replace(scan, y=scanner.from_stack(steadied)), note


def _within(radius: float, shape: Shape) -> Array:
    down, across = (np.arange(length) - (length - 1) / 2 for length in shape[-2:])
    return np.broadcast_to(np.hypot(down[:, None], across) <= radius, shape)


def _unseen_share(scanner: Tomograph, profile: Array) -> float:
    """What lies outside the field shifts every value inside it, by more the higher the detector's ends read."""
    ends = profile[:, [0, -1]].mean(axis=0).clip(0).tolist()
    ends = [ends[scanner.centre < scanner.columns / 2]] if scanner.is_offset else ends
    return float(_OUTSIDE * np.mean(ends) / max(profile.mean(axis=0).max(), np.mean(ends), 1e-30)) ** 2


@_on_sinograms
def _fit_the_grid(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    """Solve for all of the sample that the rays cross, and for nothing else."""
    profile, shape, field = stack.mean(axis=0), scanner.signal_shape, scanner.field_radius
    levels, causes, radius = _air_levels(scanner, profile), [], hypot(*shape[-2:]) / 2
    offsets, planes, sides = sinogram.air_offset(profile, levels), 0, 0
    if scanner.shape_is_default and not sinogram.fills_only_the_square(profile - offsets, scanner.angles):
        radius = field + 1
        if None in levels:
            radius = field * float(
                np.clip(sinogram.sample_radius(profile, scanner.centre) / scanner.reach + 0.02, *_WIDTHS)
            )
            radius = min(radius, 0.7 * scanner.source_distance / scanner.voxel - 1)
            sides, causes = max(ceil(radius - shape[-1] / 2), 0), ["wider"]
    if isinstance(scanner, Cone) and len(shape) == 3 and stack[[0, -1]].mean(axis=(1, 2)).max() > 0.05 * stack.mean():
        heights = np.array(scanner.planes_seen((-0.5, scanner.rows - 0.5), min(radius, field + sides)))
        planes = max(ceil(abs(heights - scanner.height).max() - shape[0] / 2 - 0.01), 0)
        causes += ["longer"] * (planes > 0)
    margins = (planes, sides, sides)[-len(shape) :]
    grown = _regridded(scanner, tuple(n + 2 * more for n, more in zip(shape, margins, strict=True)))
    inside = tuple(slice(more, more + n) for n, more in zip(shape, margins, strict=True))
    seen = _within(field if sides else np.inf, shape)
    note = f"the sample is {' and '.join(causes)} than the detector sees, so a larger grid was solved for" * bool(
        causes
    )
    note += "; values depend a little on its unseen part, and are 0 outside the measured field" * bool(sides)
    return replace(
        scan,
        operator=grown,
        as_measured=(grown, scan.as_measured[1]),
        traits=replace(
            scan.traits, support=_within(radius, grown.signal_shape), unseen_share=_unseen_share(scanner, profile)
        ),
        output=lambda x: scan.output(x[inside] * seen),
    ), note


@lru_cache(1)  # so that the slices of a batch share it, and its set-up
def _regridded(scanner: Tomograph, shape: Shape) -> Tomograph:
    return scanner if shape == scanner.signal_shape else scanner.changed(shape)


@_on_sinograms
def _subtract_air(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    profile = stack.mean(axis=0)
    if not (offset := sinogram.air_offset(profile, _air_levels(scanner, profile))).any():
        return None
    left, right = offset[[0, -1]].astype(float) * scan.unit
    return replace(
        scan, y=scan.y - offset
    ), f"subtracted the level that air has at the detector's ends, {left:.3g} and {right:.3g}"


@_on_sinograms
def _discount_stripes(scan: Scan, scanner: Tomograph, stack: Array) -> Outcome:
    if len(scanner.angles) >= LEAST_FITTED_VIEWS:
        return None
    if (
        stripes := StripeFilter.fit(stack[:: len(stack) // 16 + 1], scanner.angles, scanner.centre, scanner.view_axis)
    ) is None:
        return None
    widest = 2 ** max(at for at, weight in enumerate(stripes.weights) if weight < 1)
    note = f"against rings, down-weighted stripes up to {widest} column(s) wide, by up to {1 / min(stripes.weights):g}×"
    return replace(scan, whiten=stripes), note


CORRECTIONS = (
    Correction("columns", _leave_out_bad_columns),
    Correction("outliers", _leave_out_zingers),
    Correction("beam", _steady_the_beam),
    Correction("truncation", _fit_the_grid),
    Correction("air", _subtract_air),
    Correction("rings", _discount_stripes),
)
