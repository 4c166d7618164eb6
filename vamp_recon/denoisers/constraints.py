"""What may be known of an image besides its prior. Each wraps any denoiser, and is named after it, as in bm3d+dark."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.denoisers.base import Estimator, Level
from vamp_recon.space import Space

Tuner = Callable[[Array, Level], Estimator]

_PHASE_WIDTH, _DARK_WIDTH = 9, 5  # pixels, of each of two box filters
_DARK_SHARE = 0.1  # of the noise variance: the local power at which a value is halved
_BRIGHT = 0.7  # a quantile
_PUSH = 0.1  # in each iteration; much more freezes what is still wrong


def _blurred(values: Array, width: int, space: Space) -> Array:
    from scipy.ndimage import correlate1d

    triangle, result = np.convolve(np.ones(width), np.ones(width)) / width**2, values.copy()

    def blur(lines: Array) -> None:
        correlate1d(lines, triangle, output=lines)

    for axis in (axis for axis, name in enumerate(space.axes) if name in "zyx"):
        lines = np.atleast_2d(np.moveaxis(result, axis, -1))
        list(threads.in_order(blur, [lines[part] for part in threads.pieces(len(lines))]))
    return result


def _with_dark(tune: Tuner, space: Space, noisy: Array, level: Level) -> Estimator:
    """Where the image is fainter than the noise, it is taken to be empty."""
    estimator = tune(noisy, level)

    def estimate(values: Array) -> Array:
        image = estimator(values)
        nearby = _blurred(abs(image) ** 2, _DARK_WIDTH, space)
        return image * (nearby / (nearby + _DARK_SHARE * level.variance))

    return estimate


def _with_phase(tune: Tuner, space: Space, noisy: Array, level: Level) -> Estimator:
    """With the smooth phase divided out, the imaginary part holds little but error, and the denoiser removes it."""
    smooth = _blurred(noisy, _PHASE_WIDTH, space)
    phase = np.where(smooth != 0, np.sign(smooth), 1)
    estimator = tune(noisy * phase.conj(), level)
    return lambda values: estimator(values * phase.conj()) * phase


def _with_time(tune: Tuner, space: Space, noisy: Array, level: Level) -> Estimator:
    """Denoise the frames' principal components, in which what stays or repeats is gathered. The noise stays white."""
    frames = noisy.reshape(len(noisy), -1)
    components = np.linalg.eigh(frames @ frames.conj().T)[1]
    components *= np.sign(components.sum(axis=0) + 1e-12).conj()  # so that the mean frame keeps its phase
    estimator = tune(np.tensordot(components.conj().T, noisy, 1), level)
    return lambda values: np.tensordot(components, estimator(np.tensordot(components.conj().T, values, 1)), 1)


def material_level(image: Array) -> float:
    """That of the one material. Blurred edges lie below it, so it is taken above the middle of the bright values."""
    some = image.real.ravel()[:: image.size // 2**16 + 1]
    bright = some[some >= np.quantile(some[some >= some.mean()], _BRIGHT) / 2]
    return float(np.quantile(bright, _BRIGHT))


def _with_solid(tune: Tuner, space: Space, noisy: Array, level: Level) -> Estimator:
    """The sample is of one material, in air: values stay between the two, and are pushed towards the nearer."""
    estimator = tune(noisy, level)

    def estimate(values: Array) -> Array:
        top = max(material_level(image := estimator(values).real), 0)
        return (image + _PUSH * (image - top / 2)).clip(0, top).astype(values.dtype)

    return estimate


@dataclass(frozen=True)
class Constraint:
    name: str
    wrap: Callable[[Tuner, Space, Array, Level], Estimator]
    allowance: float = 1.0  # times worse that it may at first predict, and still be worth a run
    patience: int = 1  # iterations over which its progress shows


TIME, PHASE = Constraint("time", _with_time), Constraint("phase", _with_phase)
DARK = Constraint("dark", _with_dark, 1.5)  # it takes mass that the next linear steps put back elsewhere
SOLID = Constraint("solid", _with_solid, patience=12)
CONSTRAINTS = {each.name: each for each in (TIME, DARK, PHASE, SOLID)}
