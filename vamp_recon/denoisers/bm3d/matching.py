"""Block matching: for each reference block of a tile, the most similar blocks in its window.

A tile is a flat array of rows `stride` long, whose first reference block is at (REACH, REACH).
Lanes run over horizontal displacements. Neighbouring references overlap, so squared differences are
summed over vertical strips, and each strip serves every reference that covers it.
"""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import aligned_zeros, helper, kernel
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
from vamp_recon.denoisers.bm3d.geometry import BLOCK, CANDIDATES, REACH, WINDOW

_BUCKETS = 4 * WIDTH
_ITSELF = REACH * WINDOW + REACH
_FAR = 3e38


def match(tile: Array, rows: int, columns: int, step: int, group: int) -> Array:
    """Flat positions in the tile, shaped (rows, columns, group), nearest first. Each reference leads its group."""
    starts = step * np.arange(columns)
    edges = np.union1d(starts, starts + BLOCK)
    spans = np.searchsorted(edges, np.stack([starts, starts + BLOCK], axis=1))
    matches = np.empty((rows, columns, group), np.int32)
    strips, keys, shortlist = (aligned_zeros(count * CANDIDATES) for count in (BLOCK, 1, 2))
    _match(tile.ravel(), tile.shape[1], step, edges, spans, strips, keys, shortlist, matches)
    return matches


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
    stride: int,
    step: int,
    edges: Array,
    spans: Array,
    strips: Array,
    keys: Array,
    shortlist: Array,
    matches: Array,
) -> None:
    rows, columns, group = matches.shape
    labels = shortlist.view(np.int32)
    ranked = np.zeros(CANDIDATES, np.int32)
    for row in range(rows):
        top, ready = row * step * stride, 0
        for column in range(columns):
            first, last = spans[column, 0], spans[column, 1]
            for strip in range(ready, last):
                width = edges[strip + 1] - edges[strip]
                _strip_distances(tile, stride, top + edges[strip], width, strips, strip % BLOCK * CANDIDATES)
            ready = last
            _block_keys(strips, first, last, keys, shortlist)
            keys[_ITSELF] = 0.0  # the reference leads even where others equal it, so every pixel is covered
            count = _shortlist(keys, group, shortlist)
            for index in range(count):
                ranked[_rank(shortlist, count, index)] = labels[index] & (CANDIDATES - 1)
            ranked[0] = _ITSELF
            for member in range(group):
                label = ranked[member]
                matches[row, column, member] = top + column * step + label // WINDOW * stride + label % WINDOW
