"""Spikes in k-space, which lay stripes over the whole image; and samples that were never measured."""

from dataclasses import replace

import numpy as np

from vamp_recon.arrays import Array, energy
from vamp_recon.instruments.mri.hidden_spikes import edgeless_powers, hidden_spikes, refitted
from vamp_recon.instruments.outliers import left_out, neighbours
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.operators.mri import Mri
from vamp_recon.recon.scan import Scan

_OVER_MEDIAN = 60  # in power. Noise passes it about once in 10¹² samples
_OVER_RIVAL = 8  # and over the third strongest nearby: a real peak is as wide as the object is smaller than the field
_CENTRE = 2.5  # samples from the echo's peak, within which the image's own shading rules
_SKIRTS = 2.5  # standard errors
_FAINTEST_SKIRT = 1e-2  # of its peak's power
_MOSTLY = 0.65  # of the peaks. Where more than the rest are real, the object is a lattice, and all are
_ALONG = 12  # samples
_ROUNDS = 4
_WHAT = "as spikes in k-space"


def _lone_peaks(powers: Array, mask: Array, reach: tuple[int, ...]) -> Array:
    """A mask of the samples that tower over the others nearby."""
    from scipy.ndimage import uniform_filter

    sizes, floor = [4 * each + 1 for each in reach], 1e-12 * powers.max()
    logs = uniform_filter(np.log(powers + floor) * mask, sizes) / np.maximum(uniform_filter(1.0 * mask, sizes), 1e-9)
    places = np.nonzero(mask & (powers > _OVER_MEDIAN * np.exp(np.minimum(logs, 700)) + 1e3 * floor))
    measured = np.where(mask, powers, 0)
    rivals = neighbours(measured, places, reach, 0)[:, -3]
    for axis in np.flatnonzero(reach):  # a straight edge in the image lights up a whole line
        along = neighbours(measured, places, tuple(_ALONG * (each == axis) for each in range(mask.ndim)), 0)
        rivals = np.maximum(rivals, np.where(along[:, -3] > 0, along[:, -3], along[:, -1]))
    peaks = np.zeros(mask.shape, bool)
    peaks[places] = powers[places] > _OVER_RIVAL * rivals
    return peaks


