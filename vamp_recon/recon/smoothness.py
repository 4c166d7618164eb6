"""A Gaussian prior on the differences between neighbours, for the coarse scales that a patch denoiser cannot see."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.linalg.cg import Limits, conjugate_gradients
from vamp_recon.recon.system import System
from vamp_recon.space import Space


def _roughening(x: Array, space: Space) -> Array:
    """DᴴD x, for D the differences between neighbours."""
    result = np.zeros_like(x)
    for axis in space.grid_axes:
        steps, view = np.diff(np.moveaxis(x, axis, 0), axis=0), np.moveaxis(result, axis, 0)
        view[:-1] -= steps
        view[1:] += steps
    return result


def solve_smoothly(system: System, residual: Array, shift: float, limits: Limits) -> Array:
    """The linear block's correction with the differences penalised, in place of the size."""
    weight = max(shift, 0.1 * system.trace / system.unknowns)  # any less, and a few steps would not smooth at all

    def gram(x: Array) -> Array:
        return system.normal(x) + weight * system.confined(_roughening(x, system.space))

    return conjugate_gradients(gram, 0, system.adjoint(residual), None, limits, system.precondition)[0].solution


def smoothed(x: Array, space: Space, weight: float) -> Array:
    """(1 + weight DᴴD)⁻¹ x, which the DCT diagonalises."""
    import scipy.fft

    axes, frequencies = space.grid_axes, np.indices(x.shape, sparse=True)
    roughness = sum(2 - 2 * np.cos(np.pi * frequencies[axis] / x.shape[axis]) for axis in axes)
    spectrum = scipy.fft.dctn(x, axes=axes)
    spectrum /= 1 + weight * roughness
    return scipy.fft.idctn(spectrum, axes=axes)
