"""Noise from a spectrum: signal power falls with frequency, and white noise does not."""

import numpy as np

from vamp_recon.arrays import Array

_BINS = 16
_LEAST_SHARE = 0.25  # of the weakest bin; below this the fit cannot tell noise from a steeper fall of the signal


def noise_floor(powers: Array, frequency: Array, gain: Array | float = 1.0) -> float | None:
    """The v that best explains `powers` as v + c · gain · frequency⁻ᵖ, over the upper half of the band.

    `gain` is the instrument's own power response. Returns None if there are too few samples.
    """
    powers, frequency, gains = (np.ravel(a) for a in np.broadcast_arrays(powers, frequency, gain))
    upper = frequency >= max(np.median(frequency), 1e-9)
    if upper.sum() < 4 * _BINS or not powers[upper].any():
        return None
    powers, frequency, gains = powers[upper], frequency[upper] / frequency.max(), gains[upper]
    order = np.argsort(gains * frequency**-3.0, kind="stable")
    starts = np.arange(_BINS) * len(order) // _BINS

    def binned(values: Array) -> Array:
        return np.add.reduceat(values[order].astype(float), starts) / np.diff(starts, append=len(order))

    observed = binned(powers)
    observed = np.maximum(observed, 1e-12 * observed.max())
    floors = np.geomspace(_LEAST_SHARE, 1.5, 80)[:, None, None] * observed.min()
    fits = []
    for exponent in (2, 3, 4, 6):
        fall = binned(gains * frequency**-exponent) + 1e-30
        signals = np.geomspace(1e-3, 1e3, 240)[:, None] * np.median(observed / fall) * fall
        ratio = observed / (floors + signals)
        fits.append((ratio - np.log(ratio)).sum(-1).min(-1))  # the likelihood of exponential powers
    return float(floors[np.argmin(np.min(fits, axis=0))].item())


def radial_frequency(shape: tuple[int, ...]) -> Array:
    """The distance from 0, in cycles a pixel, of each point of an unshifted FFT."""
    axes = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij", sparse=True)
    return np.sqrt(sum(axis**2 for axis in axes))
