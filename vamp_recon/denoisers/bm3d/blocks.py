"""Filter a tile of an image in 8×8 blocks: the vertical half of their transform, and its inverse."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import aligned_zeros, kernel, scratch
from vamp_recon.compiled.lanes import WIDTH, full, load, load_one, store
from vamp_recon.compiled.transpose import SQUARE, transpose_block
from vamp_recon.denoisers.bm3d.geometry import BIOR, BLOCK, DCT, KAISER
from vamp_recon.denoisers.bm3d.groups import as_table, filter_groups


def _tables(transform: Array) -> tuple[Array, Array, Array, Array]:
    """The vertical and horizontal transforms and their windowed inverses, laid out as the kernels load them."""
    inverse = KAISER[:, None] * np.linalg.inv(transform)
    blank = np.zeros_like(transform)
    vertical = np.hstack([transform.T, blank, blank, transform.T])
    return (
        as_table(vertical),
        as_table(np.repeat(transform.T, BLOCK)),
        as_table(np.repeat(inverse.T, BLOCK)),
        as_table(inverse),
    )


_HARD_TABLES, _WIENER_TABLES, _KAISER = _tables(BIOR), _tables(DCT), as_table(KAISER)


def filter_tile(noisy: Array, pilot: Array | None, matches: Array, level: float) -> tuple[Array, Array]:
    """The weighted sum of filtered blocks over a tile, and the sum of the weights.

    With no pilot, coefficients whose square is below `level` are dropped. With one, they get the Wiener gain
    of the pilot's coefficient at noise variance `level`. A tile's rows are a multiple of WIDTH long.
    """
    vertical, horizontal, horizontal_inverse, vertical_inverse = _HARD_TABLES if pilot is None else _WIENER_TABLES
    stride, positions = noisy.shape[1], noisy.size - (BLOCK - 1) * noisy.shape[1]

    def spectra(name: str, tile: Array) -> Array:
        result = scratch(name, BLOCK * positions)
        _transform_columns(tile.ravel(), stride, vertical, result)
        return result

    source = spectra("source", noisy)
    sums, weights = filter_groups(
        source,
        None if pilot is None else spectra("guide", pilot),
        BLOCK,
        matches,
        level,
        horizontal,
        horizontal_inverse,
    )
    numerator, denominator = aligned_zeros(noisy.size), aligned_zeros(noisy.size)
    _restore_columns(sums, weights, stride, vertical_inverse, _KAISER, numerator, denominator)
    return numerator.reshape(noisy.shape), denominator.reshape(noisy.shape)


@kernel
def _transform_columns(tile: Array, stride: int, table: Array, spectra: Array) -> None:
    for position in range(0, spectra.size // BLOCK, 2):
        left = right = full(0.0)
        for row in range(BLOCK):
            left = left + load(table, 2 * WIDTH * row) * load_one(tile, position + row * stride)
            right = right + load(table, 2 * WIDTH * row + WIDTH) * load_one(tile, position + row * stride + 1)
        store(spectra, BLOCK * position, left + right)


@kernel
def _restore_columns(
    sums: Array, weights: Array, stride: int, table: Array, window: Array, numerator: Array, denominator: Array
) -> None:
    by_frequency = np.empty(2 * SQUARE, np.float32)
    for position in range(0, sums.size // BLOCK, WIDTH):
        transpose_block(sums, BLOCK * position, WIDTH, 3, by_frequency)
        covering = full(0.0)
        for column in range(BLOCK):
            covering = covering + load_one(window, column) * load(weights, position + BLOCK - column)
        for row in range(BLOCK):
            at = position + row * stride
            pixels = load(numerator, at)
            for frequency in range(BLOCK):
                pixels = pixels + load_one(table, BLOCK * row + frequency) * load(by_frequency, WIDTH * frequency)
            store(numerator, at, pixels)
            store(denominator, at, load(denominator, at) + load_one(window, row) * covering)
