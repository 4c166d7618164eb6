"""BM3D on a whole image: scaling, padding, tiles and the two stages."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.compiled.lanes import WIDTH
from vamp_recon.denoisers.bm3d.filtering import filter_tile
from vamp_recon.denoisers.bm3d.geometry import BLOCK, FULL, OUTSIDE, REACH, WINDOW, Profile
from vamp_recon.denoisers.bm3d.matching import match

_TILE = 144  # the most pixels between a tile's first and last reference; its buffers then stay in cache
_SMALLEST = 16  # leaves every reference more candidates than a group needs


@dataclass(frozen=True)
class _Tile:
    rows: int  # of reference blocks
    columns: int
    region: tuple[slice, slice]  # in the framed image: the references, their windows, and slack up to WIDTH


def bm3d(image: Array, sigma: float, profile: Profile = FULL) -> Array:
    """Denoise a real 2-D image of any size and scale, whose white noise has standard deviation `sigma`."""
    if image.ndim != 2 or not np.isfinite(image).all() or not 0 <= sigma < np.inf:
        raise ValueError("BM3D needs a finite 2-D image and a finite sigma of at least 0")
    mean = float(image.mean(dtype=np.float64))
    centred = image - mean
    if sigma <= 1e-7 * float(np.abs(centred).max()):  # the noise is below what float32 resolves
        return image.copy()
    extra = [(0, _fitted(length, profile.step) - length) for length in image.shape]
    noisy = np.pad((centred / sigma).astype(np.float32, copy=False), extra, mode="symmetric")
    tiles, frame = _tiles(noisy.shape, profile.step), _framed(noisy)
    matches: dict[int, Array] = {}

    def hard_stage(index: int) -> tuple[Array, Array]:
        tile = tiles[index]
        values = np.ascontiguousarray(frame[tile.region])
        matches[index] = match(values, tile.rows, tile.columns, profile.step, profile.hard_group)
        return filter_tile(values, None, matches[index], profile.threshold**2)

    def wiener_stage(index: int) -> tuple[Array, Array]:
        tile, found = tiles[index], matches[index]
        guide = np.ascontiguousarray(pilot[tile.region])
        if profile.rematch:
            found = match(guide, tile.rows, tile.columns, profile.step, profile.wiener_group)
        return filter_tile(frame[tile.region], guide, found, profile.wiener_noise)

    pilot = _framed(_aggregated(hard_stage, tiles, noisy.shape))
    result = _aggregated(wiener_stage, tiles, noisy.shape)
    return result[: image.shape[0], : image.shape[1]].astype(centred.dtype, copy=False) * sigma + mean


def _fitted(length: int, step: int) -> int:
    """The next length at which the last reference block ends on the edge."""
    length = max(length, _SMALLEST)
    return length + -(length - BLOCK) % step


def _tiles(shape: tuple[int, ...], step: int) -> list[_Tile]:
    def runs(length: int, multiple: int) -> list[tuple[int, slice]]:
        starts = np.arange(0, length - BLOCK + 1, step)
        parts = np.array_split(starts, -(-length // _TILE))
        sizes = [int(part[-1] - part[0]) + BLOCK + WINDOW for part in parts]
        return [
            (len(part), slice(part[0], part[0] + size + -size % multiple))
            for part, size in zip(parts, sizes, strict=True)
        ]

    return [
        _Tile(rows, columns, (down, across))
        for rows, down in runs(shape[0], 1)
        for columns, across in runs(shape[1], WIDTH)
    ]


def _frame_for(shape: tuple[int, ...], fill: float) -> Array:
    return np.full((shape[0] + WINDOW, shape[1] + WINDOW + WIDTH), fill, np.float32)


def _inside(shape: tuple[int, ...]) -> tuple[slice, slice]:
    return np.s_[REACH : REACH + shape[0], REACH : REACH + shape[1]]


def _framed(image: Array) -> Array:
    frame = _frame_for(image.shape, OUTSIDE)
    frame[_inside(image.shape)] = image
    return frame


def _aggregated(stage: Callable[[int], tuple[Array, Array]], tiles: list[_Tile], shape: tuple[int, ...]) -> Array:
    """The weighted mean of the blocks that `stage` filters in each tile."""
    outcomes = threads.in_order(stage, range(len(tiles)))
    numerator, denominator = _frame_for(shape, 0), _frame_for(shape, 0)
    for tile, (sums, weights) in zip(tiles, outcomes, strict=True):
        numerator[tile.region] += sums
        denominator[tile.region] += weights
    return numerator[_inside(shape)] / denominator[_inside(shape)]
