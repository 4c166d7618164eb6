"""Filter a tile of a volume in 4×4×4 cubes: the part of their transform across planes and rows, and its inverse."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import aligned_zeros, kernel, scratch
from vamp_recon.compiled.lanes import WIDTH, full, load, load_one, store
from vamp_recon.compiled.transpose import SQUARE, transpose_block
from vamp_recon.denoisers.bm3d.geometry import BLOCK, CUBE, CUBE_DCT, CUBE_HAAR
from vamp_recon.denoisers.bm3d.groups import as_table, filter_groups


def _tables(transform: Array) -> tuple[Array, Array, Array, Array]:
    across = np.kron(transform, transform)
    return as_table(across.T), as_table(transform), as_table(transform.T), as_table(across.T)


_HARD_TABLES, _WIENER_TABLES = _tables(CUBE_HAAR), _tables(CUBE_DCT)


def filter_tile(noisy: Array, pilot: Array | None, matches: Array, level: float) -> tuple[Array, Array]:
    """As `blocks.filter_tile`."""
    across, along, along_inverse, across_inverse = _HARD_TABLES if pilot is None else _WIENER_TABLES
    section = np.add.outer(np.arange(CUBE) * noisy[0].size, np.arange(CUBE) * noisy.shape[2]).ravel()

    def spectra(name: str, tile: Array) -> Array:
        result = scratch(name, WIDTH * (noisy.size - section[-1]))
        _transform_sections(tile.ravel(), section, across, result)
        return result

    source, guide = spectra("source", noisy), None if pilot is None else spectra("guide", pilot)
    sums, weights = filter_groups(source, guide, WIDTH, matches, level, along, along_inverse)
    numerator, denominator = aligned_zeros(noisy.size), aligned_zeros(noisy.size)
    _restore_sections(sums, weights, section, across_inverse, numerator, denominator)
    return numerator.reshape(noisy.shape), denominator.reshape(noisy.shape)


@kernel
def _transform_sections(tile: Array, section: Array, table: Array, spectra: Array) -> None:
    for position in range(0, spectra.size // WIDTH, 2):
        left = right = full(0.0)
        for voxel in range(WIDTH):
            left = left + load(table, WIDTH * voxel) * load_one(tile, position + section[voxel])
            right = right + load(table, WIDTH * voxel) * load_one(tile, position + section[voxel] + 1)
        store(spectra, WIDTH * position, left)
        store(spectra, WIDTH * (position + 1), right)


@kernel
def _restore_sections(
    sums: Array, weights: Array, section: Array, table: Array, numerator: Array, denominator: Array
) -> None:
    by_frequency = np.empty(2 * SQUARE, np.float32)
    for position in range(0, sums.size // WIDTH, WIDTH):
        transpose_block(sums, WIDTH * position, WIDTH, 4, by_frequency)
        covering = full(0.0)
        for column in range(CUBE):
            covering = covering + load(weights, position + BLOCK - column)
        for voxel in range(WIDTH):
            at = position + section[voxel]
            values = load(numerator, at)
            for frequency in range(WIDTH):
                values = values + load_one(table, WIDTH * voxel + frequency) * load(by_frequency, WIDTH * frequency)
            store(numerator, at, values)
            store(denominator, at, load(denominator, at) + covering)
