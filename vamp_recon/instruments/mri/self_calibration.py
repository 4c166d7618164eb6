"""A Cartesian calibration region for ESPIRiT, from the central samples of any trajectory."""

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.espirit import CALIBRATION, LEAST_CALIBRATION, centred
from vamp_recon.recon.linalg.cg import Limits, conjugate_gradients

_MARGIN = 8  # grid points beyond the region
_DAMPING = 0.01  # beside a fully sampled grid's eigenvalues, which are 1
_DEGREE = 7  # of the polynomials that stand for the maps
_NEWTON_STEPS, _EASING = 12, 0.4


def gridded_centre(samples: Array, coords: Array, shape: Shape) -> Array:
    """(coils, ny, nx) k-space, from (coils, points) samples at (points, 2) coordinates.

    Each coil's low-resolution image is fitted to them. Where they leave gaps, as an undersampled spiral does right up
    to the centre, those are filled from the other coils.
    """
    sizes = [min(CALIBRATION, length) for length in shape]
    grid = [size + _MARGIN for size in sizes]
    central = np.flatnonzero((abs(coords) < np.array(grid) / 2 - 1).all(axis=1))
    if central.size < LEAST_CALIBRATION**2:
        raise InputError("/operator/maps is absent, and too few samples lie near the centre of k-space to find them")
    central = central[:: central.size // 8192 + 1]
    down, across = (
        np.exp(-2j * np.pi * np.outer(coords[central, axis], np.arange(n) - n // 2) / n) / n**0.5
        for axis, n in enumerate(grid)
    )
    # Samples crowd at the centre. Each counts by the area that it has to itself.
    _, cell, crowds = np.unique(np.rint(coords[central]), axis=0, return_inverse=True, return_counts=True)
    matrix = (down[:, :, None] * across[:, None, :]).reshape(central.size, -1).astype(np.complex64)
    weighted = matrix.conj().T / crowds[cell.ravel()].astype(np.float32)
    gram, back = weighted @ matrix, weighted @ (samples[:, central].T / abs(samples).max()).astype(np.complex64)
    images = _jointly(gram, back, grid)
    images = images + np.linalg.solve(
        gram + np.float32(_DAMPING) * np.eye(len(gram), dtype=np.float32), back - gram @ images
    )
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images.T.reshape(-1, *grid), (1, 2))), (1, 2))
    return kspace[:, *map(centred, grid, sizes)]


def _jointly(gram: Array, back: Array, grid: list[int]) -> Array:
    """Coil images (pixels, coils) as one image times smooth maps, by Gauss-Newton (Uecker and others, 2008)."""
    size = float(np.linalg.norm(back)) / len(back) ** 0.5 or 1.0
    degrees = np.add.outer(np.arange(_DEGREE + 1), np.arange(_DEGREE + 1)).ravel()
    basis = np.kron(*(np.polynomial.legendre.legvander(np.linspace(-1, 1, n), _DEGREE) for n in grid))
    basis = (basis * 0.5**degrees / len(back) ** 0.5 * 4)[:, degrees <= _DEGREE].astype(np.complex64)
    (pixels, coils), back = back.shape, back / size
    start = np.r_[np.ones(pixels), np.zeros(basis.shape[1] * coils)].astype(np.complex64)

    def parts(unknowns: Array) -> tuple[Array, Array]:
        return unknowns[:pixels, None], basis @ unknowns[pixels:].reshape(-1, coils)

    def newton_step(unknowns: Array, weight: float) -> Array:
        image, maps = parts(unknowns)

        def pulled_back(misfit: Array) -> Array:
            return np.r_[np.sum(maps.conj() * misfit, axis=1), (basis.T @ (image.conj() * misfit)).ravel()]

        def curvature(step: Array) -> Array:
            more_image, more_maps = parts(step)
            return pulled_back(gram @ (more_image * maps + image * more_maps))

        slope = pulled_back(back - gram @ (image * maps)) + weight * (start - unknowns)
        return unknowns + conjugate_gradients(curvature, weight, slope, None, Limits(25, 0.02))[0].solution

    unknowns = start
    for step in range(_NEWTON_STEPS):
        unknowns = newton_step(unknowns, _EASING**step)
    image, maps = parts(unknowns)
    return image * maps * size
