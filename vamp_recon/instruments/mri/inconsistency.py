"""The error in an MRI image that its residual implies, as a share of the image's power."""

import numpy as np

from vamp_recon.arrays import Array

_CENTRAL = 0.03  # cycles a pixel; the maps' own errors rule the lines within it
_UNSEEN = 300  # times what shows of a line's phase error: only the small overlap of the coils' spectra checks it


def by_area(areas: Array | float, fitted: Array, residual: Array, noise_var: float) -> float:
    """Each sample counts by the k-space that it has to itself, since errors average out where samples crowd."""
    excess = np.sum((abs(residual) ** 2 - noise_var * (residual != 0)) * areas, dtype=float)
    return max(float(excess), 0) / (float(np.sum(abs(fitted + residual) ** 2 * areas, dtype=float)) or 1)


def by_lines(
    readouts: Array, frequencies: Array, along: Array, fitted: Array, residual: Array, noise_var: float
) -> float:
    """Motion turns the phase of a line, or of its two halves either way, in all coils alike.

    The first three give each sample's readout, that readout's distance from the centre, and the place along it.
    """
    halves, is_outer = 2 * readouts + (along > 0), frequencies > _CENTRAL
    turns, powers = (
        np.bincount(halves[is_outer], each.sum(axis=0)[is_outer])
        for each in ((fitted.conj() * residual).imag, abs(fitted) ** 2)
    )
    excess = np.sum(turns[powers > 0] ** 2 / powers[powers > 0] - noise_var / 2)
    moved = _UNSEEN * float(excess) / (float(np.sum(abs(fitted) ** 2, dtype=float)) or 1)
    return max(moved, by_area(1.0, fitted, residual, noise_var))
