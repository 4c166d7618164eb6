"""Coil maps from the centre of k-space, by ESPIRiT (Uecker and others, 2014)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError

CALIBRATION = 24  # samples along each axis, at most
_LEAST_CALIBRATION = 6
_KERNEL = 6
_SIGNAL_SPACE = 0.02  # singular values above this share of the largest belong to the signal
_CROP = 0.8  # pixels whose eigenvalue is lower hold no signal, and get maps of 0
_POWER_STEPS = 12
_BAND_VALUES = 2**19


def _centred(length: int, size: int) -> slice:
    return slice(length // 2 - size // 2, length // 2 - size // 2 + size)


def calibration_region(kspace: Array, mask: Array) -> Array:
    """The largest fully sampled rectangle about the centre of (coils, ny, nx) k-space."""
    heights, widths = (range(_LEAST_CALIBRATION, min(CALIBRATION, length) + 1) for length in mask.shape)
    for height, width in sorted(((h, w) for h in heights for w in widths), key=lambda size: -size[0] * size[1]):
        rows, columns = _centred(mask.shape[0], height), _centred(mask.shape[1], width)
        if mask[rows, columns].all():
            return kspace[:, rows, columns]
    raise InputError(
        f"/operator/maps is absent, and the centre of k-space has no fully sampled {_LEAST_CALIBRATION}×"
        f"{_LEAST_CALIBRATION} block to estimate them from; give maps. (For a batch of one-coil slices, "
        "y needs the shape (slices, 1, ny, nx).)"
    )


def gridded_centre(samples: Array, coords: Array, shape: Shape) -> Array:
    """A Cartesian calibration region, from (coils, points) samples at (points, 2) coordinates.

    Each coil's low-resolution image is fitted to the central samples by damped least squares.
    """
    sizes = [min(CALIBRATION, length) for length in shape]
    grid = [size + 8 for size in sizes]
    central = np.flatnonzero((abs(coords) < np.array(grid) / 2 - 1).all(axis=1))
    if central.size < _LEAST_CALIBRATION**2:
        raise InputError("/operator/maps is absent, and too few samples lie near the centre of k-space to find them")
    central = central[:: central.size // 8192 + 1]
    down, across = (
        np.exp(-2j * np.pi * np.outer(coords[central, axis], np.arange(n) - n // 2) / n) for axis, n in enumerate(grid)
    )
    matrix = (down[:, :, None] * across[:, None, :]).reshape(central.size, -1)
    damped = matrix.conj().T @ matrix + 0.01 * matrix.shape[1] * np.eye(matrix.shape[1])
    images = np.linalg.solve(damped, matrix.conj().T @ samples[:, central].T).T.reshape(-1, *grid)
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(images, (1, 2))), (1, 2))
    return kspace[:, _centred(grid[0], sizes[0]), _centred(grid[1], sizes[1])]


def _waves(length: int, frequencies: Array) -> Array:
    return np.exp(2j * np.pi * np.outer(np.arange(length) - length // 2, frequencies) / length).astype(np.complex64)


def _projector_lags(calibration: Array) -> Array:
    """The projection onto the span of the calibration patches, as (lag y, lag x, coil, coil) convolution weights."""
    coils = len(calibration)
    height, width = (min(_KERNEL, length // 2) for length in calibration.shape[1:])
    patches = sliding_window_view(calibration, (height, width), axis=(1, 2))
    columns = patches.transpose(3, 4, 0, 1, 2).reshape(height * width * coils, -1)
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    basis = vectors[:, values > _SIGNAL_SPACE * values[0]]
    projector = (basis @ basis.conj().T).reshape(height, width, coils, height, width, coils)
    lags = np.zeros((2 * height - 1, 2 * width - 1, coils, coils), complex)
    for row, column in np.ndindex(height, width):
        lags[row : row + height, column : column + width] += projector[row, column, :, ::-1, ::-1].transpose(1, 2, 0, 3)
    return (lags / (height * width)).astype(np.complex64)


def espirit(calibration: Array, shape: Shape) -> Array:
    """Maps (coils, *shape) of unit norm at each pixel, or 0, with their phase relative to the strongest coil mode."""
    if not calibration.any():
        raise InputError("/operator/maps is absent, and /y is 0 at the centre of k-space, where they are estimated")
    calibration = calibration.astype(complex) / abs(calibration).max()
    coils, lags = len(calibration), _projector_lags(calibration)
    down, across = (_waves(n, np.arange(size) - size // 2) for n, size in zip(shape, lags.shape, strict=False))
    half_done = np.einsum("xq,pqab->pxab", across, lags, optimize=True)
    mode = np.linalg.svd(calibration.reshape(coils, -1), full_matrices=False)[0][:, 0]
    mode = (mode * np.exp(-1j * np.angle(mode[np.argmax(abs(mode))]))).astype(np.complex64)

    # Low-resolution coil images are close to the leading eigenvectors, so a few power steps finish the job.
    blur = [
        _waves(n, np.arange(k) - k // 2) * np.hanning(k + 2)[1:-1]
        for n, k in zip(shape, calibration.shape[1:], strict=True)
    ]
    maps = np.moveaxis(blur[0] @ calibration @ blur[1].T, 0, -1).astype(np.complex64)[..., None]
    rows = max(1, _BAND_VALUES // (shape[1] * coils**2))
    for band in (slice(start, start + rows) for start in range(0, shape[0], rows)):
        matrices, vectors = np.tensordot(down[band], half_done, 1), maps[band]
        for _ in range(_POWER_STEPS):
            vectors = matrices @ vectors
            eigenvalues = np.linalg.norm(vectors, axis=-2, keepdims=True)
            vectors /= np.maximum(eigenvalues, 1e-30)
        phases = np.exp(-1j * np.angle(mode.conj() @ vectors))[..., None]
        maps[band] = vectors * phases * (eigenvalues > _CROP)
    if not maps.any():
        raise InputError("/operator/maps is absent, and the centre of k-space is too inconsistent to give them")
    return np.ascontiguousarray(np.moveaxis(maps[..., 0], -1, 0))
