"""Blur by a known kernel."""

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.noise_floor import noise_floor, radial_frequency
from vamp_recon.instruments.reading import Context, Reading, shared
from vamp_recon.instruments.simulation import Design
from vamp_recon.operators.base import Operator
from vamp_recon.operators.convolution import Convolution, spread_kernel
from vamp_recon.recon.scan import Traits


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
    return shared(context, Convolution(kernel, context.space(shape), boundary))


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
    lambda _: Traits(looks_random=False),
    estimate_noise=estimate_noise,
    noise_shows=True,
    simulations={"convolution": Simulation(simulate, 1.0)},
)
