"""A distance-driven projector for fan and cone beam, and its exact adjoint.

A voxel's shadow is a rectangle, which a detector pixel takes its share of. In the cone's kernels the planes and
the detector's rows run fastest. Lengths are in voxels, but on the detector in its pixels, counted from its edge.
"""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel, scratch
from vamp_recon.compiled.lanes import (
    WIDTH,
    full,
    gather_far_pair,
    gather_pair,
    lane_numbers,
    load,
    maximum,
    minimum,
    store,
    truncate,
)
from vamp_recon.compiled.transpose import add_transposed, padded_length

_BAND = 8  # rows of the volume that share one pass over the views
_NEAR_STEP = 1.8  # up to which 16 steps stay within the reach of `gather_pair`
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


@helper
def _shadows(scanner: Array, cos: float, sin: float, up: float, power: int, columns: int, shadows: Array) -> None:
    """For each voxel of a row at height `up`: its shadow's ends, its density there, and its magnification."""
    source, focal, centre = scanner[0], scanner[1], scanner[2]
    c, s, count, width = np.float32(cos), np.float32(sin), shadows.shape[1], np.float32(columns)
    y, left, right, density, zooms = np.float32(up), shadows[0], shadows[1], shadows[2], shadows[3]
    middle = np.float32(count - 1) * _HALF
    for j in range(count):
        x = np.float32(j) - middle
        nearness = _ONE / (source - x * s + y * c)
        slope, zoom = (x * c + y * s) * nearness, focal * nearness
        half = _HALF * zoom * max(abs(c + slope * s), abs(s - slope * c))
        left[j] = min(max(centre + focal * slope - half, _ZERO), width)
        right[j] = min(max(centre + focal * slope + half, _ZERO), width)
        density[j], zooms[j] = (zoom * zoom if power == 2 else zoom) * _HALF / half, zoom


def blank_columns(count: int, length: int) -> Array:
    """For running sums of `length` values each: a zero first, and enough after them to gather from."""
    return np.zeros((count, padded_length(length + 1 + 2 * WIDTH)), np.float32)


def run_up(values: Array, sums: Array) -> None:
    """Fill `blank_columns` with the running sums down each column of the values."""
    _accumulate(totals := np.array(values, np.float32, order="C"))
    add_transposed(totals, 0, sums, 1, *values.T.shape)


@kernel
def _accumulate(rows: Array) -> None:
    """np.cumsum would take one column at a time."""
    for row in range(1, len(rows)):
        for at in range(rows.shape[1]):
            rows[row, at] += rows[row - 1, at]


def project(volume: Array, scanner: Array, turns: Array, views: Array) -> None:
    """Add to (views, rows, columns). `scanner` is (S, D/pitch, centre column, centre row, the volume's floor)."""
    (planes, height, width), (count, rows, columns) = volume.shape, views.shape
    sideways = np.zeros((count, columns, padded_length(rows)), np.float32)
    for top in range(0, height, _BAND):
        band = volume[:, top : top + _BAND].reshape(planes, -1)
        run_up(band, sums := blank_columns(band.shape[1], planes))
        _project(sums.reshape(-1, width, sums.shape[1]), planes, scanner, turns, (height - 1) / 2 - top, sideways)
    for view, turned in zip(views, sideways, strict=True):
        add_transposed(turned, 0, view, 0, rows, columns)


def back_project(sums: Array, rows: int, scanner: Array, turns: Array, volume: Array, part: slice) -> None:
    """The adjoint, from (views, columns, running sums of `rows`), added to a part of the volume's second axis."""
    planes, height, width = volume.shape
    for top in range(height)[part][::_BAND]:
        shape = len(range(height)[top : part.stop][:_BAND]), width, padded_length(planes)
        (band := scratch("band", shape[0] * width * shape[2]).reshape(shape))[:] = 0
        _back_project(sums, rows, scanner, turns, (height - 1) / 2 - top, band)
        add_transposed(band.reshape(-1, shape[2]), 0, volume.reshape(planes, -1), top * width, planes, shape[0] * width)


@helper
def _interpolated(sums: Array, at: int, offsets: Any, is_near: bool) -> Any:
    left, right = gather_pair(sums, at, offsets) if is_near else gather_far_pair(sums, at, offsets)
    return left + (offsets - truncate(offsets)) * (right - left)


@helper
def _parts(sums: Array, at: int, length: int, start: float, step: float) -> Any:
    """Lane n gets what lies between start + n step and the next such place, from the running sums that begin `at`."""
    first = min(int(max(start, 0)), length)
    lower, most = full(start - np.float32(first)) + lane_numbers() * full(step), full(length - first)
    lower, upper = minimum(maximum(lower, full(0)), most), minimum(maximum(lower + full(step), full(0)), most)
    return _interpolated(sums, at + first, upper, step < _NEAR_STEP) - _interpolated(
        sums, at + first, lower, step < _NEAR_STEP
    )


