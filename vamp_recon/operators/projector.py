"""Joseph's parallel-beam projector and its exact adjoint, for rays that cross every row of the image.

Pixel j of row i falls on detector `origin + (j + i * shear) * per_column`, and a ray takes from each row the value
interpolated where it crosses. Each row's shift, i * shear, is rounded to 1/_PHASES of a pixel. Rows whose shifts differ
by whole pixels can then simply be added up, and only those few sums are interpolated.
"""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel, scratch
from vamp_recon.compiled.lanes import WIDTH, full, gather_pair, lane_numbers, load, maximum, store, truncate
from vamp_recon.compiled.transpose import add_transposed, padded_length

MARGIN = 2 * WIDTH  # zeros at each end of a view
_PHASES = 16
_BAND = 128  # image rows that stay in cache while every view passes over them
_GROUP = 6  # views that are added to a row while it is in the nearest cache
_RUN = 4 * WIDTH  # pixels that are summed at once
_POINT = 32  # fraction bits of a position. Stepping in integers leaves the vector units to the pixels


def blank_sinogram(views: int, detectors: int) -> Array:
    return np.zeros((views, padded_length(detectors + 2 * MARGIN)), np.float32)


def bands(rows: int) -> list[slice]:
    count = -(-rows // _BAND)
    return [slice(rows * band // count, rows * (band + 1) // count) for band in range(count)]


def _buffers(rows: int, columns: int) -> tuple[Array, Array]:
    """For a band, whose rows lie amid enough zeros to be shifted; and for the sums of its rows."""
    stride = padded_length(columns + rows + _RUN + 2 * MARGIN)
    band = scratch("band", (rows + 1) * stride).reshape(-1, stride)
    band[:] = 0
    return band, scratch("phases", _GROUP * _PHASES * stride).reshape(-1, stride)


def project(image: Array, transposed: bool, geometry: Array, sinogram: Array) -> None:
    """Add the projections of the image or its transpose, not yet scaled by path length. `geometry` is (views, 3)."""
    height, width = image.shape[:: -1 if transposed else 1]
    for rows in bands(height):
        band, sums = _buffers(rows.stop - rows.start, width)
        if transposed:
            add_transposed(image, rows.start, band[1:], 0, len(band) - 1, width)
        else:
            band[1:, :width] = image[rows]
        _project(band, rows.start, width, geometry, sums[0], sinogram)


def back_project(sinogram: Array, geometry: Array, image: Array, transposed: bool, rows: slice) -> None:
    """The adjoint of `project`, added to one of its `bands`."""
    band, lines = _buffers(rows.stop - rows.start, width := image.shape[not transposed])
    _back_project(sinogram, geometry, rows.start, width, lines, band[1:])
    if transposed:
        add_transposed(band[1:], 0, image, rows.start, width, len(band) - 1)
    else:
        image[rows] += band[1:, :width]


@helper
def _fixed(position: float) -> int:
    return round(position * (1 << _POINT))


@helper
def _offsets(spread: Any, start: int) -> Any:
    """Where each lane falls, counted from the whole part of `start`."""
    return spread + full(start & ((1 << _POINT) - 1)) * full(0.5**_POINT)


@helper
def _shifts(first_row: int, shear: float, wholes: Array, phases: Array) -> int:
    """Each row's shift, as whole pixels beyond the least, which is returned, and a phase."""
    least = min(round(first_row * shear * _PHASES), round((first_row + len(wholes) - 1) * shear * _PHASES)) // _PHASES
    for row in range(len(wholes)):
        shift = round((first_row + row) * shear * _PHASES)
        wholes[row], phases[row] = shift // _PHASES - least, shift % _PHASES
    return least


@helper
def _add_rows(source: Array, starts: Array, first: int, last: int, target: Array, to: int, length: int) -> None:
    """Add to the target what follows each of starts[first:last] in the source."""
    for at in range(0, length, _RUN):
        place = to + at
        a, b = load(target, place), load(target, place + WIDTH)
        c, d = load(target, place + 2 * WIDTH), load(target, place + 3 * WIDTH)
        for row in range(first, last):
            start = starts[np.uint64(row)] + at
            a, b = a + load(source, start), b + load(source, start + WIDTH)
            c, d = c + load(source, start + 2 * WIDTH), d + load(source, start + 3 * WIDTH)
        store(target, place, a)
        store(target, place + WIDTH, b)
        store(target, place + 2 * WIDTH, c)
        store(target, place + 3 * WIDTH, d)


@kernel
def _project(band: Array, first_row: int, width: int, geometry: Array, summed: Array, sinogram: Array) -> None:
    pixels, bins, rows, stride = band.reshape(-1), sinogram.reshape(-1), len(band) - 1, band.shape[1]
    wholes, phases, last_start = np.empty(rows, np.int64), np.empty(rows, np.int64), _fixed(len(summed) - 2 * WIDTH)
    starts, ends = np.empty(_PHASES * rows, np.int64), np.empty(_PHASES, np.int64)
    for view in range(len(geometry)):
        origin, shear, pace = geometry[view, 0], geometry[view, 1], 1 / geometry[view, 2]
        least, leftmost = _shifts(first_row, shear, wholes, phases), min(0.0, (WIDTH - 1) * pace)
        spread, stepped = lane_numbers() * full(pace) - full(leftmost), _fixed(pace)
        for phase in range(_PHASES):
            ends[phase] = phase * rows
        for row in range(rows):
            starts[ends[phases[row]]] = (row + 1) * stride - wholes[row]
            ends[phases[row]] += 1
        for phase in range(_PHASES):
            summed[:] = 0
            _add_rows(pixels, starts, phase * rows, ends[phase], summed, MARGIN, width + max(wholes[0], wholes[-1]))
            crossing = _fixed(MARGIN + leftmost - origin * pace - least - phase / _PHASES)
            for detector in range(0, sinogram.shape[1] - 2 * MARGIN, WIDTH):
                start = crossing + detector * stepped
                if 0 <= start <= last_start:
                    offsets, at = _offsets(spread, start), view * sinogram.shape[1] + MARGIN + detector
                    left, right = gather_pair(summed, start >> _POINT, offsets)
                    store(bins, at, load(bins, at) + (left + (offsets - truncate(offsets)) * (right - left)))


@helper
def _spread(bins: Array, origin: float, per_column: float, line: Array) -> None:
    """What one view gives to a row whose first pixel falls on `origin`."""
    leftmost, last_start = min(0.0, (WIDTH - 1) * per_column), _fixed(len(bins) - 2 * WIDTH)
    spread, steepness = lane_numbers() * full(per_column) - full(leftmost), full(1 / abs(per_column))
    landing, pace, zero, one = _fixed(origin + leftmost + MARGIN), _fixed(per_column), full(0.0), full(1.0)
    for column in range(0, len(line), WIDTH):
        start, values = landing + column * pace, zero
        if 0 <= start <= last_start:
            offsets = _offsets(spread, start)
            beyond = (offsets - truncate(offsets)) * steepness
            left, right = gather_pair(bins, start >> _POINT, offsets)
            values = left * maximum(one - beyond, zero) + right * maximum(one - steepness + beyond, zero)
        store(line, column, values)


@kernel
def _back_project(sinogram: Array, geometry: Array, first_row: int, width: int, lines: Array, band: Array) -> None:
    pixels, values, (rows, stride) = band.reshape(-1), lines.reshape(-1), band.shape
    wholes, phases = np.empty((_GROUP, rows), np.int64), np.empty((_GROUP, rows), np.int64)
    starts = np.empty(_GROUP, np.int64)
    for first in range(0, len(geometry), _GROUP):
        members = min(_GROUP, len(geometry) - first)
        for member in range(members):
            origin, shear, per_column = geometry[first + member]
            least = _shifts(first_row, shear, wholes[member], phases[member])
            length = (width + max(wholes[member, 0], wholes[member, -1]) + WIDTH) // WIDTH * WIDTH
            for phase in range(_PHASES):
                start = origin + (least + phase / _PHASES) * per_column
                _spread(sinogram[first + member], start, per_column, lines[member * _PHASES + phase, :length])
        for row in range(rows):
            for member in range(members):
                starts[member] = (member * _PHASES + phases[member, row]) * stride + wholes[member, row]
            _add_rows(values, starts, 0, members, pixels, row * stride, width)
