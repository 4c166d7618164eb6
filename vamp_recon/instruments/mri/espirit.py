"""Coil maps from the centre of k-space, by ESPIRiT (Uecker and others, 2014)."""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vamp_recon.arrays import Array, Shape, energy
from vamp_recon.errors import InputError

CALIBRATION = 24  # samples along each axis, at most
LEAST_CALIBRATION = 6
_KERNELS = {2: 6, 3: 4}  # by the number of axes
_SIGNAL_SPACE = 0.02  # singular values above this share of the largest belong to the signal, unless noise gives them
_ONLY_NOISE = 0.2  # of the singular values
_CROP = 0.8  # pixels whose eigenvalue is lower hold no signal, and get maps of 0
_FOLDED, _FOLDED_SHARE = 0.97, 0.01  # a second eigenvalue this high, in this share of the pixels, is fold-over
_COARSE = 32  # pixels along each axis, for what varies slowly
_POWER_STEPS = 12
_BAND_VALUES = 2**19


def centred(length: int, size: int) -> slice:
    return slice(length // 2 - size // 2, length // 2 - size // 2 + size)


def calibration_region(kspace: Array, mask: Array) -> Array | None:
    """The largest fully sampled block about the centre of (coils, *mask.shape) k-space, if there is one."""
    lengths = (range(min(LEAST_CALIBRATION, length), min(CALIBRATION, length) + 1) for length in mask.shape)
    for sizes in sorted(product(*lengths), key=lambda sizes: -prod(sizes)):
        if mask[block := tuple(map(centred, mask.shape, sizes))].all():
            return kspace[:, *block]
    return None


def required(*calibrations: Array | None) -> list[Array]:
    """Those that there are."""
    if not (found := [each for each in calibrations if each is not None]):
        raise InputError(
            f"/operator/maps is absent, and the centre of k-space has no fully sampled {LEAST_CALIBRATION}×"
            f"{LEAST_CALIBRATION} block to estimate them from; give maps. (For a batch of one-coil slices, "
            "y needs the shape (slices, 1, ny, nx).)"
        )
    return found


def _on_grid(values: Array, places: list[Array], first_axis: int = 0) -> Array:
    """Sum the Fourier series whose centred terms run along the next axes, at `places` in fields of view."""
    for axis, where in reversed(list(enumerate(places, first_axis))):
        size = values.shape[axis]
        waves = np.exp(2j * np.pi * np.outer(where, np.arange(size) - size // 2)).astype(np.complex64)
        values = np.moveaxis(np.tensordot(waves, values, (1, axis)), 0, axis)
    return values


def _pixels(length: int) -> Array:
    return (np.arange(length) - length // 2) / length


def _noise_edge(values: Array, shape: Shape) -> float:
    """The largest singular value that noise alone would give, judged from the small ones, which are all noise.

    For an m × n matrix they spread about evenly from √m − √n to √m + √n times its standard deviation.
    """
    short, long = np.sqrt(sorted(shape))
    return float(np.quantile(values, _ONLY_NOISE) * (long + short) / (long - short + 2 * short * _ONLY_NOISE))


def _projector_lags(calibrations: Sequence[Array]) -> Array:
    """The projection onto the span of the calibration patches, as (*lags, coil, coil) convolution weights."""
    coils, axes = len(calibrations[0]), tuple(range(1, calibrations[0].ndim))
    kernel = tuple(max(min(_KERNELS[len(axes)], length // 2), 1) for length in calibrations[0].shape[1:])
    patches = np.vstack(
        [
            np.moveaxis(sliding_window_view(each, kernel, axis=axes), 0, -1).reshape(-1, prod(kernel) * coils)
            for each in calibrations
        ]
    )
    if len(patches) < patches.shape[1]:
        _, values, rows = np.linalg.svd(patches, full_matrices=False)
        vectors = rows.T
    else:
        squares, vectors = np.linalg.eigh(patches.T @ patches.conj())
        values = np.sqrt(np.maximum(squares, 0))
    basis = vectors[
        :, values > max(_SIGNAL_SPACE * values.max(), min(_noise_edge(values, patches.shape), values.max() / 2))
    ]
    projector = (basis @ basis.conj().T).reshape(*kernel, coils, *kernel, coils)
    lags = np.zeros((*(2 * each - 1 for each in kernel), coils, coils), complex)
    for corner in np.ndindex(kernel):
        lags[tuple(slice(at, at + each) for at, each in zip(corner, kernel, strict=True))] += np.moveaxis(
            np.flip(projector[corner], axes), 0, -2
        )
    return (lags / prod(kernel)).astype(np.complex64)


def _leading(matrices: Array, vectors: Array, apart_from: Array | None = None) -> tuple[Array, Array]:
    """Each matrix's leading eigenvector and eigenvalue, by power steps from `vectors`."""
    for _ in range(_POWER_STEPS):
        vectors = matrices @ vectors
        if apart_from is not None:
            vectors -= apart_from * (apart_from.conj().swapaxes(-1, -2) @ vectors)
        eigenvalues = np.linalg.norm(vectors, axis=-2, keepdims=True)
        vectors /= np.maximum(eigenvalues, 1e-30)
    return vectors, eigenvalues


def espirit(calibrations: Sequence[Array], shape: Shape, may_fold: bool = False, columns: slice = slice(None)) -> Array:
    """Maps (sets, coils, *shape) of unit norm at each pixel, or 0, with their phase relative to a strong coil mode.

    Each calibration region is of an image under the same coils, such as an echo.
    There is one set, or with `may_fold` two where the object is larger than the field of view. Of a volume, only
    these `columns` are worked out.
    """
    if not (peak := max(abs(each).max() for each in calibrations)):
        raise InputError("/operator/maps is absent, and /y is 0 at the centre of k-space, where they are estimated")
    calibrations = sorted(
        (each.astype(complex) / peak for each in calibrations), key=lambda each: (-each.size, -energy(each))
    )
    calibration = calibrations[0]
    coils, lags = len(calibration), _projector_lags([each for each in calibrations if each.shape == calibration.shape])
    modes = np.linalg.svd(calibration.reshape(coils, -1), full_matrices=False)[0][:, :2].T
    modes = (modes * np.exp(-1j * np.angle(modes[:1, np.argmax(abs(modes[0]))]))).astype(np.complex64)
    sets = 1
    if may_fold and coils > 2:
        seconds = np.linalg.eigvalsh(_on_grid(lags, [_pixels(_COARSE)] * len(shape)))[..., -2]
        sets += bool(np.mean(seconds > _FOLDED) > _FOLDED_SHARE)

    # A volume's maps are found on a coarser grid, and interpolated.
    places = [
        _pixels(n) if len(shape) == 2 else np.linspace(_pixels(n)[0], _pixels(n)[-1], min(n, _COARSE)) for n in shape
    ]
    for axis, length in enumerate(calibration.shape[1:], 1):
        calibration = calibration * np.hanning(length + 2)[1:-1].reshape(-1, *[1] * (len(shape) - axis))
    # Low-resolution coil images are close to the leading eigenvectors, so a few power steps finish the job.
    blurred = np.moveaxis(_on_grid(calibration.astype(np.complex64), places, 1), 0, -1)[..., None]
    half_done = _on_grid(lags, places[1:], 1)
    maps, eigenvalues = (
        np.empty((sets, *blurred.shape), np.complex64),
        np.empty((sets, *blurred.shape[:-2]), np.float32),
    )
    rows = max(1, _BAND_VALUES // half_done[0].size)
    for band in (slice(start, start + rows) for start in range(0, len(blurred), rows)):
        matrices, vectors = _on_grid(half_done, [places[0][band]]), None
        for index, mode in enumerate(modes[:sets]):
            vectors, values = _leading(matrices, blurred[band] if vectors is None else mode[:, None], vectors)
            maps[index, band], eigenvalues[index, band] = (
                vectors * np.exp(-1j * np.angle(mode.conj() @ vectors))[..., None],
                values[..., 0, 0],
            )
    maps = np.moveaxis(maps[..., 0], -1, 1)
    if len(shape) == 3:
        maps, eigenvalues = _interpolated(maps, shape, columns), _interpolated(eigenvalues, shape, columns)
        maps /= np.maximum(np.linalg.norm(maps, axis=1, keepdims=True), 1e-30)
    if not (eigenvalues > _CROP).any() and columns == slice(None):
        raise InputError("/operator/maps is absent, and the centre of k-space is too inconsistent to give them")
    return np.ascontiguousarray(maps * (eigenvalues > _CROP)[:, None])


def _interpolated(values: Array, shape: Shape, columns: slice) -> Array:
    """Linearly, along the last axes, between grids whose ends coincide."""
    for axis, length in reversed(list(enumerate(shape, values.ndim - len(shape)))):
        coarse = np.arange(values.shape[axis])
        weights = np.maximum(1 - abs(np.linspace(0, coarse[-1], length)[:, None] - coarse), 0).astype(np.float32)
        values = np.moveaxis(
            np.tensordot(weights[columns] if axis == values.ndim - 1 else weights, values, (1, axis)), 0, axis
        )
    return values
