"""BM3D and BM4D as their papers state them, in plain NumPy, a reference patch at a time."""

from functools import reduce
from itertools import product

import numpy as np
import pywt
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view


def _wavelet_matrix(name, size):
    smooth, details = np.eye(size), []
    while len(smooth) > 1:
        smooth, detail = pywt.dwt(smooth, name, "periodization", axis=0)
        details.insert(0, detail)
    matrix = np.vstack([smooth, *details])
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _groups(image, patch, reach, step, size):
    patches = sliding_window_view(image, patch)
    counts = patches.shape[: image.ndim]
    for corner in product(*(range(0, count, step) for count in counts)):
        window = (slice(max(at - far, 0), min(at + far, n)) for at, far, n in zip(corner, reach, counts, strict=True))
        places = np.mgrid[*window].reshape(image.ndim, -1)
        distances = ((patches[*places] - patches[corner]) ** 2).reshape(places.shape[1], -1).sum(axis=1)
        yield places[:, np.argsort(distances)[:size]]


def _filtered(noisy, guide, groups, window, along_one_axis, gain_of):
    transform, haar = reduce(np.kron, [along_one_axis] * noisy.ndim), _wavelet_matrix("haar", groups[0].shape[1])
    sums, weights, inverse = np.zeros(noisy.shape), np.zeros(noisy.shape), np.linalg.inv(transform)
    for group in groups:
        values, guiding = (
            haar @ sliding_window_view(image, window.shape)[*group].reshape(len(haar), -1) @ transform.T
            for image in (noisy, guide)
        )
        gain = gain_of(guiding).astype(float)
        weight = 1 / max(np.sum(gain**2), 1)
        gain[0, 0] = 1
        for corner, patch in zip(group.T, haar.T @ (gain * values) @ inverse.T, strict=True):
            place = tuple(map(slice, corner, corner + window.shape))
            sums[place] += weight * window * patch.reshape(window.shape)
            weights[place] += weight * window
    return sums / weights


def plain_bm3d(image, sigma, profile):
    """Of an image or a volume, for sizes at which the last reference patch ends on the edge."""
    if image.ndim == 2:
        window, reach, wavelet = np.outer(np.kaiser(8, 2), np.kaiser(8, 2)), (16, 16), _wavelet_matrix("bior1.5", 8)
    else:
        window, reach, wavelet = np.ones((4, 4, 4)), (4, 4, 8), _wavelet_matrix("haar", 4)
    noisy = (image - image.mean()) / sigma
    groups = list(_groups(noisy, window.shape, reach, profile.step, profile.hard_group))
    pilot = _filtered(noisy, noisy, groups, window, wavelet, lambda c: abs(c) > profile.threshold)
    if profile.rematch:
        groups = list(_groups(pilot, window.shape, reach, profile.step, profile.wiener_group))
    dct = scipy.fft.dct(np.eye(len(window)), axis=0, norm="ortho")
    result = _filtered(noisy, pilot, groups, window, dct, lambda c: c**2 / (c**2 + profile.wiener_noise))
    return result * sigma + image.mean()
