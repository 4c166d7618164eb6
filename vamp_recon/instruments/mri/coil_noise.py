"""The coils' noise covariance, from outer k-space. Fine detail lies there too, and must not pass for noise."""

import numpy as np

from vamp_recon.arrays import Array

_OUTER, _MIDDLE = (0.85, 1.0), (0.35, 0.5)  # shares of the samples, counted from the centre of k-space
_LEAST_SAMPLES = 16  # for each coil
_PIXELS = 400  # whose maps stand for all
_STEPS = 300
_STRONG = 4  # times the median power of a sample
_RIDGE = 0.02  # of the mean variance, added to every coil so that a quiet one is not trusted without limit
_EVEN = 2  # the noisiest combination of coils over the quietest, beyond chance; less gains next to nothing


def _ring(y: Array, frequency: Array, shares: tuple[float, float]) -> tuple[Array, float, int]:
    """The coils' covariance in a ring of k-space, its mean frequency, and the count of its samples."""
    low, high = np.quantile(frequency, shares)
    inside = (frequency >= low) & (frequency <= high)
    samples = y[:, inside].astype(complex)
    powers = np.sum(abs(samples) ** 2, axis=0)
    samples = samples[:, powers <= _STRONG * np.median(powers)]  # a straight edge lights up a line of k-space
    return samples @ samples.conj().T / samples.shape[1], float(frequency[inside].mean()), samples.shape[1]


def _shared_detail(covariance: Array, maps: Array) -> Array:
    """Σ p s sᴴ over the pixels' maps s, for the powers p ≥ 0 that best give what the coils share.

    A coil's own variance is left out of the fit, or a noisy coil would pass for detail that lies beside it.
    """
    pixels = maps.reshape(len(maps), -1)
    seen = np.flatnonzero(pixels.any(axis=0))
    pixels = pixels[:, np.random.default_rng(0).permutation(seen)[:_PIXELS]].astype(complex)
    pixels /= np.linalg.norm(pixels, axis=0)
    # Inner products of the matrices s sᴴ, each without its diagonal.
    gram = abs(pixels.conj().T @ pixels) ** 2 - abs(pixels.T) ** 2 @ abs(pixels) ** 2
    target = np.sum(pixels.conj() * ((covariance - np.diag(np.diag(covariance))) @ pixels), axis=0).real
    step = 1 / max(abs(gram).sum(axis=1).max(), 1e-9)
    # It starts from detail spread evenly, which gives coils that were compressed to share nothing their variances.
    even = pixels @ pixels.conj().T - np.eye(len(maps)) * len(gram) / len(maps)
    ahead = powers = np.full(len(gram), max(np.vdot(even, covariance).real, 0) / max(np.vdot(even, even).real, 1e-9))
    for count in range(_STEPS):  # FISTA
        before, powers = powers, np.maximum(ahead + step * (target - gram @ ahead), 0)
        ahead = powers + count / (count + 3) * (powers - before)
    return np.asarray((pixels * powers) @ pixels.conj().T)


def uneven_noise(y: Array, frequency: Array, maps: Array) -> tuple[Array, Array] | None:
    """Relative variances, and their combinations of the coils; or None, where the noise may be even."""
    if y.shape[1] * (_OUTER[1] - _OUTER[0]) < _LEAST_SAMPLES * len(y):
        return None
    (outer, far, count), (middle, near, _) = _ring(y, frequency, _OUTER), _ring(y, frequency, _MIDDLE)
    totals, modes = np.linalg.eigh(outer)
    # Detail shows in what the coils share, and in its fall with frequency, which is at least as frequency⁻².
    signs = _shared_detail(outer, maps), (middle - outer) * near**2 / max(far**2 - near**2, 1e-9)
    detail = np.max([np.sum(modes.conj() * (sign @ modes), axis=0).real for sign in signs], axis=0)
    variances = np.maximum(totals - detail, totals[0]) + _RIDGE * totals.mean()  # the quietest holds the least detail
    variances += max(totals.mean() - variances.mean(), 0)  # and what was taken for detail counts as white
    chance = ((1 + (len(y) / count) ** 0.5) / (1 - (len(y) / count) ** 0.5)) ** 2  # Marchenko-Pastur
    return (variances / variances.mean(), modes) if variances.max() > _EVEN * chance * variances.min() else None
