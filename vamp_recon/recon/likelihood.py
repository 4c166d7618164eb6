"""The noise model. A solver sees only weighted Gaussian pseudo-data, whatever the noise really is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.operators.layout import Layout


def mean_square(residual: Array, y: Array, rows: Array) -> float:
    return energy(residual) / int(rows.sum())


class Likelihood(Protocol):
    def pseudo_data(self, y: Array, fit: Array) -> tuple[Array, Array]:
        """Values and weights whose weighted squared distance from A x is the likelihood's, near A x = `fit`."""


@dataclass(frozen=True)
class Gaussian:
    """Measurement i has noise of variance `variance / weights[i]²`."""

    variance: float | None  # as it was stated, in the user's units
    weights: Array
    noise_in: Callable[[Array, Array, Array], float] = mean_square  # of (residual, y, rows): what bears on the image
    shows: bool = False  # the residual can be trusted to cover the model's error
    bound: float | None = None  # from the parts of y that hold little else, in the scan's units

    def pseudo_data(self, y: Array, fit: Array) -> tuple[Array, Array]:
        return y, self.weights


def stated_noise(layout: Layout, noise_var: float | Array | None) -> tuple[float | None, Array]:
    """A typical variance, and the weights that give it to every measurement."""
    if noise_var is None or np.ndim(noise_var) == 0:
        return None if noise_var is None else float(noise_var), np.ones(())
    variances = layout.pack(np.broadcast_to(noise_var, layout.shape)).astype(float)
    if variances.min() == variances.max():
        return float(variances.flat[0]), np.ones(())
    typical = float(np.median(variances[variances > 0]))
    return typical, np.sqrt(typical / np.maximum(variances, 1e-4 * typical))
