"""A distance-driven projector for fan and cone beam, and its exact adjoint.

A voxel's shadow is a rectangle, which a detector pixel takes its share of. Volumes are (y, x, z) and views are
(view, column, row), so that the planes and the rows run fastest. A fan has one of each. Lengths are in voxels, but on
the detector in its pixels, counted from its edge.
"""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel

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


@helper
def _resample(sums: Array, start: float, step: float, parts: Array, edges: Array) -> None:
    """parts[n] = what lies between start + n step and the next such place, from running `sums`."""
    top = np.float32(len(sums) - 2)
    for n in range(len(parts) + 1):
        place = min(max(start + np.float32(n) * step, _ZERO), top)
        whole = np.uint32(place)
        edges[n] = sums[whole] + (place - np.float32(whole)) * (sums[whole + np.uint32(1)] - sums[whole])
    for n in range(len(parts)):
        parts[n] = edges[n + 1] - edges[n]


@helper
def _run_up(values: Array, sums: Array) -> None:
    """Running sums of each row, with the last repeated so that interpolation may look past it."""
    for row in range(len(values)):
        total = 0.0
        for n in range(values.shape[1]):
            total += values[row, n]
            sums[row, n + 1] = total
        sums[row, -1] = total


@kernel
def project(volume: Array, scanner: Array, turns: Array, views: Array) -> None:
    """`scanner` is (S, D/pitch, centre column, centre row, the volume's floor); `turns` is (views, cos and sin)."""
    height, width, planes = volume.shape
    columns, rows = views.shape[1:]
    shadows, sums = np.empty((4, width), np.float32), np.zeros((width, planes + 2), np.float32)
    parts, edges = np.empty(rows, np.float32), np.empty(rows + 1, np.float32)
    for i in range(height):
        _run_up(volume[i], sums)
        for view in range(len(views)):
            _shadows(scanner, turns[view, 0], turns[view, 1], (height - 1) / 2 - i, 2, columns, shadows)
            for j in range(width):
                left, right, density, zoom = shadows[0, j], shadows[1, j], shadows[2, j], shadows[3, j]
                if left < right:
                    _resample(sums[j], -scanner[3] / zoom - scanner[4], _ONE / zoom, parts, edges)
                column = np.uint32(left)
                while left < right:
                    edge = min(np.float32(column) + _ONE, right)
                    share = (edge - left) * density
                    for row in range(rows):
                        views[view, column, row] += share * parts[row]
                    left, column = edge, column + np.uint32(1)


@kernel
def back_project(views: Array, scanner: Array, turns: Array, top: float, volume: Array) -> None:
    """The adjoint, added to a band of the volume whose first row is at height `top`."""
    height, width, planes = volume.shape
    columns, rows = views.shape[1:]
    shadows, sums = np.empty((4, width), np.float32), np.zeros((columns, rows + 2), np.float32)
    mixed, parts, edges = np.empty(rows + 2, np.float32), np.empty(planes, np.float32), np.empty(planes + 1, np.float32)
    for view in range(len(views)):
        _run_up(views[view], sums)
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], top - i, 2, columns, shadows)
            for j in range(width):
                left, right, density, zoom = shadows[0, j], shadows[1, j], shadows[2, j], shadows[3, j]
                if left >= right:
                    continue
                column = np.uint32(left)
                mixed[:] = 0
                while left < right:
                    edge = min(np.float32(column) + _ONE, right)
                    for row in range(rows + 2):
                        mixed[row] += (edge - left) * sums[column, row]
                    left, column = edge, column + np.uint32(1)
                _resample(mixed, scanner[3] + scanner[4] * zoom, zoom, parts, edges)
                for plane in range(planes):
                    volume[i, j, plane] += density / zoom * parts[plane]


@kernel
def project_fan(image: Array, scanner: Array, turns: Array, views: Array) -> None:
    """A shadow is a step up and a step down, so its width costs nothing. Each step has a size and a moment."""
    (height, width), columns = image.shape[:2], views.shape[1]
    shadows = np.empty((4, width), np.float32)
    for view in range(len(views)):
        steps = np.zeros((columns + 1, 4))
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], (height - 1) / 2 - i, 1, columns, shadows)
            for j in range(width):
                size = np.float64(shadows[2, j] * image[i, j, 0])
                for end in range(2):
                    column = np.uint32(shadows[end, j])
                    steps[column, 2 * end] += size
                    steps[column, 2 * end + 1] += size * shadows[end, j]
        level = 0.0
        for at in range(columns):
            rise = steps[at, 0] - steps[at, 2]
            views[view, at, 0] = level + (at + 1) * rise - (steps[at, 1] - steps[at, 3])
            level += rise


@kernel
def back_project_fan(views: Array, scanner: Array, turns: Array, top: float, image: Array, power: int) -> None:
    """The adjoint, from each view's integral, which is a line over each column. `power` is that of the zoom."""
    (height, width), columns = image.shape[:2], views.shape[1]
    shadows, lines = np.empty((4, width), np.float32), np.zeros((columns + 1, 2))
    for view in range(len(views)):
        total = 0.0
        for at in range(columns):
            lines[at, 0], lines[at, 1] = total - at * np.float64(views[view, at, 0]), views[view, at, 0]
            total += views[view, at, 0]
        lines[columns, 0] = total
        for i in range(height):
            _shadows(scanner, turns[view, 0], turns[view, 1], top - i, power, columns, shadows)
            for j in range(width):
                left, right = np.uint32(shadows[0, j]), np.uint32(shadows[1, j])
                below = lines[left, 0] + lines[left, 1] * shadows[0, j]
                image[i, j, 0] += shadows[2, j] * (lines[right, 0] + lines[right, 1] * shadows[1, j] - below)
