"""Transposition in vector registers, which is many times as quick as NumPy's."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import helper, kernel
from vamp_recon.compiled.lanes import WIDTH, evens, load, odds, store

SQUARE = WIDTH * WIDTH


def padded_length(length: int) -> int:
    """A row's length in whole cache lines; an odd number, so that a column's values do not evict each other."""
    return (-(-length // WIDTH) | 1) * WIDTH


@helper
def transpose_block(source: Array, start: int, stride: int, bits: int, block: Array) -> None:
    """2**bits vectors, `stride` apart, hold 16 rows of 2**bits values. Put their columns at the start of `block`.

    Each pass moves the lowest bit of a value's index to the top. `block` is 2 * SQUARE long, for passes to alternate.
    """
    half = 1 << bits - 1
    for remaining in range(bits - 1, -1, -1):
        to = remaining % 2 * SQUARE
        for pair in range(half):
            if remaining == bits - 1:
                first, second = load(source, start + 2 * pair * stride), load(source, start + (2 * pair + 1) * stride)
            else:
                first, second = (
                    load(block, SQUARE - to + 2 * pair * WIDTH),
                    load(block, SQUARE - to + (2 * pair + 1) * WIDTH),
                )
            store(block, to + pair * WIDTH, evens(first, second))
            store(block, to + (half + pair) * WIDTH, odds(first, second))


@kernel
def add_transposed(source: Array, skipped: int, target: Array, start: int, rows: int, columns: int) -> None:
    """target[i, start + j] += source[j, skipped + i], for contiguous float32 arrays."""
    block, sources, targets = np.empty(2 * SQUARE, np.float32), source.reshape(-1), target.reshape(-1)
    for top in range(0, rows, WIDTH):
        for left in range(0, columns, WIDTH):
            if top + WIDTH <= rows and left + WIDTH <= columns:
                transpose_block(sources, left * source.shape[1] + skipped + top, source.shape[1], 4, block)
                for i in range(WIDTH):
                    at = (top + i) * target.shape[1] + start + left
                    store(targets, at, load(targets, at) + load(block, i * WIDTH))
            else:
                for i in range(top, min(top + WIDTH, rows)):
                    for j in range(left, min(left + WIDTH, columns)):
                        target[i, start + j] += source[j, skipped + i]
