"""A camera behind a blur: its hot pixels, its noise, and its photon counts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.noise_floor import noise_floor, radial_frequency
from vamp_recon.instruments.outliers import left_out, neighbours
from vamp_recon.operators.convolution import Convolution
from vamp_recon.recon.likelihood import Emission
from vamp_recon.recon.problem import Photons
from vamp_recon.recon.scan import Scan

_HOT_SCATTERS = 5  # of the pixels about their neighbours' median
_HOT_MARGIN = 3  # times as sharp as a point source
_WILD = 20  # times the usual departure from the median nearby
_STOP_BAND = 1e-3  # of the peak of the power response
_BRIGHTNESSES = 12  # at which the noise is measured


def leave_out_hot_pixels(scan: Scan) -> tuple[Scan, str] | None:
    """Nothing that has passed through the blur can stand as sharply above its neighbours as they do."""
    from scipy.ndimage import median_filter

    operator, y = scan.operator, scan.y
    assert isinstance(operator, Convolution)
    axes = [axis for axis, length in enumerate(operator.kernel.shape) if length > 1 and y.shape[axis] > 4][-2:]
    if y.dtype.kind == "c" or operator.is_complex or not (axes and operator.kernel.any()):
        return None
    if len(axes) == 1:  # two neighbours prove little, since values of either sign can pass a mild blur this sharply
        response = operator.power_response()
        if np.quantile(response, 0.25) > _STOP_BAND * response.max():
            return None
    near, far = (tuple(each * (axis in axes) for axis in range(y.ndim)) for each in (1, 2))
    medians = median_filter(y, [2 * each + 1 for each in near], mode="mirror")
    scatter = 1.5 * np.mean(abs(y - medians)) + 1e-30

    def sharpness(values: Array, places: tuple[Array, ...], noise: float) -> Array:
        close, around = neighbours(values, places, near), neighbours(values, places, far)
        excess = np.maximum(
            values[places] - close[:, -2 if len(axes) > 1 else -1], close[:, 1 if len(axes) > 1 else 0] - values[places]
        )
        return np.asarray((excess - _HOT_SCATTERS * noise) / (around[:, -2] - around[:, 1] + noise + 1e-30))

    kernel = np.pad(operator.kernel, 2) / abs(operator.kernel).max()
    peak = tuple(np.array([each]) for each in np.unravel_index(abs(kernel).argmax(), kernel.shape))
    places, hot = np.nonzero(abs(y - medians) > _HOT_SCATTERS * scatter), np.zeros(y.shape, bool)
    hot[places] = sharpness(y, places, scatter) > max(_HOT_MARGIN * sharpness(kernel, peak, 0)[0], 1)
    return left_out(scan, hot, "as hot or dead pixels", medians)


def estimate_noise(operator: Convolution, y: Array) -> float | None:
    """From the blur's stop band, under a window that keeps the borders from leaking into it."""
    window = np.ones(())
    for length in y.shape:
        window = np.multiply.outer(window, np.hanning(length + 2)[1:-1] if length > 4 else np.ones(length))
    powers = abs(scipy.fft.fftn((y - y.mean()) * window)) ** 2 / np.sum(window**2)
    return noise_floor(powers, radial_frequency(y.shape), operator.power_response())


def _local_noise(y: Array) -> tuple[Array, Array]:
    """Each pixel's brightness, and a square whose mean is its noise variance."""
    from scipy.ndimage import uniform_filter

    fine, order = y.astype(float), 0
    for axis in (
        each for each in range(y.ndim) if y.shape[each] > 4
    ):  # the blur leaves little signal in such differences
        fine, order = fine - (np.roll(fine, 1, axis) + np.roll(fine, -1, axis)) / 2, order + 1
    inner = tuple(slice(1, -1) if length > 4 else slice(None) for length in y.shape)
    return uniform_filter(y.astype(float), 3)[inner].ravel(), fine[inner].ravel() ** 2 / 1.5**order


def _transfer_curve(parts: Sequence[Array]) -> tuple[float, float] | None:
    """The gain, and the value at which the noise would vanish: a line through its variance against the brightness."""
    means, squares = map(np.concatenate, zip(*map(_local_noise, parts), strict=True))
    edges = np.quantile(means, 1 - np.geomspace(1, 0.005, _BRIGHTNESSES))
    counts, sums, noises = (np.bincount(np.searchsorted(edges[1:], means), each) for each in (None, means, squares))
    full = (counts > 20) & (noises > 0)
    if full.sum() < 3:
        return None
    levels, variances = sums[full] / counts[full], noises[full] / counts[full]
    gain, at_zero = np.polyfit(levels, variances, 1, w=np.sqrt(counts[full]) / variances)
    return (float(gain), float(-at_zero / gain)) if gain > 0 else None


def calibrated(parts: Sequence[Array], photons: Photons, unit: float = 1.0) -> Photons:
    """With all that is not stated found from these parts of what one camera took. They are y over `unit`."""
    if parts[0].dtype.kind == "c" or (photons.gain is not None and photons.gain <= 0):
        raise InputError("/noise_model is photons, which needs a real /y and a positive /gain")
    gain, silent = np.multiply(curve, unit).tolist() if (curve := _transfer_curve(parts)) else (1.0, 0.0)
    gain, median = photons.gain or gain, float(np.median(np.concatenate([each.ravel() for each in parts]))) * unit
    found = min(silent, median) if silent > 3 * gain else 0.0  # less than a few photons' worth is the fit's own error
    return replace(
        photons, gain=gain, offset=found if photons.offset is None else photons.offset, zero_noise_level=silent
    )


def counting(scan: Scan, photons: Photons) -> Scan:
    """Subtract the camera's offset, and weight each pixel by its photons."""
    camera = calibrated([scan.y], photons, scan.unit) if photons.zero_noise_level is None else photons
    gain, offset, silent = ((each or 0.0) / scan.unit for each in (camera.gain, camera.offset, camera.zero_noise_level))
    note = f"took the camera's gain as {camera.gain:.3g} a photon, and its offset as {camera.offset:.4g}"
    scan = replace(scan, y=scan.y - offset, notes=(*scan.notes, note))
    if scan.likelihood.variance is not None:
        return scan
    return replace(
        scan,
        likelihood=Emission(**vars(scan.likelihood), gain=gain, dark_level=max(offset - silent, 0), unit=scan.unit),
    )


def calibrated_for_all(parts: Sequence[Array], photons: Photons) -> Photons:
    """From parts as they were measured, whose hot pixels would pass for noise."""
    from scipy.ndimage import median_filter

    def cooled(y: Array) -> Array:
        medians = median_filter(y, 3, mode="mirror", axes=range(max(y.ndim - 2, 0), y.ndim))
        around = median_filter(abs(y - medians), 5, mode="mirror", axes=range(max(y.ndim - 2, 0), y.ndim))
        return np.where(abs(y - medians) > _WILD * np.maximum(around, np.mean(abs(y - medians))), medians, y)

    return calibrated([each if each.dtype.kind == "c" else cooled(each) for each in parts], photons)
