"""`ridge` and `smooth`: Gaussian priors on the values and on their differences, as Wiener filters."""

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, power
from vamp_recon.denoisers.base import Estimator, Level
from vamp_recon.space import Space

_BANDS = 64


def roughness(space: Space) -> Array:
    """The eigenvalues of DᴴD, for D the differences between neighbours, in the basis of `cosines`.

    The least is raised above 0, so that a prior built on them is proper.
    """
    indices, longest = np.indices(space.shape, sparse=True), max(space.shape)
    squares = sum(
        (2 * closeness * np.sin(np.pi / 2 * indices[axis] / space.shape[axis])) ** 2
        for axis, closeness in zip(space.grid_axes, space.closeness, strict=True)
    )
    return np.broadcast_to(squares + (np.pi / longest) ** 2, space.shape)


def cosines(x: Array, space: Space, inverse: bool = False) -> Array:
    """The orthonormal DCT of a signal, or of each in a stack of them."""
    import scipy.fft  # some runs need no FFT otherwise

    axes = [axis - len(space.shape) for axis in space.grid_axes]
    return (scipy.fft.idctn if inverse else scipy.fft.dctn)(x, axes=axes, norm="ortho", workers=threads.count())


def tune_ridge(noisy: Array, level: Level) -> Estimator:
    gain = 1 - level.variance / max(power(noisy - noisy.mean()), level.variance)
    return lambda values: values.mean() + gain * (values - values.mean())


def tune_smooth(noisy: Array, level: Level, space: Space) -> Estimator:
    """With the likeliest scale, and the likeliest of first, second and third differences."""
    rough = roughness(space)
    bands = (np.log(rough / rough.min()) * (_BANDS / np.log(1.01 * rough.max() / rough.min()))).astype(np.intp).ravel()
    powers = abs(cosines(noisy - noisy.mean(), space)) ** 2 / level.variance
    counts, sums, typical = (np.bincount(bands, values) for values in (None, powers.ravel(), rough.ravel()))
    typical = np.maximum(typical / np.maximum(counts, 1), rough.min())
    orders, scales = np.arange(1, 4), np.geomspace(1e-18, 1e12, 200)
    spreads = 1 + scales[:, None, None] / typical ** orders[:, None]
    misfit = np.sum(sums / spreads + counts * np.log(spreads), axis=-1)
    scale, order = np.unravel_index(misfit.argmin(), misfit.shape)
    gains = (1 / (1 + rough ** orders[order] / scales[scale])).astype(noisy.real.dtype)
    return lambda values: values.mean() + cosines(gains * cosines(values - values.mean(), space), space, inverse=True)
