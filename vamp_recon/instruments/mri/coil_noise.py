"""The coils' noise covariance, from outer k-space. Fine detail lies there too, so only what no image gives counts."""

import numpy as np

from vamp_recon.arrays import Array

_PIXELS = 400  # whose maps stand for all
_STEPS = 300
_STRONG = 4  # times the median power of a sample
_RIDGE = 0.02  # of the mean variance, added to every coil so that a quiet one is not trusted without limit


def _signal_part(covariance: Array, maps: Array) -> Array:
    """Σ p s sᴴ over the pixels' maps s, for the powers p ≥ 0 that leave the rest nearest to white noise."""
    coils, pixels = len(maps), maps.reshape(len(maps), -1)
    seen = np.flatnonzero(pixels.any(axis=0))
    pixels = pixels[:, np.random.default_rng(0).permutation(seen)[:_PIXELS]].astype(complex)
    pixels /= np.linalg.norm(pixels, axis=0)
    # Inner products of the matrices s sᴴ, each less its mean eigenvalue.
    gram = abs(pixels.conj().T @ pixels) ** 2 - 1 / coils
    target = np.sum(pixels.conj() * (covariance @ pixels), axis=0).real - np.trace(covariance).real / coils
    step, powers = 1 / abs(gram).sum(axis=1).max(), np.zeros(len(gram))
    ahead = powers
    for count in range(_STEPS):  # FISTA
        before, powers = powers, np.maximum(ahead + step * (target - gram @ ahead), 0)
        ahead = powers + count / (count + 3) * (powers - before)
    return np.asarray((pixels * powers) @ pixels.conj().T)


def noise_modes(outer: Array, maps: Array) -> tuple[Array, Array]:
    """Relative variances, rising, and their combinations of the coils; from (coils, samples)."""
    powers = np.sum(abs(outer) ** 2, axis=0)
    outer = outer[:, powers <= _STRONG * np.median(powers)]  # a straight edge lights up a line of k-space
    covariance = outer @ outer.conj().T / outer.shape[1]
    totals = np.linalg.eigvalsh(covariance)
    variances, modes = np.linalg.eigh(covariance - _signal_part(covariance, maps))
    # The fit fixes the differences among them. The least is that of the whole, which no signal can lower.
    variances = variances - variances[0] + totals[0] + _RIDGE * totals.mean()
    variances += max(totals.mean() - variances.mean(), 0)  # and what was taken for signal counts as white
    return variances / variances.mean(), modes
