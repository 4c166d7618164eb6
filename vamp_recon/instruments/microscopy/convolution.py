"""Blur by a known kernel."""

from dataclasses import replace

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array, Shape, power
from vamp_recon.containers.fields import Field
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Correction, Fields, Instrument, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.microscopy import camera
from vamp_recon.instruments.microscopy.stacks import import_from
from vamp_recon.instruments.reading import Context, Reading, Slab, shared, variances_along
from vamp_recon.operators.base import Operator
from vamp_recon.operators.convolution import Convolution, spread_kernel
from vamp_recon.priors.catalogue import RICHARDSON_LUCY, usual_lineup
from vamp_recon.recon.prior import Lineup
from vamp_recon.recon.scan import Traits
from vamp_recon.recon.survey import Survey
from vamp_recon.space import Space

_OPEN_MARGIN = 8  # samples on either side, at most, that stand for all that lies beyond a border

_DARK_GROUND = 0.5  # the lit share of the field, at most


def read(context: Context) -> Reading:
    y, kernel, shape = context.y, context.fields.field("kernel").finite(), context.shape()
    boundary = context.fields.field("boundary", "; set it to periodic or valid, or to open").word()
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
    space = context.space(shape)
    if boundary != "open":
        return _with_slabs(shared(context, blur := Convolution(kernel, space, boundary)), blur, y)
    margins = _open_margins(spread_kernel(kernel, space).shape, shape)
    blur = Convolution(kernel, replace(space, shape=tuple(np.add(shape, margins).tolist())), margins)
    kept = tuple(slice(lost // 2, lost // 2 + length) for lost, length in zip(margins, shape, strict=True))
    return _with_slabs(replace(shared(context, blur), kept=kept), blur, y)


def _open_margins(kernel: Shape, shape: Shape) -> Shape:
    wanted = (length + min(size - 1, 2 * _OPEN_MARGIN) for size, length in zip(kernel, shape, strict=True))
    return tuple(
        scipy.fft.next_fast_len(n, True) - length if n > length else 0 for n, length in zip(wanted, shape, strict=True)
    )


def _with_slabs(reading: Reading, blur: Convolution, y: Field) -> Reading:
    def slab(planes: range) -> Slab:
        """It is open above and below, whatever the whole is."""
        depth, before, count = len(blur.kernel), blur.margins[0] // 2, blur.measurement_shape[0]
        reach, lost = min(depth // 2, _OPEN_MARGIN), max(min(depth - 1, 4 * _OPEN_MARGIN), blur.margins[0])
        rows = np.arange(planes.start - before - reach, planes.stop - before + reach)
        rows = rows[(rows >= 0) & (rows < count)] if blur.margins[0] else rows
        first = int(rows[0]) + before - lost // 2
        space = Space((len(rows) + lost, *blur.signal_shape[1:]), blur.space.axes)
        part = Convolution(blur.kernel, space, (lost, *blur.margins[1:]))
        return Slab(part, range(first, first + space.shape[0]), (rows % count, slice(None), slice(None)))

    def contents() -> Array:
        return np.pad(variances_along(y, 0), (before := blur.margins[0] // 2, blur.margins[0] - before))

    return replace(reading, slab=slab, contents=contents) if reading.space.axes == ("z", "y", "x") else reading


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


def simulate(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """A Gaussian blur with a standard deviation of 1.5 pixels, and in a volume more across its planes."""
    kernel = np.exp(-(np.arange(-4, 5) ** 2) / 4.5)
    is_volume = len(design.shape) == 3 and Space.of(design.shape).colour_axis is None and not design.is_series
    kernel = np.outer(kernel, kernel) if len(design.shape) > 1 else kernel
    kernel = np.multiply.outer(kernel[4] ** 0.5, kernel) if is_volume else kernel
    fields: Fields = {"kernel": kernel / kernel.sum(), "shape": design.shape, "boundary": design.boundary}
    return fields, Convolution(**fields)


def _lineup(survey: Survey) -> Lineup:
    """On a dark ground, scores cannot tell the priors apart, and multiplicative steps do best."""
    priors, y = usual_lineup(survey).priors, survey.scan.y
    if RICHARDSON_LUCY.applies(survey) and float(y.mean()) ** 2 < _DARK_GROUND * power(y):
        priors = tuple(prior for prior in priors if prior.is_gaussian)
    return Lineup((*priors, RICHARDSON_LUCY))


INSTRUMENT = Instrument(
    read,
    lambda _: Traits(
        causes="the PSF's width, centre and pixel size, and the boundary", looks_random=False, can_hold_out=False
    ),
    (Correction("outliers", camera.leave_out_hot_pixels),),
    camera.estimate_noise,
    noise_shows=True,
    lineup=_lineup,
    simulations={"convolution": Simulation(simulate, 1.0)},
    import_from=import_from,
    counting=camera.counting,
    calibrate=camera.calibrated_for_all,
)
