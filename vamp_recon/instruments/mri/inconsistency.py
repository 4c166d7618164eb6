"""The error in an MRI image that its residual implies, as a share of the image's power."""

from dataclasses import dataclass

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array, energy, power

_CENTRAL = 0.03  # cycles a pixel; the maps' own errors rule the lines within it
_QUIET, _USUAL = 0.1, 0.7  # quantiles along the readout. The highest may lie at an edge of the field, where maps fail
# Times what shows of a line's error. Only the small overlap of the coils' spectra checks a line, and maps from
# the same lines take up most of what that would show.
_UNSEEN, _UNSEEN_BY_OWN_MAPS = 10, 80


def by_area(areas: Array | float, fitted: Array, residual: Array, noise_var: float) -> float:
    """Each sample counts by the k-space that it has to itself, since errors average out where samples crowd."""
    excess = np.sum((abs(residual) ** 2 - noise_var * (residual != 0)) * areas, dtype=float)
    return max(float(excess), 0) / (float(np.sum(abs(fitted + residual) ** 2 * areas, dtype=float)) or 1)


@dataclass(frozen=True)
class ByLines:
    """Lines that disagree with each other, as after motion, leave ghosts all along the readout."""

    readouts: Array  # each sample's
    frequencies: Array  # its readout's distance from the centre
    places: Array  # its index along the readout
    has_estimated_maps: bool

    def __call__(self, fitted: Array, residual: Array, noise_var: float) -> float:
        plain, is_outer = by_area(1.0, fitted, residual, noise_var), self.frequencies > _CENTRAL
        if not is_outer.any():
            return plain
        lines, places = np.unique(self.readouts[is_outer], return_inverse=True)[1], self.places[is_outer]
        if self.has_estimated_maps:
            error = _UNSEEN_BY_OWN_MAPS * _ghosts(lines, places, residual[:, is_outer], noise_var)
        else:
            halves = 2 * lines + (places > places.mean())
            error = _UNSEEN * _turned(halves, fitted[:, is_outer], residual[:, is_outer], noise_var)
        return max(error / (energy(fitted) or 1), plain)


def _ghosts(lines: Array, places: Array, misses: Array, noise_var: float) -> float:
    """The misses' energy beyond the noise, as most places along the readout show it."""
    grid, profile = np.zeros((lines.max() + 1, places.max() + 1), misses.dtype), np.zeros(places.max() + 1)
    for coil in misses:
        grid[lines, places] = coil
        profile += np.sum(abs(scipy.fft.fft(grid, norm="ortho")) ** 2, axis=0)
    (quiet, usual), scatter = np.quantile(profile, (_QUIET, _USUAL)) * len(profile), (len(grid) * len(misses)) ** -0.5
    # A receiver's filter hides noise from outer k-space, but not from the places where no ghost falls.
    return float(usual - max(noise_var * np.count_nonzero(misses) * (1 + scatter), quiet * (1 + 4 * scatter)))


def _turned(halves: Array, fitted: Array, misses: Array, noise_var: float) -> float:
    """That in a turn of each half line's phase, in all coils alike, which an error in given maps seldom gives."""
    turns, powers = (
        np.bincount(halves, each.sum(axis=0)) for each in ((fitted.conj() * misses).imag, abs(fitted) ** 2)
    )
    return float(np.sum(turns[powers > 0] ** 2 / powers[powers > 0] - max(noise_var, power(misses))))
