"""Slips in Cartesian k-space that would give a wrong image."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

NO_3D_TRAJECTORY = "3-D non-Cartesian scans cannot be reconstructed, and a 2-D one needs (ky, kx) alone"


def check_centred(y: Array, mask: Array) -> None:
    """Refuse k-space whose energy lies at the ends of an axis, where an unshifted FFT leaves it."""
    powers = np.sum(abs(y / max(abs(y).max(), 1e-30)) ** 2, axis=0)
    for axis, length in enumerate(mask.shape):
        sums, counts = (np.moveaxis(each, axis, 0).reshape(length, -1).sum(axis=1) for each in (powers, mask))
        distance = abs(np.arange(length) - length // 2) / length
        ends, middle = (sums[band].sum() / max(counts[band].sum(), 1) for band in (distance > 0.43, distance < 0.25))
        if length >= 8 and ends > 20 * middle and (middle > 0 or mask.sum() > 64):
            raise InputError(
                "/y has the centre of k-space at a corner or an edge, not at (ny // 2, nx // 2); "
                "apply fftshift to y and to the mask"
            )


def check_axis(kspace: Array, mask: Array) -> None:
    """Refuse a mask of lines that runs across the lines that y holds, as a 1-D one easily does."""
    held = np.any(np.nan_to_num(kspace), axis=0)
    if (held & ~mask).any() and (mask & ~held).sum() > 0.1 * mask.sum():
        raise InputError(
            "/operator/mask is 1-D, and contradicts the zeros in /y. Give it the shape (ny, 1) for rows or (1, nx) "
            "for columns, or leave it out"
        )
