"""Small array helpers that every layer uses."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from vamp_recon.errors import InputError

Array = NDArray[Any]
Shape = tuple[int, ...]


def inner(a: Array, b: Array) -> float:
    """The real part of aᴴb."""
    return float(np.vdot(a, b).real)


def energy(a: Array) -> float:
    return inner(a, a)


def power(a: Array) -> float:
    return energy(a) / a.size


def float_type(single: bool, is_complex: bool) -> np.dtype[Any]:
    return np.dtype(("complex64" if single else "complex128") if is_complex else ("float32" if single else "float64"))


def is_single(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).char in "efF"


def gaussian(rng: np.random.Generator, shape: Shape, dtype: DTypeLike) -> Array:
    """White Gaussian noise with E|w|² = 1."""
    noise = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        return ((noise + 1j * rng.standard_normal(shape)) * 0.5**0.5).astype(dtype)
    return noise.astype(dtype, copy=False)


def random_signs(rng: np.random.Generator, shape: Shape, dtype: DTypeLike) -> Array:
    """White noise of modulus 1: as a probe, it gives the trace of a diagonal matrix exactly."""
    values = np.array([1, 1j, -1, -1j] if np.dtype(dtype).kind == "c" else [1, -1], dtype)
    return values[rng.integers(len(values), size=shape, dtype=np.uint8)]


def decibels(ratio: float) -> float:
    return float(10 * np.log10(max(ratio, 1e-300)))


def require_finite(name: str, values: Array, used: Array | None = None) -> None:
    """Refuse NaN or infinity, wherever `used` is set."""
    bad = ~np.isfinite(values)
    if used is not None:
        bad &= used
    if bad.any():
        first = ", ".join(map(str, np.unravel_index(bad.argmax(), bad.shape)))
        raise InputError(f"{name} holds {bad.sum()} NaN or infinite value(s), the first at [{first}]; fix or drop them")
