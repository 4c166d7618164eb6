"""Collaborative filtering: transform each group, shrink it, and add it back with a weight.

The transform is separable. All of it but the part along a row is applied once to every position, which leaves the
block or cube at flat position p as the 64 floats from `pitch` × p on; and that is undone once, after aggregation.
Only the part along the row, and the Haar transform across the group, are applied to each match.
"""

from typing import Any

from vamp_recon.arrays import Array
from vamp_recon.compiled import aligned_zeros, helper, kernel, scratch
from vamp_recon.compiled.lanes import WIDTH, exceeds, full, load, load_one, load_twice, store, total
from vamp_recon.denoisers.bm3d.geometry import AREA, BLOCK, CUBE


def as_table(values: Array) -> Array:
    table = aligned_zeros(values.size)
    table[:] = values.ravel()
    return table


def filter_groups(
    source: Array, guide: Array | None, pitch: int, matches: Array, level: float, table: Array, inverse_table: Array
) -> tuple[Array, Array]:
    """The weighted sums, laid out as `source` is; and at each position plus BLOCK, the weight of what starts there."""
    sums, weights = scratch("sums", source.size), scratch("weights", source.size // pitch + BLOCK)
    sums[:] = weights[:] = 0
    groups, wiener = matches.reshape(-1, matches.shape[-1]), guide is not None
    stacks = scratch("group", groups.shape[1] * AREA), scratch("pilot", groups.shape[1] * AREA)
    _filter_groups(
        source, guide if wiener else source, wiener, pitch, level, groups, table, inverse_table, *stacks, sums, weights
    )
    return sums, weights


@helper
def _transform_rows(table: Array, blocks: Array, start: int, pitch: int) -> tuple[Any, Any, Any, Any]:
    """The horizontal transform of the block at `start`, as four vectors."""
    first = second = third = fourth = full(0.0)
    if pitch == WIDTH:  # a cube
        for column in range(CUBE):
            values = load(blocks, start + WIDTH * column)
            first = first + load_one(table, column) * values
            second = second + load_one(table, CUBE + column) * values
            third = third + load_one(table, 2 * CUBE + column) * values
            fourth = fourth + load_one(table, 3 * CUBE + column) * values
        return first, second, third, fourth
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
def _transform_group(spectra: Array, pitch: int, groups: Array, index: int, table: Array, group: Array) -> None:
    for member in range(groups.shape[1]):
        parts = _transform_rows(table, spectra, pitch * groups[index, member], pitch)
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
    pitch: int,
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
        _transform_group(source, pitch, groups, index, table, group)
        if wiener:
            _transform_group(guide, pitch, groups, index, table, pilot)
        weight = _shrink(group, pilot, wiener, level)
        gap = group.size // 2
        while gap >= AREA:
            _haar_level(group, gap)
            gap //= 2
        for member in range(groups.shape[1]):
            position = groups[index, member]
            parts = _transform_rows(inverse_table, group, AREA * member, pitch)
            for part in range(AREA // WIDTH):
                at = pitch * position + WIDTH * part
                store(sums, at, load(sums, at) + full(weight) * parts[part])
            weights[position + BLOCK] += weight  # shifted, so that restoring may look back a block