def _has_skirts(powers: Array, mask: Array, places: tuple[Array, ...], reach: tuple[int, ...]) -> Array:
    """Whether the samples next to each place stand above those farther off.

    A real wave stops where the object does, and so spreads in k-space. A spike's stripes fill the field of view.
    """
    logs = np.where(mask, np.log(powers + 1e-12 * powers.max()), np.nan)
    rings = [
        np.nan_to_num(neighbours(logs, places, tuple(each * far // 2 for each in reach), np.nan), nan=-np.inf)
        for far in (1, 2, 6)
    ]
    counts = np.array([np.isfinite(ring).sum(axis=1) for ring in rings])
    sums = np.array([np.sum(ring, axis=1, where=np.isfinite(ring)) for ring in rings])
    ambient = (sums[2] - sums[1]) / np.maximum(counts[2] - counts[1], 1)
    # The logarithm of a noise power scatters by 1.28.
    are_raised = ((sums[:2] - counts[:2] * ambient) > _SKIRTS * 1.28 * np.sqrt(counts[:2])).any(axis=0)
    return np.asarray(are_raised & (rings[1].max(axis=1) > np.log(_FAINTEST_SKIRT * powers[places])))


def _echo(powers: Array, mask: Array, axes: tuple[int, ...]) -> list[Array]:
    """Where the signal peaks along each of these axes, which a gradient's delay or a poor shim moves off the centre.

    It is the strongest sample within the brightest patch. The patch is found in logarithms, which no spike sways.
    """
    from scipy.ndimage import gaussian_filter

    widths, logs = (
        [3.0 * (axis in axes) for axis in range(mask.ndim)],
        np.log1p(powers / (np.median(powers[mask]) or 1)),
    )
    level = gaussian_filter(logs * mask, widths) / (gaussian_filter(1.0 * mask, widths) + 0.05)
    near = level >= 0.9 * level.max(axes, keepdims=True)
    flat = np.moveaxis(powers * near, axes, range(-len(axes), 0)).reshape(*np.delete(mask.shape, axes), -1)
    return [np.expand_dims(each, axes) for each in np.unravel_index(flat.argmax(-1), np.take(mask.shape, axes))]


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

    def spread(values: Array) -> Array:
        grid = np.zeros(values.shape[:-1] + mask.shape, values.dtype)
        grid[..., mask] = values
        return grid

    powers = spread(np.sum(abs(y) ** 2, axis=0).astype(float))
    if not (peaks := _lone_peaks(powers, mask, reach)).any():
        return None
    places, echo = np.indices(mask.shape, sparse=True), _echo(powers, mask, axes)
    mirrored: list[Array] = list(places)
    for axis, middle in zip(axes, echo, strict=True):
        mirrored[axis] = (2 * middle - places[axis]) % mask.shape[axis]
    distances = sum((places[axis] - middle) ** 2 for axis, middle in zip(axes, echo, strict=True))
    # The mean of a field of points is a lone peak too, and no echo stands about it.
    is_mean = (sum(abs(places[axis] - mask.shape[axis] // 2) for axis in axes) == 0) & is_cartesian
    eligible = (distances > (_CENTRE * (1 if is_cartesian else 2)) ** 2) & ~is_mean
    wild, weakest = np.zeros(mask.shape, bool), np.inf
    for _ in range(_ROUNDS):
        found = peaks.copy()
        found[peaks] = ~_has_skirts(powers, mask & ~wild & ~peaks, np.nonzero(peaks), reach)
        found &= eligible & ~(peaks[tuple(mirrored)] & is_cartesian)  # a real grating shows on both sides of the echo
        if not wild.any() and found.sum() < _MOSTLY * np.sum(peaks & eligible):
            return None
        if is_cartesian and wild.any():  # others like them may hide in the strong signal near the echo
            hidden = _lone_peaks(edgeless_powers(spread(y[np.argmax(abs(y).sum(axis=1))]), axes), mask & ~wild, reach)
            found |= hidden & eligible & ~hidden[tuple(mirrored)] & (powers > weakest / _OVER_RIVAL)
        if not found.any():
            break
        wild, weakest = wild | found, min(weakest, powers[found].min())
        y[:, found[mask]] = powers[found] = 0
        peaks = _lone_peaks(powers, mask & ~wild, reach)
    if not (is_cartesian and wild.any()):
        return left_out(scan, wild[mask][None], _WHAT)
    strongest = y[np.argmax(abs(y).sum(axis=1))]
    least_power = weakest / _OVER_RIVAL * energy(strongest) / energy(y)
    wild |= hidden_spikes(spread(strongest), wild, mask & ~is_mean, axes, least_power)
    corrected, central = left_out(scan, wild[mask][None], _WHAT), (wild & ~eligible)[mask]
    if corrected is None or not central.any():
        return corrected
    # No patch prior can supply the image's shading, so these samples are refitted and then used.
    y = corrected[0].y.copy()
    for coil in y:
        coil[central] = refitted(spread(coil), wild, axes)[mask][central]
    return replace(corrected[0], y=y, usable=central | np.asarray(corrected[0].usable)), corrected[1]


def leave_out_zeros(scan: Scan) -> tuple[Scan, str] | None:
    """Noise is never exactly 0 in every coil, so such samples were filled in, whatever the mask says."""
    zeros, last = np.count_nonzero(scan.y, axis=0) == 0, scan.operator.layout.shape[-1]
    if not min(last, 8) <= zeros.sum() < len(zeros) or len(np.unique(abs(scan.y[0, ~zeros][:4096]))) < 0.3 * min(
        (~zeros).sum(), 4096
    ):
        return None
    return replace(scan, usable=~zeros[None]), f"left out {zeros.sum()} samples that are exactly 0, as not measured"
