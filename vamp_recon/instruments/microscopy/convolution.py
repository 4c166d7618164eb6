"""Blur by a known kernel."""

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Correction, Fields, Instrument, Simulation
from vamp_recon.instruments.noise_floor import noise_floor, radial_frequency
from vamp_recon.instruments.outliers import left_out, neighbours
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.convolution import Convolution, spread_kernel
from vamp_recon.recon.scan import Scan, Traits

_HOT_SCATTERS = 5  # of the pixels about their neighbours' median
_HOT_MARGIN = 3  # times as sharp as a point source


def read(context: Context) -> Reading:
    y, kernel, shape = context.y, context.fields.field("kernel").finite(), context.shape()
    boundary = context.fields.field("boundary", "; set it to periodic or valid").word()
    if kernel.size == max(kernel.shape, default=1) and (len(shape) == 1 if shape else y.is_vector):
        kernel = kernel.ravel()
    if shape is None and context.axes and y.ndim >= len(context.axes) > kernel.ndim:
        measured = y.shape[-len(context.axes) :]
        spread = spread_kernel(kernel, context.space(measured)).shape
        shape = tuple(n + (k - 1) * (boundary == "valid") for n, k in zip(measured, spread, strict=True))
    if shape is None:
        measured = (y.size,) if kernel.ndim == 1 and y.is_vector else y.shape[-kernel.ndim :]
        if not 0 < kernel.ndim == len(measured):
            raise InputError(f"/operator/kernel has shape {kernel.shape}, which does not suit /y's {y.shape}")
        if kernel.ndim == 2 and y.ndim == 3 and y.shape[-1] <= 4 and not context.axes:
            raise InputError(f"/y has shape {y.shape}; for a colour image, give /operator/shape as well")
        shape = tuple(n + (k - 1) * (boundary == "valid") for n, k in zip(measured, kernel.shape, strict=True))
    _check_origin(kernel)
    return shared(context, Convolution(kernel, context.space(shape), boundary))


def _check_origin(kernel: Array) -> None:
    """Refuse a kernel that wraps round its ends, as an FFT wants it."""
    for axis, length in enumerate(kernel.shape):
        profile = np.moveaxis(abs(kernel), axis, 0).reshape(length, -1).sum(axis=1)
        if (
            length >= 7
            and profile.argmax() in (0, 1, length - 1)
            and min(profile[0], profile[-1]) > 20 * profile[length // 2]
        ):
            raise InputError(
                "/operator/kernel has its origin in a corner, but needs it at index size // 2; apply fftshift to it"
            )


def _leave_out_hot_pixels(scan: Scan) -> tuple[Scan, str] | None:
    """Nothing that has passed through the blur can stand as sharply above its neighbours as they do."""
    from scipy.ndimage import median_filter

    operator, y = scan.operator, scan.y
    assert isinstance(operator, Convolution)
    axes = [axis for axis, length in enumerate(operator.kernel.shape) if length > 1 and y.shape[axis] > 4][-2:]
    if y.dtype.kind == "c" or operator.is_complex or not axes:
        return None
    near, far = (tuple(each * (axis in axes) for axis in range(y.ndim)) for each in (1, 2))
    medians = median_filter(y, [2 * each + 1 for each in near], mode="mirror")
    scatter = 1.5 * np.mean(abs(y - medians))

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


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """A Gaussian blur with a standard deviation of 1.5 pixels."""
    kernel = np.exp(-(np.arange(-4, 5) ** 2) / 4.5)
    kernel = np.outer(kernel, kernel) if len(design.shape) > 1 else kernel
    fields: Fields = {"kernel": kernel / kernel.sum(), "shape": design.shape, "boundary": design.boundary}
    return fields, Convolution(**fields)


INSTRUMENT = Instrument(
    read,
    lambda _: Traits(looks_random=False, rehearses=False),
    (Correction("outliers", _leave_out_hot_pixels),),
    estimate_noise=estimate_noise,
    noise_shows=True,
    simulations={"convolution": Simulation(simulate, 1.0)},
)
