"""BM3D on a whole image: scaling, padding, tiles and the two stages."""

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
    noisy = np.pad((centred / sigma).astype(np.float32), extra, mode="symmetric")
    tiles = _tiles(noisy.shape, profile.step)

    matches = _match_tiles(noisy, tiles, profile.step, profile.hard_group)
    pilot = _filter_tiles(noisy, None, tiles, matches, profile.threshold**2)
    if profile.rematch:
        matches = _match_tiles(pilot, tiles, profile.step, profile.wiener_group)
    result = _filter_tiles(noisy, pilot, tiles, matches, profile.wiener_noise)
    return result[: image.shape[0], : image.shape[1]].astype(centred.dtype) * sigma + mean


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


def _framed(image: Array, fill: float) -> Array:
    frame = np.full((image.shape[0] + WINDOW, image.shape[1] + WINDOW + WIDTH), fill, np.float32)
    frame[REACH : REACH + image.shape[0], REACH : REACH + image.shape[1]] = image
    return frame


def _match_tiles(image: Array, tiles: list[_Tile], step: int, group: int) -> list[Array]:
    frame = _framed(image, OUTSIDE)
    return list(threads.in_order(lambda tile: match(frame[tile.region], tile.rows, tile.columns, step, group), tiles))


def _filter_tiles(noisy: Array, pilot: Array | None, tiles: list[_Tile], matches: list[Array], level: float) -> Array:
    frame, guide = _framed(noisy, 0), None if pilot is None else _framed(pilot, 0)

    def work(index: int) -> tuple[Array, Array]:
        region = tiles[index].region
        return filter_tile(frame[region], None if guide is None else guide[region], matches[index], level)

    numerator, denominator = np.zeros_like(frame), np.zeros_like(frame)
    for tile, (sums, weights) in zip(tiles, threads.in_order(work, range(len(tiles))), strict=True):
        numerator[tile.region] += sums
        denominator[tile.region] += weights
    inside = np.s_[REACH : REACH + noisy.shape[0], REACH : REACH + noisy.shape[1]]
    return numerator[inside] / denominator[inside]
