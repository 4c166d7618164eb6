"""Coil images of low resolution, as images times smooth maps, by Gauss-Newton (Uecker and others, 2008)."""

from collections.abc import Callable, Sequence

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.linalg.cg import Limits, conjugate_gradients

_DEGREE = 7  # of the polynomials that stand for the maps
_SLOW, _LEAST = 0.25, 0.003  # the size of each polynomial in time over the one before, and the least
_NEWTON_STEPS, _EASING = 12, 0.4
_MORE_STEPS = 4  # for a series, whose quick changes come last


def coil_images(gram: Callable[[Array], Array], back: Array, grid: Sequence[int]) -> Array:
    """(frames, pixels, coils), as `back` is: the data, taken back to the grid. Each frame has its own image."""
    frames, pixels, coils = back.shape
    size = float(np.linalg.norm(back)) / (frames * pixels) ** 0.5 or 1.0
    degrees = np.add.outer(np.arange(_DEGREE + 1), np.arange(_DEGREE + 1)).ravel()
    basis = np.kron(*(np.polynomial.legendre.legvander(np.linspace(-1, 1, n), _DEGREE) for n in grid))
    basis = (basis * 0.5**degrees / (frames * pixels) ** 0.5 * 4)[:, degrees <= _DEGREE].astype(np.complex64)
    back, count = back / size, frames * pixels
    # Slow changes are the likelier. Or else a pattern that repeats every few frames could fold either way.
    in_time = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, frames), frames - 1))[0]
    in_time = (in_time * np.sign(in_time[-1]) * np.maximum(_SLOW ** np.arange(frames), _LEAST) * frames**0.5).astype(
        np.complex64
    )
    start = np.r_[np.ones(pixels), np.zeros(count - pixels + basis.shape[1] * coils)].astype(np.complex64)

    def parts(unknowns: Array) -> tuple[Array, Array]:
        return (in_time @ unknowns[:count].reshape(frames, pixels))[..., None], basis @ unknowns[count:].reshape(
            -1, coils
        )

    def newton_step(unknowns: Array, weight: float) -> Array:
        images, maps = parts(unknowns)

        def pulled_back(misfit: Array) -> Array:
            of_maps = basis.T @ np.sum(images.conj() * misfit, axis=0)
            return np.r_[(in_time.T @ np.einsum("pc,fpc->fp", maps.conj(), misfit)).ravel(), of_maps.ravel()]

        def curvature(step: Array) -> Array:
            more_images, more_maps = parts(step)
            return pulled_back(gram(more_images * maps + images * more_maps))

        slope = pulled_back(back - gram(images * maps)) + weight * (start - unknowns)
        return unknowns + conjugate_gradients(curvature, weight, slope, None, Limits(25, 0.02))[0].solution

    unknowns = start
    for step in range(_NEWTON_STEPS + _MORE_STEPS * (frames > 1)):
        unknowns = newton_step(unknowns, _EASING**step)
    images, maps = parts(unknowns)
    return images * maps * size
