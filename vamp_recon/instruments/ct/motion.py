"""Where each projection really lies on the detector: the axis's place and lean, and each view's shift."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.instruments.ct.nuisance import OnSinograms, by_view
from vamp_recon.operators.misaligned import moved, scanner_of, shifted
from vamp_recon.recon.fitting.nuisance import Fit
from vamp_recon.recon.scan import Scan

_LEAST_ROWS = 8  # for a move along the axis to show
_LARGEST_STEP = 2.0  # pixels; a slope says nothing of more


def _slope(fit: Fit, axis: int) -> Array:
    """Of the predicted projections, as they move along this axis of (rows, views, columns)."""
    scanner = scanner_of(fit.scan.operator)
    return scanner.from_stack(-np.gradient(scanner.as_stack(fit.predicted), axis=axis))


def _view_steps(fit: Fit, axis: int) -> tuple[Array, Array]:
    steps, precisions = fit.step(_slope(fit, axis), by_view(fit))
    return steps.clip(-_LARGEST_STEP, _LARGEST_STEP), precisions


def _orbit_parts(fit: Fit, shifts: Array, precisions: Array) -> tuple[float, Array, Array]:
    """What all shifts share, which is the axis's; the sinusoid that a displaced sample gives; and x so displaced."""
    scanner = scanner_of(fit.scan.operator)
    design = np.stack([np.ones_like(scanner.angles), np.cos(scanner.angles), np.sin(scanner.angles)], axis=1)
    shared, right, up = np.linalg.lstsq(design * precisions[:, None] ** 0.5, shifts * precisions**0.5, rcond=1e-3)[0]
    voxels, planes = scanner.field_radius / scanner.reach, fit.signal.reshape(-1, *fit.signal.shape[-2:])
    for axis, distance in ((2, right), (1, -up)):
        planes = shifted(planes, np.full((1, 1, 1), distance * voxels), axis)
    return float(shared), design[:, 1:] @ [right, up], planes.reshape(fit.signal.shape).copy()


class AxisShift(OnSinograms):
    """In columns. It comes first, as it makes a new scanner."""

    correction, field, changes_operator = "axis", "axis_shift", True
    mimics_slips = True

    def applied(self, scan: Scan, values: Array) -> Scan:
        return replace(scan, operator=scanner_of(scan.operator).recentred(float(values)))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        step, _, signal = _orbit_parts(fit, *_view_steps(fit, 2))
        return np.array(step + (0 if values is None else values)), signal

    def note(self, scan: Scan, values: Array) -> str:
        return f"moved the rotation axis by {values:+.2f} columns, to {scanner_of(scan.operator).centre:.2f}"


class AxisLean(OnSinograms):
    """In degrees, towards higher columns in later rows. A small turn of the detector is two shears."""

    correction, field, changes_operator = "axis", "axis_lean", True

    def applies(self, scan: Scan) -> bool:
        return super().applies(scan) and len(scanner_of(scan.operator).as_stack(scan.y)) >= _LEAST_ROWS

    @staticmethod
    def _moves_per_degree(scan: Scan) -> tuple[Array, Array]:
        scanner = scanner_of(scan.operator)
        heights = np.arange(len(scanner.as_stack(scan.y)))[:, None, None] - scanner.centre_row
        return np.deg2rad(heights), -np.deg2rad(np.arange(scanner.columns) - scanner.centre)

    def applied(self, scan: Scan, values: Array) -> Scan:
        return replace(scan, operator=moved(scan.operator, *(each * values for each in self._moves_per_degree(scan))))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        scanner, (across, along) = scanner_of(fit.scan.operator), self._moves_per_degree(fit.scan)
        slope = scanner.as_stack(_slope(fit, 2)) * across + scanner.as_stack(_slope(fit, 0)) * along
        step, change = fit.joint_step(scanner.from_stack(slope.astype(fit.residual.dtype)))
        return np.array(step + (0 if values is None else values)), fit.signal - step * change

    def note(self, scan: Scan, values: Array) -> str:
        return f"fitted a rotation axis that leans by {values:+.2f}°"


class ViewShifts(OnSinograms):
    """(views, 2): in pixels, across and along the axis."""

    correction, field, changes_operator = "shifts", "view_shifts", True
    is_by_view = mimics_slips = True

    def applied(self, scan: Scan, values: Array) -> Scan:
        scanner, (across, along) = scanner_of(scan.operator), values.T[:, None, :, None]
        scan = replace(scan, operator=moved(scan.operator, across, along))
        rows = len(scanner.as_stack(scan.y))
        # A row that has come from well beyond the volume shows what is not in it.
        is_inside = abs(np.arange(rows)[:, None, None] - along - (rows - 1) / 2) < rows / 2 + 1
        if is_inside.all():
            return scan
        return replace(scan, usable=scanner.from_stack(is_inside) & (True if scan.usable is None else scan.usable))

    def improved(self, fit: Fit, values: Array | None) -> tuple[Array, Array]:
        scanner = scanner_of(fit.scan.operator)
        across, along = np.zeros((2, len(scanner.angles))) if values is None else values.T
        across = across + _view_steps(fit, 2)[0]
        _, sinusoid, signal = _orbit_parts(fit, across, np.ones(len(across)))
        if len(scanner.as_stack(fit.residual)) >= _LEAST_ROWS:
            steps, precisions = _view_steps(fit, 0)
            along = along + steps * _reliability(fit, steps, precisions)
            along -= along.mean()
        return np.stack([across - sinusoid, along], axis=1), signal

    def note(self, scan: Scan, values: Array) -> str:
        (across, along), view = values.std(axis=0), np.hypot(*(values - values.mean(axis=0)).T).argmax()
        sizes = f"{across:.2f} pixels RMS across the axis" + f" and {along:.2f} along it" * bool(along)
        sizes += f", about a mean of {values[:, 0].mean():+.2f}" * bool(abs(values[:, 0].mean()) > across)
        return f"aligned the views, which had moved by {sizes}, most at view {view}"


def _reliability(fit: Fit, steps: Array, precisions: Array) -> float:
    """The share of the steps' power that is not chance. A sample that is alike along the axis shows no move there."""
    chance = fit.sums(fit.residual, fit.residual) / np.count_nonzero(fit.weights)
    return max(1 - 2 * float(chance) / (float(np.mean(steps**2 * precisions)) or 1), 0)
