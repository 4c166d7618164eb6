"""Spikes in k-space, which lay stripes over the whole image; and samples that were never measured."""

from dataclasses import replace

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.instruments.outliers import left_out, neighbours
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.operators.mri import Mri
from vamp_recon.recon.scan import Scan

_OVER_MEDIAN = 60  # in power. Noise passes it about once in 10¹² samples
_OVER_RIVAL = 8  # and over the third strongest nearby: a real peak is as wide as the object is smaller than the field
_CENTRE = 2.5  # samples from the centre, within which the image's own shading rules
_ALONG = 12  # samples
_ROUNDS = 4


def _lone_peaks(powers: Array, mask: Array, reach: tuple[int, ...]) -> Array:
    """A mask of the samples that tower over the others nearby."""
    from scipy.ndimage import uniform_filter

    sizes, floor = [4 * each + 1 for each in reach], 1e-12 * powers.max()
    logs = uniform_filter(np.log(powers + floor) * mask, sizes) / np.maximum(uniform_filter(1.0 * mask, sizes), 1e-9)
    places = np.nonzero(mask & (powers > _OVER_MEDIAN * np.exp(np.minimum(logs, 700)) + 1e3 * floor))
    measured = np.where(mask, powers, 0)
    rivals = neighbours(measured, places, reach)[:, -3]
    for axis in np.flatnonzero(reach):  # a straight edge in the image lights up a whole line
        along = neighbours(measured, places, tuple(_ALONG * (each == axis) for each in range(mask.ndim)))
        rivals = np.maximum(rivals, np.where(along[:, -3] > 0, along[:, -3], along[:, -1]))
    peaks = np.zeros(mask.shape, bool)
    peaks[places] = powers[places] > _OVER_RIVAL * rivals
    return peaks


def _edgeless_powers(kspace: Array, axes: tuple[int, ...]) -> Array:
    """The spectrum of the image's differences, once its edges are clipped. A stripe is faint, but everywhere."""
    image, powers = scipy.fft.ifftn(np.fft.ifftshift(kspace, axes), axes=axes), np.zeros(kspace.shape)
    for axis in axes:
        steps = np.roll(image, -1, axis) - image
        steps /= np.maximum(abs(steps), np.median(abs(steps.ravel()[::7])) + 1e-30)
        powers += abs(scipy.fft.fftn(steps, axes=axes)) ** 2
    return np.fft.fftshift(powers, axes)


def leave_out_spikes(scan: Scan) -> tuple[Scan, str] | None:
    operator, y = scan.operator, scan.y.copy()
    assert isinstance(operator, CoilOperator)
    is_cartesian, mask = isinstance(operator, Mri), operator.mask
    axes = (
        tuple(axis for axis, name in enumerate(operator.space.axes) if name != "t")
        if is_cartesian
        else (mask.ndim - 1,)
    )
    if min(mask.shape[axis] for axis in axes) < 16 or not y.any():
        return None
    reach = tuple((2 if is_cartesian else 6) * (axis in axes) for axis in range(mask.ndim))
    offsets = np.indices(mask.shape, sparse=True)
    outer = sum((offsets[axis] - mask.shape[axis] // 2) ** 2 for axis in axes) > _CENTRE**2

    def spread(values: Array) -> Array:
        grid = np.zeros(mask.shape, values.dtype)
        grid[mask] = values
        return grid

    outer = outer if is_cartesian else spread(operator.frequency * max(operator.image_shape) > 2 * _CENTRE)
    wild = np.zeros(mask.shape, bool)
    for _ in range(_ROUNDS):
        powers = spread(np.sum(abs(y) ** 2, axis=0).astype(float))
        found = _lone_peaks(powers, mask & ~wild, reach)
        if is_cartesian and (found.any() or wild.any()):  # then others may hide in the strong signal near the centre
            found |= _lone_peaks(_edgeless_powers(spread(y[np.argmax(abs(y).sum(axis=1))]), axes), mask & ~wild, reach)
        # A real grating shows on both sides of the centre.
        opposite = np.roll(np.flip(found, axes), [1 - mask.shape[axis] % 2 for axis in axes], axes)
        if not (found := found & outer & ~(opposite & is_cartesian)).any():
            break
        wild |= found
        y[:, found[mask]] = 0
    return left_out(scan, wild[mask][None], "as spikes in k-space")


def leave_out_zeros(scan: Scan) -> tuple[Scan, str] | None:
    """Noise is never exactly 0 in every coil, so such samples were filled in, whatever the mask says."""
    zeros, last = np.count_nonzero(scan.y, axis=0) == 0, scan.operator.layout.shape[-1]
    if not min(last, 8) <= zeros.sum() < len(zeros) or len(np.unique(abs(scan.y[0, ~zeros][:4096]))) < 0.3 * min(
        (~zeros).sum(), 4096
    ):
        return None
    return replace(scan, usable=~zeros[None]), f"left out {zeros.sum()} samples that are exactly 0, as not measured"
