"""The noise model. A solver sees only weighted Gaussian pseudo-data, whatever the noise really is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.operators.layout import Layout

LEAST_COUNT = 0.5  # what a count of 0 is taken as, so that it has a logarithm
LEAST_MEAN = 0.05  # the fewest photons that are expected anywhere


def mean_square(residual: Array, y: Array, rows: Array) -> float:
    return energy(residual) / int(rows.sum())


@dataclass(frozen=True)
class Gaussian:
    """Measurement i has noise of variance `variance / weights[i]²`."""

    variance: float | None  # as it was stated, in the user's units
    weights: Array
    noise_in: Callable[[Array, Array, Array], float] = mean_square  # of (residual, y, rows): what bears on the image
    shows: bool = False  # the residual can be trusted to cover the model's error
    bound: float | None = None  # from the parts of y that hold little else, in the scan's units

    is_quadratic: ClassVar[bool] = True  # its site is the same at every fit, and so is asked for only once

    def site(self, y: Array, fit: Array | None = None) -> tuple[Array, Array]:
        """Values and weights whose weighted squared distance from A x stands for the likelihood.

        `fit` is A x̂ after the last iteration, or None before the first.
        """
        return y, self.weights

    def as_gaussian(self, y: Array) -> tuple[Array, "Gaussian"]:
        """The first site, for good."""
        values, weights = self.site(y)
        return values, Gaussian(self.variance, weights, self.noise_in, self.shows, self.bound)


@dataclass(frozen=True)
class Transmission(Gaussian):
    """y = −log(counts/flat), for Poisson counts. `variance` is that of a ray through air."""

    flat: Array | float = 1.0  # counts without the sample
    unit: float = 1.0  # of y
    enough: float = 40  # counts, for their own logarithm to be a fair guess at the line integral

    def site(self, y: Array, fit: Array | None = None) -> tuple[Array, Array]:
        """The likelihood's expansion about a fit z: z + (μ − counts)/μ, with variance 1/μ, for μ = flat e^(−z)."""
        counts = self.flat * np.exp(-np.clip(y * self.unit, -30, 30))
        counts[counts <= 1.001 * LEAST_COUNT] = 0
        means = _local_means(counts, self.enough)
        values = (np.log(self.flat / means) + 1 - counts / means) / self.unit
        return values.astype(y.dtype), self.weights * np.sqrt(means / np.mean(self.flat))


@dataclass(frozen=True)
class Emission(Gaussian):
    """y is a number of photons, times a gain: its variance is in proportion to its mean, plus the camera's own.

    `variance` is that of a pixel whose mean is 1.
    """

    gain: float = 1.0  # in y's units, as is the next
    dark_level: float = 0.0  # the mean at which the photons' variance equals the camera's
    unit: float = 1.0  # of y

    def site(self, y: Array, fit: Array | None = None) -> tuple[Array, Array]:
        means = _local_means(np.maximum(y + self.dark_level, 0) / self.gain, np.inf)
        return y, self.weights / np.sqrt(means * self.gain * self.unit)


def _local_means(counts: Array, enough: float) -> Array:
    """Each count where it is high, and the mean of its neighbours where it is low; never 0."""
    from scipy.ndimage import gaussian_filter

    nearby, around = gaussian_filter(counts, 1.0), gaussian_filter(counts, 3.0)
    nearby += (around - nearby) / (1 + nearby**2)
    return np.asarray(np.maximum(nearby + (counts - nearby) * (nearby / (nearby + enough)), LEAST_MEAN))


def stated_noise(layout: Layout, noise_var: float | Array | None) -> tuple[float | None, Array]:
    """A typical variance, and the weights that give it to every measurement."""
    if noise_var is None or np.ndim(noise_var) == 0:
        return None if noise_var is None else float(noise_var), np.ones(())
    variances = layout.pack(np.broadcast_to(noise_var, layout.shape)).astype(float)
    if variances.min() == variances.max():
        return float(variances.flat[0]), np.ones(())
    typical = float(np.median(variances[variances > 0]))
    return typical, np.sqrt(typical / np.maximum(variances, 1e-4 * typical))
