"""Made-up problems: the two papers', and a picture measured by each kind of instrument."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape, gaussian, power
from vamp_recon.errors import InputError
from vamp_recon.files.problem_writer import Stack
from vamp_recon.operators.base import Operator
from vamp_recon.operators.convolution import Convolution
from vamp_recon.operators.mask import Mask
from vamp_recon.operators.mri import Mri
from vamp_recon.operators.nufft import Nufft
from vamp_recon.operators.transform import Transform

Fields = dict[str, Any]


@dataclass(frozen=True)
class Design:
    """An instrument's settings. Each kind reads those that concern it."""

    shape: Shape
    sampling: float
    condition: float = 1.0
    coils: int = 8
    boundary: str = "periodic"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def count(self, whole: float) -> int:
        return max(1, round(self.sampling * whole))

    def plane(self) -> Shape:
        if len(self.shape) != 2:
            raise InputError(f"this kind measures a 2-D grey image, but the signal has shape {self.shape}")
        return self.shape


def _transform(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    """A randomly coded DCT with geometric singular values, which stands in for a Haar matrix."""
    count = design.count(design.size)
    gains = np.geomspace(1, 1 / design.condition, count)
    fields: Fields = {
        "transform": "dct",
        "shape": design.shape,
        "rows": rng.permutation(design.size)[:count].astype(np.int32),
        "signs": rng.choice(np.array([-1, 1], np.int8), design.size),
        "gains": gains * np.sqrt(design.size / np.sum(gains**2)) if design.condition > 1 else None,
    }
    return fields, Transform(**fields)


def _coil_maps(design: Design) -> Array | None:
    """Smooth maps of loops around the field of view, with unit norm at each pixel."""
    if design.coils == 1:
        return None
    down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in design.plane()), indexing="ij")
    loops = 1.5 * np.exp(2j * np.pi * np.arange(design.coils) / design.coils)
    maps = 1 / (across + 1j * down - loops[:, None, None] + 0.1j)
    return (maps / np.linalg.norm(maps, axis=0)).astype(np.complex64)


def _mri(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    """Points of k-space at a density that falls from a fully sampled centre."""
    down, across = np.meshgrid(*(abs(np.arange(n) - n // 2) / n for n in design.plane()), indexing="ij")
    priority = rng.random(design.shape) * (np.hypot(down, across) + 0.02) ** 1.5 * (np.maximum(down, across) > 0.07)
    fields: Fields = {"mask": priority <= np.quantile(priority, design.sampling), "maps": _coil_maps(design)}
    return fields, Mri(**fields)


def _nufft(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """Golden-angle spokes, with a readout that is oversampled twice."""
    side = max(design.plane())
    angles, radii = np.arange(design.count(side)) * np.pi * (5**0.5 - 1) / 2, np.arange(-side, side) / (2 * side)
    coords = np.stack([np.outer(np.sin(angles), radii), np.outer(np.cos(angles), radii)], axis=-1) * design.shape
    fields: Fields = {"coords": coords.astype(np.float32), "shape": design.shape, "maps": _coil_maps(design)}
    return fields, Nufft(**fields)


def _radon(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    from vamp_recon.operators.radon import Radon

    degrees = np.linspace(0, 180, design.count(max(design.plane())), endpoint=False)
    operator = Radon(np.deg2rad(degrees), int(math.hypot(*design.shape)) + 3, shape=design.shape)
    return {"angles": degrees, "angle_unit": "degrees", "shape": design.shape}, operator


def _convolution(design: Design, _: np.random.Generator) -> tuple[Fields, Operator]:
    """A Gaussian blur with a standard deviation of 1.5 pixels."""
    kernel = np.exp(-(np.arange(-4, 5) ** 2) / 4.5)
    kernel = np.outer(kernel, kernel) if len(design.shape) > 1 else kernel
    fields: Fields = {"kernel": kernel / kernel.sum(), "shape": design.shape, "boundary": design.boundary}
    return fields, Convolution(**fields)


def _mask(design: Design, rng: np.random.Generator) -> tuple[Fields, Operator]:
    mask = rng.permutation(design.size).reshape(design.shape) < design.count(design.size)
    return {"mask": mask}, Mask(mask)


INSTRUMENTS: dict[str, Callable[[Design, np.random.Generator], tuple[Fields, Operator]]] = {
    "transform": _transform,
    "mri": _mri,
    "nufft": _nufft,
    "radon": _radon,
    "convolution": _convolution,
    "mask": _mask,
}


def _matrix_rows(kind: str, design: Design, seed: int) -> Iterator[Array]:
    """The same rows each time, so that the matrix can be applied and written without ever being held."""
    rng, count = np.random.default_rng([seed, 1]), design.count(design.size)
    for _ in range(count):
        if kind == "single-pixel":
            yield rng.integers(0, 2, design.size, np.uint8)
        else:
            yield rng.standard_normal(design.size, np.float32) / count**0.5


def sparse_signal(shape: Shape, rate: float, seed: int) -> Array:
    rng = np.random.default_rng([seed, 0])
    return rng.standard_normal(shape) * (rng.random(shape) < rate)


def measure(kind: str, design: Design, signals: Array, snr: float, seed: int) -> Fields:
    """The fields of a problem file in which each of `signals` is measured at `snr` dB; a batch if there are several."""
    rng = np.random.default_rng([seed, 2])
    unpack: Callable[[Array], Array] = np.asarray
    if kind in INSTRUMENTS:
        fields, operator = INSTRUMENTS[kind](design, rng)
        signals = signals.astype(complex) if operator.is_complex else signals
        split = np.iscomplexobj(signals) and not operator.is_complex
        clean = np.stack(
            [
                operator.forward(x.real) + 1j * operator.forward(x.imag) if split else operator.forward(x)
                for x in signals
            ]
        )
        fields, unpack = {"kind": kind, **fields}, operator.unpack
    else:
        flat = signals.reshape(len(signals), -1)
        clean = np.stack([flat @ row for row in _matrix_rows(kind, design, seed)], axis=1)
        matrix = Stack(design.count(design.size), _matrix_rows(kind, design, seed))
        fields = {"kind": "matrix", "matrix": matrix, "shape": design.shape}
    # Patterns that are on or off mostly measure the mean, which would say nothing of the useful signal.
    noise_var = (float(clean.var()) if kind == "single-pixel" else power(clean)) * 10 ** (-snr / 10)
    y = np.stack([unpack(each) for each in clean + noise_var**0.5 * gaussian(rng, clean.shape, clean.dtype)])
    if kind in ("mri", "nufft"):  # as scanners store it
        y, signals = y.astype(np.complex64), signals.astype(np.complex64)
    y, signals = (each[0] if len(each) == 1 else each for each in (y, signals))
    return {"y": y, "noise_var": noise_var, "x_true": signals, "operator": fields}
