"""`bg` and `gm`: the posterior mean under a Gaussian-mixture prior that is learned from the noisy signal.

The fit works on a histogram, in units of the noise's standard deviation, so its cost does not grow with N.
"""

from dataclasses import dataclass

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Estimator, Level

_BINS = 256
_CHUNK = 2**15  # samples estimated at a time, so that the temporaries stay in cache
_EM_STEPS, _LEAST_GAIN = 30, 0.1  # the second in log likelihood
_MOST_FITTED = 2**19


@dataclass(frozen=True)
class Mixture:
    """Components lie along the last axis. The noise has variance 1."""

    weights: Array
    means: Array
    variances: Array

    def log_joint(self, values: Array) -> Array:
        """log p(value, component) up to a constant, with values along a new last axis."""
        half = 1.0 if values.dtype.kind == "c" else 0.5
        spread = self.variances[..., None] + 1
        distances = abs(values - self.means[..., None]) ** 2
        return np.log(self.weights[..., None]) - half * np.log(spread) - distances * (half / spread)

    def responsibilities(self, values: Array) -> Array:
        joint = self.log_joint(values)
        joint = np.exp(np.maximum(joint - joint.max(axis=-2, keepdims=True), -60))
        return joint / joint.sum(axis=-2, keepdims=True)

    def log_likelihood(self, values: Array, counts: Array) -> Array:
        return np.logaddexp.reduce(self.log_joint(values), axis=-2) @ counts

    def posterior_mean(self, values: Array) -> Array:
        shares, gains = self.responsibilities(values), self.variances / (self.variances + 1)
        return (gains @ shares) * values + ((1 - gains) * self.means) @ shares

    def inclusion(self, values: Array) -> Array:
        """The probability of the components that reach beyond the noise. The others cannot be told from 0."""
        return (self.variances + abs(self.means) ** 2 > 1) @ self.responsibilities(values)


@dataclass(frozen=True)
class NonnegativeMixture(Mixture):
    """Each component is the positive half of a Gaussian about 0."""

    def _standardised(self, values: Array) -> tuple[Array, Array]:
        deviations = np.sqrt(self.variances / (self.variances + 1))[..., None]
        return deviations, deviations * values

    def log_joint(self, values: Array) -> Array:
        from scipy.special import log_ndtr

        return super().log_joint(values) + log_ndtr(self._standardised(values)[1]) + np.log(2)

    def posterior_mean(self, values: Array) -> Array:
        from scipy.special import erfcx

        deviations, z = self._standardised(values)
        means = deviations * (z + np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2)))
        return np.sum(self.responsibilities(values) * means, axis=0)


def _sample(values: Array) -> Array:
    """Enough values to fit a prior to, drawn at random because a signal may be periodic."""
    if values.size <= _MOST_FITTED:
        return values
    return values[np.sort(np.random.default_rng(0).integers(values.size, size=_MOST_FITTED))]


