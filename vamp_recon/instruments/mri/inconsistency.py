"""The error in an MRI image that its residual implies, as a share of the image's power."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy

_CENTRAL = 0.03  # cycles a pixel; the maps' own errors rule the lines within it
# Times what shows of a line's error. Only the small overlap of the coils' spectra checks a line, and maps from
# the same lines take up most of what that would show.
_UNSEEN, _UNSEEN_BY_OWN_MAPS = 10, 60


def by_area(areas: Array | float, fitted: Array, residual: Array, noise_var: float) -> float:
    """Each sample counts by the k-space that it has to itself, since errors average out where samples crowd."""
    excess = np.sum((abs(residual) ** 2 - noise_var * (residual != 0)) * areas, dtype=float)
    return max(float(excess), 0) / (float(np.sum(abs(fitted + residual) ** 2 * areas, dtype=float)) or 1)


@dataclass(frozen=True)
class ByLines:
    """Motion turns the phase of a line, or of its two halves either way, in all coils alike."""

    readouts: Array  # each sample's
    frequencies: Array  # its readout's distance from the centre
    along: Array  # its place along the readout
    has_estimated_maps: bool

    def __call__(self, fitted: Array, residual: Array, noise_var: float) -> float:
        is_outer = self.frequencies > _CENTRAL
        halves, misses = (2 * self.readouts + (self.along > 0))[is_outer], residual[:, is_outer]
        turns, powers = (
            np.bincount(halves, each.sum(axis=0))
            for each in ((fitted[:, is_outer].conj() * misses).imag, abs(fitted[:, is_outer]) ** 2)
        )
        turned = _UNSEEN * float(np.sum(turns[powers > 0] ** 2 / powers[powers > 0] - noise_var))
        absorbed = (
            _UNSEEN_BY_OWN_MAPS * (energy(misses) - noise_var * np.count_nonzero(misses)) * self.has_estimated_maps
        )
        return max(float(max(turned, absorbed)) / (energy(fitted) or 1), by_area(1.0, fitted, residual, noise_var))
