"""BM3D's and BM4D's sizes and block transforms."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array

BLOCK = 8
AREA = BLOCK * BLOCK
REACH = 16  # a match lies from REACH before its reference block to REACH - 1 after, along each axis
WINDOW = 2 * REACH
CANDIDATES = WINDOW * WINDOW
OUTSIDE = 1e15  # stands for pixels beyond the image, so that no block which leaves it is matched
CUBE, CUBE_REACH = 4, (4, 4, 8)  # BM4D: as many values as a block, and as many candidates, 16 along a row
QUIET = 0.05  # of the noise variance. Where blocks vary less, references do not overlap
KAISER = np.kaiser(BLOCK, 2.0)


@dataclass(frozen=True)
class Profile:
    step: int  # between reference blocks
    hard_group: int  # blocks in a group of the first stage; a power of two, at most 32
    wiener_group: int
    rematch: bool  # whether the second stage matches again, on the first stage's estimate
    threshold: float = 2.8  # of the first stage, in standard deviations
    wiener_noise: float = 0.8  # the share of the noise variance that the Wiener gains assume


FULL = Profile(step=3, hard_group=16, wiener_group=16, rematch=True)
FAST = Profile(step=5, hard_group=16, wiener_group=16, rematch=False)
CUBES = Profile(step=2, hard_group=16, wiener_group=32, rematch=True, threshold=2.85, wiener_noise=0.6)
FAST_CUBES = Profile(step=3, hard_group=16, wiener_group=16, rematch=True, threshold=2.85, wiener_noise=0.6)


def _unit_rows(matrix: Array) -> Array:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _bior15() -> Array:
    """Three periodic levels of the biorthogonal 1.5 wavelet, coarsest first."""
    taps = np.array([3, -3, -22, 22, 128, 128, 22, -22, -3, 3]) / 128
    smooth, details = np.eye(BLOCK), []
    while len(smooth) > 1:
        details.append(smooth[::2] - smooth[1::2])
        smooth = np.tensordot(taps, [np.roll(smooth, 4 - delay, axis=0) for delay in range(len(taps))], 1)[::2]
    return np.vstack([smooth, *details[::-1]])


BIOR = _unit_rows(_bior15())
DCT = _unit_rows(np.cos(np.pi / BLOCK * np.outer(np.arange(BLOCK), np.arange(BLOCK) + 0.5)))
CUBE_HAAR = _unit_rows(np.array([[1.0, 1, 1, 1], [1, 1, -1, -1], [1, -1, 0, 0], [0, 0, 1, -1]]))
CUBE_DCT = _unit_rows(np.cos(np.pi / CUBE * np.outer(np.arange(CUBE), np.arange(CUBE) + 0.5)))
