"""Collaborative filtering: transform each group, shrink it, and add it back with a weight.

The 2-D transform is separable. Its vertical half is applied once to every pixel position, which leaves the
block at flat position p as the 64 floats from 8p on; and it is undone once, after aggregation. Only the
horizontal half and the Haar transform across the group are applied to each matched block.
"""

from typing import Any

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.compiled import aligned_zeros, helper, kernel, scratch
from vamp_recon.compiled.lanes import WIDTH, exceeds, full, load, load_one, load_twice, store, total
from vamp_recon.denoisers.bm3d.geometry import AREA, BIOR, BLOCK, DCT, KAISER


def _table(values: Array) -> Array:
    table = aligned_zeros(values.size)
    table[:] = values.ravel()
    return table


def _tables(transform: Array) -> tuple[Array, Array, Array, Array]:
    """The vertical and horizontal transforms and their windowed inverses, laid out as the kernels load them."""
    inverse = KAISER[:, None] * np.linalg.inv(transform)
    blank = np.zeros_like(transform)
    vertical = np.hstack([transform.T, blank, blank, transform.T])
    return _table(vertical), _table(np.repeat(transform.T, BLOCK)), _table(np.repeat(inverse.T, BLOCK)), _table(inverse)


_HARD_TABLES, _WIENER_TABLES, _KAISER = _tables(BIOR), _tables(DCT), _table(KAISER)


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
    guide = source if pilot is None else spectra("guide", pilot)
    sums, weights = scratch("sums", BLOCK * positions), scratch("weights", positions + BLOCK)
    sums[:] = weights[:] = 0
    groups = matches.reshape(-1, matches.shape[-1])
    stacks = aligned_zeros(groups.shape[1] * AREA), aligned_zeros(groups.shape[1] * AREA)
    wiener = pilot is not None
    _filter_groups(source, guide, wiener, level, groups, horizontal, horizontal_inverse, *stacks, sums, weights)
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


@helper
def _transform_rows(table: Array, blocks: Array, start: int) -> tuple[Any, Any, Any, Any]:
    """The horizontal transform of the block at `start`, as four vectors."""
    first = second = third = fourth = full(0.0)
    for column in range(BLOCK):
        values, at = load_twice(blocks, start + BLOCK * column), AREA * column
        first = first + load(table, at) * values
        second = second + load(table, at + WIDTH) * values
        third = third + load(table, at + 2 * WIDTH) * values
        fourth = fourth + load(table, at + 3 * WIDTH) * values
    return first, second, third, fourth


@helper
def _haar_level(group: Array, gap: int) -> None:
    """Orthonormal sums and differences of the blocks `gap` floats apart. It is its own inverse."""
    scale = full(0.5**0.5)
    for start in range(0, group.size, 2 * gap):
        for part in range(0, AREA, WIDTH):
            first, second = scale * load(group, start + part), load(group, start + part + gap)
            store(group, start + part, first + scale * second)
            store(group, start + part + gap, first - scale * second)


@helper
def _transform_group(spectra: Array, groups: Array, index: int, table: Array, group: Array) -> None:
    for member in range(groups.shape[1]):
        parts = _transform_rows(table, spectra, BLOCK * groups[index, member])
        for part in range(AREA // WIDTH):
            store(group, AREA * member + WIDTH * part, parts[part])
    gap = AREA
    while gap < group.size:
        _haar_level(group, gap)
        gap *= 2


@helper
def _shrink(group: Array, pilot: Array, wiener: bool, level: float) -> float:
    """Shrink in place, and return the group's weight: one over the noise that is left in it."""
    mean, noise, passed = group[0], full(level), full(0.0)
    for at in range(0, group.size, WIDTH):
        values = load(group, at)
        if wiener:
            signal = load(pilot, at) * load(pilot, at)
            gain = signal / (signal + noise)
        else:
            gain = exceeds(values * values, noise)
        passed = passed + gain * gain
        store(group, at, gain * values)
    group[0] = mean  # shrinking it would make the result depend on the image's offset
    return 1.0 / max(total(passed), 1.0)


@kernel
def _filter_groups(
    source: Array,
    guide: Array,
    wiener: bool,
    level: float,
    groups: Array,
    table: Array,
    inverse_table: Array,
    group: Array,
    pilot: Array,
    sums: Array,
    weights: Array,
) -> None:
    for index in range(groups.shape[0]):
        _transform_group(source, groups, index, table, group)
        if wiener:
            _transform_group(guide, groups, index, table, pilot)
        weight = _shrink(group, pilot, wiener, level)
        gap = group.size // 2
        while gap >= AREA:
            _haar_level(group, gap)
            gap //= 2
        for member in range(groups.shape[1]):
            position = groups[index, member]
            parts = _transform_rows(inverse_table, group, AREA * member)
            for part in range(AREA // WIDTH):
                at = BLOCK * position + WIDTH * part
                store(sums, at, load(sums, at) + full(weight) * parts[part])
            weights[position + BLOCK] += weight  # shifted, so that _restore_columns may look back a block


@kernel
def _restore_columns(
    sums: Array, weights: Array, stride: int, table: Array, window: Array, numerator: Array, denominator: Array
) -> None:
    by_frequency = np.empty(BLOCK * WIDTH, np.float32)
    for position in range(0, sums.size // BLOCK, WIDTH):
        for lane in range(WIDTH):
            for frequency in range(BLOCK):
                by_frequency[WIDTH * frequency + lane] = sums[BLOCK * (position + lane) + frequency]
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
