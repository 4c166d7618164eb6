"""BM3D on a whole image, and BM4D on a whole volume: scaling, padding, tiles and the two stages."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.compiled.lanes import WIDTH
from vamp_recon.denoisers.bm3d import blocks, cubes
from vamp_recon.denoisers.bm3d.geometry import BLOCK, CUBE, CUBE_REACH, CUBES, FULL, OUTSIDE, REACH, Profile
from vamp_recon.denoisers.bm3d.matching import match, references


@dataclass(frozen=True)
class _Patch:
    side: int
    reach: Shape
    tile: Shape  # the most pixels of the image in a tile; its buffers then stay in cache
    smallest: Shape  # leaves every reference more candidates than a group needs
    filter_tile: Callable[[Array, Array | None, Array, float], tuple[Array, Array]]


_BLOCKS = _Patch(BLOCK, (REACH, REACH), (144, 144), (16, 16), blocks.filter_tile)
_CUBES = _Patch(CUBE, CUBE_REACH, (32, 32, 72), (CUBE, 8, 12), cubes.filter_tile)
_GRID_MOVES = np.array([0.7549, 0.5698, 0.3820])  # of a step, along each axis; far from any simple fraction


@dataclass(frozen=True)
class _Tile:
    counts: Shape  # of references along each axis
    region: tuple[slice, ...]  # in the framed image: the references, their windows, and slack up to WIDTH


def bm3d(image: Array, sigma: float, profile: Profile = FULL, turn: int = 0) -> Array:
    """Denoise a real 2-D image of any size and scale, whose white noise has standard deviation `sigma`.

    Each `turn` places the grid of reference blocks differently.
    """
    return _denoised(image, sigma, profile, _BLOCKS, turn)


def bm4d(volume: Array, sigma: float, profile: Profile = CUBES, turn: int = 0) -> Array:
    """The same for a real 3-D volume. One that is thinner than a cube is denoised plane by plane."""
    if volume.ndim != 3:
        raise ValueError("BM4D needs a 3-D volume")
    planes = np.moveaxis(volume, thinnest := int(np.argmin(volume.shape)), 0)
    result = (
        np.stack([bm3d(plane, sigma, turn=turn) for plane in planes])
        if len(planes) < CUBE
        else _denoised(planes, sigma, profile, _CUBES, turn)
    )
    return np.ascontiguousarray(np.moveaxis(result, 0, thinnest))


def _denoised(image: Array, sigma: float, profile: Profile, patch: _Patch, turn: int) -> Array:
    if image.ndim != len(patch.reach) or not np.isfinite(image).all() or not 0 <= sigma < np.inf:
        raise ValueError(
            f"block matching needs finite values in {len(patch.reach)} axes, and a finite sigma of at least 0"
        )
    mean = float(image.mean(dtype=np.float64))
    centred = image - mean
    if sigma <= 1e-7 * float(np.abs(centred).max()):  # the noise is below what float32 resolves
        return image.copy()
    before = (turn * _GRID_MOVES[: image.ndim] % 1 * profile.step).astype(int)
    ends = before + image.shape
    # The last reference must end on the edge.
    shape = tuple(n + -(n - patch.side) % profile.step for n in map(max, ends.tolist(), patch.smallest))
    extra = np.c_[before, shape - ends]
    inside = tuple(slice(reach, reach + length) for reach, length in zip(patch.reach, shape, strict=True))
    tiles = _tiles(shape, -(-np.array(image.shape) // patch.tile), profile.step, patch)
    kept: dict[int, Array] = {}  # of each tile, for the second stage

    def filled(value: float) -> Array:
        lengths = np.add(shape, np.multiply(patch.reach, 2))
        return np.full((*lengths[:-1], lengths[-1] + WIDTH), value, np.float32)

    def framed(values: Array) -> Array:
        (frame := filled(OUTSIDE))[inside] = values
        return frame

    def aggregated(stage: Callable[[int], tuple[Array, Array]]) -> Array:
        """The weighted mean of what `stage` filters in each tile."""
        numerator, denominator = filled(0), filled(0)
        for tile, (sums, weights) in zip(tiles, threads.in_order(stage, range(len(tiles))), strict=True):
            numerator[tile.region] += sums
            denominator[tile.region] += weights
        return numerator[inside] / denominator[inside]

    def hard_stage(index: int) -> tuple[Array, Array]:
        values = np.ascontiguousarray(noisy[tiles[index].region])
        wanted = references(values, tiles[index].counts, profile.step)
        found = match(values, wanted, profile.step, profile.hard_group)
        kept[index] = wanted if profile.rematch else found
        return patch.filter_tile(values, None, found, profile.threshold**2)

    def wiener_stage(index: int) -> tuple[Array, Array]:
        tile, guide = tiles[index], np.ascontiguousarray(pilot[tiles[index].region])
        found = match(guide, kept[index], profile.step, profile.wiener_group) if profile.rematch else kept[index]
        return patch.filter_tile(noisy[tile.region], guide, found, profile.wiener_noise)

    noisy = framed(np.pad((centred / sigma).astype(np.float32, copy=False), extra, mode="symmetric"))
    pilot = framed(aggregated(hard_stage))
    return aggregated(wiener_stage)[tuple(map(slice, before, ends))].astype(centred.dtype, copy=False) * sigma + mean


def _tiles(shape: Shape, pieces: Array, step: int, patch: _Patch) -> list[_Tile]:
    def runs(axis: int) -> list[tuple[int, slice]]:
        starts, multiple = np.arange(0, shape[axis] - patch.side + 1, step), WIDTH if axis == len(shape) - 1 else 1
        parts = np.array_split(starts, pieces[axis])
        sizes = [int(part[-1] - part[0]) + patch.side + 2 * patch.reach[axis] for part in parts]
        return [
            (len(part), slice(part[0], part[0] + size + -size % multiple))
            for part, size in zip(parts, sizes, strict=True)
        ]

    return [_Tile(*zip(*each, strict=True)) for each in product(*map(runs, range(len(shape))))]