@helper
def _add_scaled(source: Array, start: int, share: float, target: Array, to: int, count: int) -> None:
    for at in range(0, count, WIDTH):
        store(target, to + at, load(target, to + at) + full(share) * load(source, start + at))


@kernel
def _project(band: Array, planes: int, scanner: Array, turns: Array, top: float, views: Array) -> None:
    (height, width, length), (columns, rows), sums, bins = (
        band.shape,
        views.shape[1:],
        band.reshape(-1),
        views.reshape(-1),
    )
    shadows, parts = np.empty((4, width), np.float32), np.empty(rows, np.float32)
    for view in range(len(views)):
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], top - i, 2, columns, shadows)
            for j in range(width):
                left, right, density, step = shadows[0, j], shadows[1, j], shadows[2, j], _ONE / shadows[3, j]
                for row in range(0, rows * (left < right), WIDTH):
                    start = (np.float32(row) - scanner[3]) * step - scanner[4]
                    store(parts, row, _parts(sums, (i * width + j) * length, planes, start, step))
                column = np.int64(left)
                while left < right:
                    edge = min(np.float32(column) + _ONE, right)
                    _add_scaled(parts, 0, (edge - left) * density, bins, (view * columns + column) * rows, rows)
                    left, column = edge, column + 1


@kernel
def _back_project(views: Array, rows: int, scanner: Array, turns: Array, top: float, band: Array) -> None:
    (height, width, planes), (columns, length), sums, voxels = (
        band.shape,
        views.shape[1:],
        views.reshape(-1),
        band.reshape(-1),
    )
    shadows, mixed = np.empty((4, width), np.float32), np.zeros(length, np.float32)
    for view in range(len(views)):
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], top - i, 2, columns, shadows)
            for j in range(width):
                left, right, density, zoom = shadows[0, j], shadows[1, j], shadows[2, j], shadows[3, j]
                if left >= right:
                    continue
                for row in range(0, rows + 1, WIDTH):
                    store(mixed, row, full(0))
                column = np.int64(left)
                while left < right:
                    edge = min(np.float32(column) + _ONE, right)
                    _add_scaled(
                        sums, (view * columns + column) * length, (edge - left) * density / zoom, mixed, 0, rows + 1
                    )
                    left, column = edge, column + 1
                for plane in range(0, planes, WIDTH):
                    at, start = (i * width + j) * planes + plane, scanner[3] + (scanner[4] + np.float32(plane)) * zoom
                    store(voxels, at, load(voxels, at) + _parts(mixed, 0, rows, start, zoom))


@kernel
def project_fan(image: Array, scanner: Array, turns: Array, views: Array) -> None:
    """A shadow is a step up and a step down, so its width costs nothing. Each step has a size and a moment."""
    (height, width), columns = image.shape, views.shape[1]
    shadows = np.empty((4, width), np.float32)
    for view in range(len(views)):
        steps = np.zeros((columns + 1, 4))
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], (height - 1) / 2 - i, 1, columns, shadows)
            for j in range(width):
                size = np.float64(shadows[2, j] * image[i, j])
                for end in range(2):
                    column = np.uint32(shadows[end, j])
                    steps[column, 2 * end] += size
                    steps[column, 2 * end + 1] += size * shadows[end, j]
        level = 0.0
        for at in range(columns):
            rise = steps[at, 0] - steps[at, 2]
            views[view, at] = level + (at + 1) * rise - (steps[at, 1] - steps[at, 3])
            level += rise


@kernel
def back_project_fan(views: Array, scanner: Array, turns: Array, top: float, image: Array, power: int) -> None:
    """The adjoint, from each view's integral, which is a line over each column. `power` is that of the zoom."""
    (height, width), columns = image.shape, views.shape[1]
    shadows, lines = np.empty((4, width), np.float32), np.zeros((columns + 1, 2))
    for view in range(len(views)):
        total = 0.0
        for at in range(columns):
            lines[at, 0], lines[at, 1] = total - at * np.float64(views[view, at]), views[view, at]
            total += views[view, at]
        lines[columns, 0] = total
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], top - i, power, columns, shadows)
            for j in range(width):
                left, right = np.uint32(shadows[0, j]), np.uint32(shadows[1, j])
                below = lines[left, 0] + lines[left, 1] * shadows[0, j]
                image[i, j] += shadows[2, j] * (lines[right, 0] + lines[right, 1] * shadows[1, j] - below)
