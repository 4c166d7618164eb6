"""Joseph's parallel-beam projector and its exact adjoint, for rays that cross every row of the image.

Pixel j of row i falls on detector `origin + i * per_row + j * per_column`. A ray takes from each row the
value interpolated where it crosses. Rows of both images and sinograms have MARGIN zeros at each end.
"""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel
from vamp_recon.compiled.lanes import WIDTH, full, gather_pair, lane_numbers, load, maximum, store, truncate

MARGIN = 2 * WIDTH
_BAND = 32  # image rows that stay in cache while every view passes over them
_POINT = 32  # fraction bits of a position. Stepping in integers leaves the vector units to the pixels


def blank(rows: int, length: int) -> Array:
    return np.zeros((rows, length + -length % WIDTH + 2 * MARGIN), np.float32)


def with_margins(values: Array) -> Array:
    (padded := blank(*values.shape))[:, MARGIN : MARGIN + values.shape[1]] = values
    return padded


@kernel
def add_transposed(source: Array, target: Array, skipped: int, start: int, rows: int, columns: int) -> None:
    """target[i, start + j] += source[j, skipped + i]. In tiles, it is several times as quick as NumPy."""
    for top in range(0, rows, WIDTH):
        for left in range(0, columns, WIDTH):
            for i in range(top, min(top + WIDTH, rows)):
                for j in range(left, min(left + WIDTH, columns)):
                    target[i, start + j] += source[j, skipped + i]


@helper
def _fixed(position: float) -> int:
    return round(position * (1 << _POINT))


@helper
def _offsets(spread: Any, start: int) -> Any:
    """Where each lane falls, counted from the whole part of `start`."""
    return spread + full(start & ((1 << _POINT) - 1)) * full(0.5**_POINT)


@kernel
def project(image: Array, geometry: Array, sinogram: Array) -> None:
    """Add the image's projections, not yet scaled by path length. `geometry` is (views, 3), as named above."""
    pixels, bins = image.reshape(-1), sinogram.reshape(-1)
    rows, stride = image.shape
    last_start = _fixed(stride - 2 * WIDTH)
    for band in range(0, rows, _BAND):
        for view in range(len(geometry)):
            origin, per_row, per_column = geometry[view, 0], geometry[view, 1], geometry[view, 2]
            pace, drift = 1 / per_column, _fixed(-per_row / per_column)
            leftmost = min(0.0, (WIDTH - 1) * pace)
            spread = lane_numbers() * full(pace) - full(leftmost)
            for detector in range(0, sinogram.shape[1] - 2 * MARGIN, WIDTH):
                at = view * sinogram.shape[1] + MARGIN + detector
                sums, crossing = load(bins, at), _fixed((detector - origin) * pace + leftmost + MARGIN)
                for row in range(band, min(band + _BAND, rows)):
                    start = crossing + row * drift
                    if 0 <= start <= last_start:
                        offsets = _offsets(spread, start)
                        whole = truncate(offsets)
                        left, right = gather_pair(pixels, row * stride + (start >> _POINT), offsets)
                        sums = sums + (left + (offsets - whole) * (right - left))
                store(bins, at, sums)


@kernel
def back_project(sinogram: Array, geometry: Array, first_row: int, image: Array) -> None:
    """The adjoint of `project`, added to a band of rows that begins at `first_row`."""
    pixels, bins = image.reshape(-1), sinogram.reshape(-1)
    views, stride = sinogram.shape
    last_start, zero, one = _fixed(stride - 2 * WIDTH), full(0.0), full(1.0)
    for row in range(len(image)):
        for view in range(views):
            origin, per_row, per_column = geometry[view, 0], geometry[view, 1], geometry[view, 2]
            leftmost = min(0.0, (WIDTH - 1) * per_column)
            spread, steepness = lane_numbers() * full(per_column) - full(leftmost), full(1 / abs(per_column))
            landing, pace = _fixed(origin + (first_row + row) * per_row + leftmost + MARGIN), _fixed(per_column)
            for column in range(0, image.shape[1] - 2 * MARGIN, WIDTH):
                start = landing + column * pace
                if 0 <= start <= last_start:
                    offsets, at = _offsets(spread, start), row * image.shape[1] + MARGIN + column
                    beyond = (offsets - truncate(offsets)) * steepness
                    left, right = gather_pair(bins, view * stride + (start >> _POINT), offsets)
                    sums = load(pixels, at) + left * maximum(one - beyond, zero)
                    store(pixels, at, sums + right * maximum(one - steepness + beyond, zero))
