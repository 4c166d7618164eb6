"""A camera behind a blur: its hot pixels, its noise, and its photon counts."""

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


def _transfer_curve(y: Array) -> tuple[float, float] | None:
    """The gain, and the value at which the noise would vanish: a line through its variance against the brightness."""
    from scipy.ndimage import uniform_filter

    fine, order = y.astype(float), 0
    for axis in (
        each for each in range(y.ndim) if y.shape[each] > 4
    ):  # the blur leaves little signal in such differences
        fine, order = fine - (np.roll(fine, 1, axis) + np.roll(fine, -1, axis)) / 2, order + 1
    inner = tuple(slice(1, -1) if length > 4 else slice(None) for length in y.shape)
    means, squares = uniform_filter(y.astype(float), 3)[inner].ravel(), fine[inner].ravel() ** 2 / 1.5**order
    edges = np.quantile(means, 1 - np.geomspace(1, 0.005, _BRIGHTNESSES))
    counts, sums, noises = (np.bincount(np.searchsorted(edges[1:], means), each) for each in (None, means, squares))
    full = (counts > 20) & (noises > 0)
    if full.sum() < 3:
        return None
    levels, variances = sums[full] / counts[full], noises[full] / counts[full]
    gain, at_zero = np.polyfit(levels, variances, 1, w=np.sqrt(counts[full]) / variances)
    return (float(gain), float(-at_zero / gain)) if gain > 0 else None


def counting(scan: Scan, photons: Photons) -> Scan:
    """Subtract the camera's offset, and weight each pixel by its photons."""
    assert isinstance(scan.operator, Convolution)
    if scan.y.dtype.kind == "c" or (photons.gain is not None and photons.gain <= 0):
        raise InputError("/noise_model is photons, which needs a real /y and a positive /gain")
    gain, silent = _transfer_curve(scan.y) or (1 / scan.unit, 0.0)
    gain = photons.gain / scan.unit if photons.gain else gain
    # Less than a few photons' worth is the fit's own error.
    found = min(silent, float(np.quantile(scan.y, 0.5))) if silent > 3 * gain else 0.0
    offset = found if photons.offset is None else photons.offset / scan.unit
    note = f"took the camera's gain as {gain * scan.unit:.3g} a photon, and its offset as {offset * scan.unit:.4g}"
    scan = replace(scan, y=scan.y - offset, notes=(*scan.notes, note))
    if scan.likelihood.variance is not None:
        return scan
    return replace(
        scan,
        likelihood=Emission(**vars(scan.likelihood), gain=gain, dark_level=max(offset - silent, 0), unit=scan.unit),
    )