def _histogram(values: Array) -> tuple[Array, Array]:
    """Typical values and their counts. Bins are even within the noise, and grow with the value beyond it."""
    if values.size <= _BINS:
        return values.astype(np.result_type(values, float)), np.ones(values.size)

    def bins(part: Array, count: int) -> Array:
        warped = np.arcsinh(part - np.median(part[:: part.size // 4096 + 1]))
        low, high = warped.min(), warped.max()
        return ((warped - low) * ((count - 1) / max(high - low, 1e-9))).astype(np.intp)

    if values.dtype.kind == "c":
        index = bins(values.real, _BINS // 4) * (_BINS // 4) + bins(values.imag, _BINS // 4)
        sums = np.bincount(index, values.real) + 1j * np.bincount(index, values.imag)
    else:
        index = bins(values, _BINS)
        sums = np.bincount(index, values)
    counts = np.bincount(index)
    return sums[counts > 0] / counts[counts > 0], counts[counts > 0].astype(float)


def _bernoulli_gaussian(values: Array, counts: Array, level: Level, form: type[Mixture] = Mixture) -> Mixture:
    """The likeliest share of non-zeros, with the prior's total variance tied to the signal's power."""
    total = counts.sum()
    signal = max(float(abs(values) ** 2 @ counts / total - 1), 1 / np.sqrt(total))
    if level.signal_power is not None and level.variance > 0.1 * level.signal_power:
        signal = level.signal_power / level.variance  # in this much noise, the difference above is mostly error
    low, high = 0.5 / total, 1 - 0.5 / total
    for _ in range(3):
        rates = low * (high / low) ** (np.arange(17) / 16)
        zeros = np.zeros_like(rates)
        trials = form(np.stack([1 - rates, rates], 1), np.zeros((17, 2)), np.stack([zeros, signal / rates], 1))
        best = int(np.argmax(trials.log_likelihood(values, counts)))
        low, high = rates[max(best - 1, 0)], rates[min(best + 1, 16)]
    return form(trials.weights[best], trials.means[best], trials.variances[best])


def _refined(mixture: Mixture, values: Array, counts: Array) -> Mixture:
    """Expectation-maximisation of every weight, mean and variance, until a step gains next to nothing."""
    powers, last = np.stack([counts, counts * values, counts * abs(values) ** 2], axis=1), -np.inf
    for _ in range(_EM_STEPS):
        joint = mixture.log_joint(values)
        top = joint.max(axis=-2, keepdims=True)
        shares = np.exp(np.maximum(joint - top, -60))
        totals = shares.sum(axis=-2, keepdims=True)
        moments, score = (shares / totals) @ powers, (np.log(totals) + top) @ counts
        if (score - last).max() < _LEAST_GAIN:
            break
        sizes, last = moments[..., 0].real, score
        means = moments[..., 1] / sizes
        mixture = Mixture(
            sizes / counts.sum(), means, np.maximum(moments[..., 2].real / sizes - abs(means) ** 2 - 1, 0)
        )
    return mixture


def _richer_mixture(simple: Mixture, values: Array, counts: Array) -> Mixture:
    """Five free components if the data are worth their parameters, by the Bayesian information criterion."""
    rate, wide = simple.weights[1], simple.variances[1]
    directions = (
        np.array([1, 1j, -1, -1j]) * np.exp(0.4j) if values.dtype.kind == "c" else np.array([-3, -1, 1, 3]) / 2.2
    )
    # Two starts: heavy tails around zero, and clusters away from it.
    weights = np.maximum(np.array([1 - rate, *[rate / 4] * 4]), 0.02)
    starts = Mixture(
        np.stack([weights, weights]) / weights.sum(),
        np.stack([np.zeros(5), np.append(0, directions) * wide**0.5]),
        wide * np.array([[0, 0.01, 0.1, 1, 5], [0, 0.1, 0.1, 0.1, 0.1]]),
    )
    fits = _refined(starts, values, counts)
    scores = fits.log_likelihood(values, counts)
    best = int(np.argmax(scores))
    if scores[best] - simple.log_likelihood(values, counts) < 6 * np.log(counts.sum()) + 0.01 * counts.sum():
        return simple
    return Mixture(fits.weights[best], fits.means[best], fits.variances[best])


def learn_mixture(noisy: Array, level: Level, richer: bool) -> Mixture:
    values, counts = _histogram(_sample(noisy.ravel()) / level.variance**0.5)
    prior = _bernoulli_gaussian(values, counts, level)
    if not richer:
        return prior
    priors = [_richer_mixture(prior, values, counts)]
    if level.nonnegative or (values.dtype.kind != "c" and values**3 @ counts > 0.5 * abs(values) ** 3 @ counts):
        priors.append(_bernoulli_gaussian(values, counts, level, NonnegativeMixture))
    return max(priors, key=lambda each: float(each.log_likelihood(values, counts)))


def _in_chunks(function: Estimator, values: Array, dtype: np.dtype) -> Array:
    flat, result = values.ravel(), np.empty(values.size, dtype)

    def fill(start: int) -> None:
        result[start : start + _CHUNK] = function(flat[start : start + _CHUNK])

    list(threads.in_order(fill, range(0, flat.size, _CHUNK)))
    return result.reshape(values.shape)


def tune_mixture(noisy: Array, level: Level, richer: bool) -> Estimator:
    sigma, prior = level.variance**0.5, learn_mixture(noisy, level, richer)
    return lambda values: _in_chunks(lambda some: prior.posterior_mean(some / sigma) * sigma, values, values.dtype)


def inclusion(noisy: Array, level: Level, richer: bool) -> Array:
    """The posterior probability that each value is not 0."""
    sigma, prior = level.variance**0.5, learn_mixture(noisy, level, richer)
    return _in_chunks(lambda some: prior.inclusion(some / sigma), noisy, np.dtype(np.float32))
