"""Find the rotation axis of a parallel-beam scan."""

import numpy as np

from vamp_recon.arrays import Array

_WIDEST_GAP = np.deg2rad(6)


def _view_at(sinogram: Array, angles: Array, angle: float) -> Array:
    """A view interpolated, or extrapolated, from the two nearest."""
    near, next_near = np.argsort(abs(angles - angle))[:2]
    return sinogram[near] + (sinogram[next_near] - sinogram[near]) * (angle - angles[near]) / (
        angles[next_near] - angles[near]
    )


def _mirror_mismatch(view: Array, opposite: Array) -> Array:
    """For each s, the squared difference of view[j] and opposite[s - j], over their variance where they overlap."""
    ones = np.ones(len(view))
    counts, squares = np.convolve(ones, ones), np.convolve(view**2, ones) + np.convolve(ones, opposite**2)
    sums = np.convolve(view, ones) + np.convolve(ones, opposite)
    floor = 0.01 * (view.var() + opposite.var()) * counts + 1e-30  # so that air does not match air
    return (squares - 2 * np.convolve(view, opposite) + floor) / (squares - sums**2 / (2 * counts) + floor)


def find_centre(sinograms: list[Array], angles: Array) -> float | None:
    """The detector index of the axis: where opposite views mirror each other, or else by the centre of mass.

    None if the views do not show it.
    """
    from scipy.ndimage import gaussian_filter1d

    angles, first = np.unique(angles, return_index=True)
    detectors, span = sinograms[0].shape[1], float(np.ptp(angles))
    if len(angles) > 3 and span > np.pi - _WIDEST_GAP:
        starts = (
            np.linspace(angles[0], angles[-1] - np.pi, 8) if span > np.pi else [(angles[0] + angles[-1] - np.pi) / 2]
        )
        smooth = [gaussian_filter1d(each[first].astype(float), 1.0, axis=1) for each in sinograms]
        pairs = [(_view_at(each, angles, at), _view_at(each, angles, at + np.pi)) for each in smooth for at in starts]
        mismatch = np.sum([_mirror_mismatch(*pair) for pair in pairs], axis=0)
        margin = max(detectors // 8, 1)
        best = margin + int(np.argmin(mismatch[margin:-margin]))
        before, here, after = mismatch[best - 1 : best + 2]
        return float(best + np.clip((before - after) / max(2 * (before - 2 * here + after), 1e-30), -0.5, 0.5)) / 2
    views = np.mean(sinograms, axis=0)[first]
    views = np.maximum(views - np.median(views[:, [0, -1]]), 0) + 1e-12
    masses = views @ np.arange(detectors) / views.sum(axis=1)
    fit = np.linalg.lstsq(np.stack([np.ones_like(angles), np.cos(angles), np.sin(angles)], axis=1), masses)[0]
    return float(fit[0]) if detectors / 8 < fit[0] < 7 * detectors / 8 else None
