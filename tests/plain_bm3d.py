"""BM3D as its paper states it, in plain NumPy, a reference block at a time."""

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


def _groups(image, step, size):
    blocks = sliding_window_view(image, (8, 8))
    for top in range(0, blocks.shape[0], step):
        for left in range(0, blocks.shape[1], step):
            rows, columns = np.mgrid[
                max(top - 16, 0) : min(top + 16, blocks.shape[0]), max(left - 16, 0) : min(left + 16, blocks.shape[1])
            ].reshape(2, -1)
            nearest = np.argsort(np.sum((blocks[rows, columns] - blocks[top, left]) ** 2, axis=(1, 2)))[:size]
            yield rows[nearest], columns[nearest]


def _filtered(noisy, guide, groups, transform, gain_of):
    window, inverse = np.outer(np.kaiser(8, 2), np.kaiser(8, 2)), np.linalg.inv(transform)
    sums, weights, haar = np.zeros(noisy.shape), np.zeros(noisy.shape), _wavelet_matrix("haar", len(groups[0][0]))
    for group in groups:
        values, guiding = (
            np.tensordot(haar, transform @ sliding_window_view(image, (8, 8))[group] @ transform.T, 1)
            for image in (noisy, guide)
        )
        gain = gain_of(guiding).astype(float)
        weight = 1 / max(np.sum(gain**2), 1)
        gain[0, 0, 0] = 1
        for top, left, block in zip(*group, inverse @ np.tensordot(haar.T, gain * values, 1) @ inverse.T, strict=True):
            sums[top : top + 8, left : left + 8] += weight * window * block
            weights[top : top + 8, left : left + 8] += weight * window
    return sums / weights


def plain_bm3d(image, sigma, profile):
    """For sizes at which the last reference block ends on the edge."""
    noisy = (image - image.mean()) / sigma
    groups = list(_groups(noisy, profile.step, profile.hard_group))
    pilot = _filtered(noisy, noisy, groups, _wavelet_matrix("bior1.5", 8), lambda c: abs(c) > profile.threshold)
    if profile.rematch:
        groups = list(_groups(pilot, profile.step, profile.wiener_group))
    dct = scipy.fft.dct(np.eye(8), axis=0, norm="ortho")
    return _filtered(noisy, pilot, groups, dct, lambda c: c**2 / (c**2 + profile.wiener_noise)) * sigma + image.mean()
