"""A Cartesian calibration region for ESPIRiT, from a series or from the central samples of any trajectory."""

from collections.abc import Sequence

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array, Shape, energy
from vamp_recon.errors import InputError
from vamp_recon.instruments.mri.espirit import CALIBRATION, LEAST_CALIBRATION, calibration_region, centred
from vamp_recon.instruments.mri.joint_maps import coil_images

_MARGIN = 8  # grid points beyond the region
_DAMPING = 0.01  # beside a fully sampled grid's eigenvalues, which are 1
_STEADY = 0.9  # the share of the repeated samples' energy that their averages keep
_MOST_FRAMES = 12
_LEAST_SEEN = 0.6  # of the very centre, by any frame


def fourier_rows(coords: Array, grid: Sequence[int]) -> Array:
    """(points, pixels): the transform from a coarse grid over the field of view."""
    down, across = (
        np.exp(-2j * np.pi * np.outer(coords[:, axis], np.arange(n) - n // 2) / n) / n**0.5
        for axis, n in enumerate(grid)
    )
    return np.reshape(down[:, :, None] * across[:, None, :], (len(coords), -1))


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
    # Samples crowd at the centre. Each counts by the area that it has to itself.
    _, cell, crowds = np.unique(np.rint(coords[central]), axis=0, return_inverse=True, return_counts=True)
    matrix = fourier_rows(coords[central], grid).astype(np.complex64)
    weighted = matrix.conj().T / crowds[cell.ravel()].astype(np.float32)
    gram, back = weighted @ matrix, weighted @ (samples[:, central].T / abs(samples).max()).astype(np.complex64)
    images = coil_images(gram.__matmul__, back[None], grid)[0]
    images = images + np.linalg.solve(
        gram + np.float32(_DAMPING) * np.eye(len(gram), dtype=np.float32), back - gram @ images
    )
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images.T.reshape(-1, *grid), (1, 2))), (1, 2))
    return kspace[:, *map(centred, grid, sizes)]


def pooled(samples: Array, coords: Array, frames: Array) -> Array:
    """A series' samples, each frame turned to the phase of the others, so that their average does not cancel."""
    distances = np.linalg.norm(coords, axis=1)
    is_central = distances <= distances.min() + 0.5
    means = np.zeros((frames.max() + 1, len(samples)), complex)
    np.add.at(means, frames[is_central], samples[:, is_central].T)
    along = np.linalg.svd(means, full_matrices=False)[0][:, 0]
    along *= np.sign(along[abs(along).argmax()]).conj()
    return samples * np.where(along == 0, 1, np.sign(along).conj()).astype(samples.dtype)[frames]


def series_centres(kspace: Array, mask: Array) -> list[Array]:
    """Of a Cartesian series, (coils, frames, ny, nx): its time average, or a few frames with their gaps filled."""
    block = tuple(centred(length, min(length, CALIBRATION + _MARGIN)) for length in mask.shape[1:])
    kspace, mask = kspace[:, :, *block] * mask[:, *block], mask[:, *block]
    counts = mask.sum(axis=0)
    mean = kspace.sum(axis=1) / np.maximum(counts, 1).astype(np.float32)
    is_steady = energy((mean * counts**0.5)[:, counts > 1]) > _STEADY * energy(kspace[:, :, counts > 1])
    if (region := calibration_region(mean, counts > 0)) is not None and (is_steady or len(mask) == 1):
        return [region]
    whole = [calibration_region(frame, seen) for frame, seen in zip(kspace.swapaxes(0, 1), mask, strict=True)]
    if found := [each for each in whole if each is not None and min(each.shape[1:]) >= 2 * LEAST_CALIBRATION]:
        return [each.copy() for each in found[:: len(found) // _MOST_FRAMES + 1]]
    middle = tuple(centred(length, min(length, LEAST_CALIBRATION)) for length in mask.shape[1:])
    if (counts[middle] > 0).mean() < _LEAST_SEEN:
        return []
    some = centred(len(mask), min(len(mask), _MOST_FRAMES))
    return _filled(np.moveaxis(kspace[:, some], 0, -1), mask[some, ..., None])


def _filled(kspace: Array, mask: Array) -> list[Array]:
    """From (frames, ny, nx, coils)."""
    shape, peak = kspace.shape, abs(kspace).max() or 1
    grid, seen = shape[1:3], np.fft.ifftshift(mask, (1, 2))

    def spectra(images: Array) -> Array:
        return scipy.fft.fft2(images.reshape(shape), axes=(1, 2), norm="ortho")

    def images(spectra: Array) -> Array:
        return scipy.fft.ifft2(spectra, axes=(1, 2), norm="ortho").reshape(shape[0], -1, shape[-1])

    # These phases put the middle of the field of view in the middle of the grid.
    down, across = (np.exp(-2j * np.pi * np.fft.fftfreq(n) * (n // 2)) for n in grid)
    phases = np.outer(down, across)[..., None]
    measured = (np.fft.ifftshift(kspace, (1, 2)) * phases / peak).astype(np.complex64)
    fitted = spectra(coil_images(lambda each: images(spectra(each) * seen), images(measured), grid))
    filled = np.fft.fftshift(np.where(seen, measured, fitted) * phases.conj() * peak, (1, 2))
    return list(np.moveaxis(filled, -1, 1)[:, :, *(centred(n, min(n, CALIBRATION)) for n in grid)])
