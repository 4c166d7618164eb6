"""Block matching: for each reference block of a tile, the most similar blocks in its window.

A tile is a flat array of rows `stride` long, whose first reference block is at (REACH, REACH).
Lanes run over horizontal displacements. Neighbouring references overlap, so squared differences are
summed over vertical strips, and each strip serves every reference that covers it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.compiled import helper, kernel, scratch
from vamp_recon.compiled.lanes import (
    WIDTH,
    below_bits,
    count_below,
    full,
    labelled,
    load,
    load_one,
    lowest_bit,
    minimum,
    store,
)
from vamp_recon.denoisers.bm3d.geometry import BLOCK, CANDIDATES, CUBE, CUBE_REACH, QUIET, REACH, WINDOW

_BUCKETS = 4 * WIDTH
_FAR = 3e38


@dataclass(frozen=True)
class _Grid:
    """Flat positions in tiles of one shape."""

    strides: Array
    corners: Array  # of the reference blocks
    block: Array  # a block's pixels, from its corner
    tops: Array  # of the window of each row's first reference
    offsets: Array  # of the candidates, from a window's top
    itself: int  # the candidate that is the reference
    edges: Array  # of the strips along a row
    spans: Array  # each reference's first and last edge
    sparse: Array  # a mask of references that just cover the tile


@lru_cache(64)
def _grid(shape: Shape, counts: Shape, step: int) -> _Grid:
    side, reach = (BLOCK, (REACH, REACH)) if len(shape) == 2 else (CUBE, CUBE_REACH)
    strides, window = np.cumprod((1, *shape[:0:-1]))[::-1].copy(), [2 * each for each in reach]

    def flat(lengths: Sequence[int]) -> Array:
        return strides @ np.indices(lengths).reshape(len(shape), -1)

    starts, sparse = step * np.arange(counts[-1]), np.zeros(counts, bool)
    edges = np.union1d(starts, starts + side)
    sparse[np.ix_(*(np.append(np.arange(0, count, side // step), count - 1) for count in counts))] = True
    return _Grid(
        strides,
        corners=step * flat(counts) + strides @ reach,
        block=flat((side,) * len(shape)),
        tops=step * flat((*counts[:-1], 1)),
        offsets=flat(window),
        itself=int(np.ravel_multi_index(reach, window)),
        edges=edges,
        spans=np.searchsorted(edges, np.stack([starts, starts + side], axis=1)),
        sparse=sparse,
    )


def references(tile: Array, counts: Shape, step: int) -> Array:
    """Which places on a grid of `counts` get a reference block, for a tile whose noise has variance 1.

    Where a block varies far less than that, little but its mean will pass, and references need not overlap.
    """
    grid = _grid(tile.shape, counts, step)
    _mark_varied(tile.ravel(), grid.corners, grid.block, (wanted := grid.sparse.copy()).ravel())
    return wanted


@kernel
def _mark_varied(tile: Array, corners: Array, offsets: Array, wanted: Array) -> None:
    for index in range(len(corners)):
        first, sums, squares = tile[corners[index]], np.float32(0), np.float32(0)
        for offset in offsets:
            value = tile[np.uint64(corners[index] + offset)] - first
            sums, squares = sums + value, squares + value * value
        wanted[index] |= squares - sums * sums / len(offsets) >= QUIET * len(offsets)


def match(tile: Array, wanted: Array, step: int, group: int) -> Array:
    """Flat positions in the tile, shaped (references, group), nearest first. Each reference leads its group."""
    grid, matches = _grid(tile.shape, wanted.shape, step), np.empty((wanted.sum(), group), np.int32)
    buffers = (scratch(name, count * CANDIDATES) for name, count in (("strips", BLOCK), ("keys", 1), ("shortlist", 2)))
    places = grid.strides, grid.tops, wanted.reshape(len(grid.tops), -1), grid.offsets, grid.itself
    _match(tile.ravel(), *places, step, grid.edges, grid.spans, *buffers, matches)
    return matches


@helper
def _slab_distances(tile: Array, strides: Array, corner: int, width: int, strips: Array, slot: int) -> None:
    """As `_strip_distances`, in a volume. Each row that is loaded serves four displacements."""
    deep, stride = strides[0], strides[1]
    for behind in range(2 * CUBE_REACH[0]):
        for down in range(0, 2 * CUBE_REACH[1], 4):
            sum0 = sum1 = sum2 = sum3 = full(0.0)
            for column in range(corner, corner + width):
                for plane in range(CUBE):
                    reference = column + (CUBE_REACH[0] + plane) * deep + CUBE_REACH[1] * stride + CUBE_REACH[2]
                    moved = column + (behind + plane) * deep + down * stride
                    row0, row1, row2 = load(tile, moved), load(tile, moved + stride), load(tile, moved + 2 * stride)
                    for row in range(CUBE):
                        pixel, row3 = load_one(tile, reference + row * stride), load(tile, moved + (row + 3) * stride)
                        sum0, sum1 = sum0 + (row0 - pixel) * (row0 - pixel), sum1 + (row1 - pixel) * (row1 - pixel)
                        sum2, sum3 = sum2 + (row2 - pixel) * (row2 - pixel), sum3 + (row3 - pixel) * (row3 - pixel)
                        row0, row1, row2 = row1, row2, row3
            at = slot + (behind * 2 * CUBE_REACH[1] + down) * WIDTH
            store(strips, at, sum0)
            store(strips, at + WIDTH, sum1)
            store(strips, at + 2 * WIDTH, sum2)
            store(strips, at + 3 * WIDTH, sum3)


@helper
def _strip_distances(tile: Array, stride: int, corner: int, width: int, strips: Array, slot: int) -> None:
    """Squared distances from one strip to every displaced copy. `corner` is the top left of its window."""
    for down in range(0, WINDOW, 2):
        upper_left = upper_right = lower_left = lower_right = full(0.0)
        for column in range(corner, corner + width):
            reference, moved = column + REACH * stride + REACH, column + down * stride
            left, right = load(tile, moved), load(tile, moved + WIDTH)
            for row in range(BLOCK):
                pixel = load_one(tile, reference + row * stride)
                upper_left = upper_left + (left - pixel) * (left - pixel)
                upper_right = upper_right + (right - pixel) * (right - pixel)
                moved += stride
                left, right = load(tile, moved), load(tile, moved + WIDTH)
                lower_left = lower_left + (left - pixel) * (left - pixel)
                lower_right = lower_right + (right - pixel) * (right - pixel)
        at = slot + down * WINDOW
        store(strips, at, upper_left)
        store(strips, at + WIDTH, upper_right)
        store(strips, at + 2 * WIDTH, lower_left)
        store(strips, at + 3 * WIDTH, lower_right)


@helper
def _block_keys(strips: Array, first: int, last: int, keys: Array, minima: Array) -> None:
    """Add strips up into keys: distances whose lowest bits hold the displacement, so that no two are equal.

    `minima` gets the least key of each of _BUCKETS interleaved buckets.
    """
    least0 = least1 = least2 = least3 = full(_FAR)
    for at in range(0, CANDIDATES, _BUCKETS):
        sum0 = sum1 = sum2 = sum3 = full(1.0)  # keeps a labelled distance of 0 from being denormal
        for strip in range(first, last):
            source = strip % BLOCK * CANDIDATES + at
            sum0, sum1 = sum0 + load(strips, source), sum1 + load(strips, source + WIDTH)
            sum2, sum3 = sum2 + load(strips, source + 2 * WIDTH), sum3 + load(strips, source + 3 * WIDTH)
        key0, key1 = labelled(sum0, at, CANDIDATES), labelled(sum1, at + WIDTH, CANDIDATES)
        key2, key3 = labelled(sum2, at + 2 * WIDTH, CANDIDATES), labelled(sum3, at + 3 * WIDTH, CANDIDATES)
        store(keys, at, key0)
        store(keys, at + WIDTH, key1)
        store(keys, at + 2 * WIDTH, key2)
        store(keys, at + 3 * WIDTH, key3)
        least0, least1 = minimum(least0, key0), minimum(least1, key1)
        least2, least3 = minimum(least2, key2), minimum(least3, key3)
    store(minima, 0, least0)
    store(minima, WIDTH, least1)
    store(minima, 2 * WIDTH, least2)
    store(minima, 3 * WIDTH, least3)


@helper
def _rank(values: Array, count: int, index: int) -> int:
    value, below = load_one(values, index), 0
    for at in range(0, count, WIDTH):
        below += count_below(load(values, at), value)
    return below


@helper
def _shortlist(keys: Array, group: int, shortlist: Array) -> int:
    """Replace the bucket minima in `shortlist` by a few keys that include the `group` least; return how many."""
    bounding = 0
    for bucket in range(_BUCKETS):
        bounding += bucket * (_rank(shortlist, _BUCKETS, bucket) == group)
    bound, count = load_one(shortlist, bounding), 0
    for at in range(0, CANDIDATES, _BUCKETS):
        bits = 0
        for lane in range(0, _BUCKETS, WIDTH):
            bits |= below_bits(load(keys, at + lane), bound) << lane
        while bits:
            shortlist[count] = keys[at + lowest_bit(bits)]
            count += 1
            bits &= bits - 1
    store(shortlist, count, full(_FAR))
    return count


@kernel
def _match(
    tile: Array,
    strides: Array,
    tops: Array,
    wanted: Array,
    offsets: Array,
    itself: int,
    step: int,
    edges: Array,
    spans: Array,
    strips: Array,
    keys: Array,
    shortlist: Array,
    matches: Array,
) -> None:
    (rows, columns), group, found = wanted.shape, matches.shape[1], 0
    labels = shortlist.view(np.int32)
    ranked = np.zeros(CANDIDATES, np.int32)
    for row in range(rows):
        top, ready = tops[row], 0
        for column in range(columns):
            if not wanted[row, column]:
                continue
            first, last = spans[column, 0], spans[column, 1]
            for strip in range(max(ready, first), last):
                width, slot = edges[strip + 1] - edges[strip], strip % BLOCK * CANDIDATES
                if len(strides) == 2:
                    _strip_distances(tile, strides[0], top + edges[strip], width, strips, slot)
                else:
                    _slab_distances(tile, strides, top + edges[strip], width, strips, slot)
            ready = last
            _block_keys(strips, first, last, keys, shortlist)
            keys[itself] = 0.0  # the reference leads even where others equal it, so every pixel is covered
            count = _shortlist(keys, group, shortlist)
            for index in range(count):
                ranked[_rank(shortlist, count, index)] = labels[index] & (CANDIDATES - 1)
            ranked[0] = itself
            for member in range(group):
                matches[found, member] = top + column * step + offsets[ranked[member]]
            found += 1
