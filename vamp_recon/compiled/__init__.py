"""How kernels are compiled. Importing this imports numba, so callers put that off until a kernel is needed."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from vamp_recon.arrays import Array

_kept = threading.local()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL. Numba caches beside the source, or else in the user's cache folder."""
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy")
    except RuntimeError:  # neither place is writable
        return numba.njit(function, nogil=True, error_model="numpy")


def helper(function: Callable[..., Any]) -> Any:
    """Compile into the kernels that call it."""
    return numba.njit(function, forceinline=True, error_model="numpy")


def aligned_zeros(size: int) -> Array:
    """A float32 buffer that starts on a cache line, so that whole vectors do not straddle two."""
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size]


def scratch(name: str, size: int) -> Array:
    """An aligned buffer that this thread keeps, with whatever it last held. Threads queue for fresh pages."""
    buffers = vars(_kept)
    if name not in buffers or buffers[name].size < size:
        buffers[name] = aligned_zeros(size)
    return buffers[name][:size]
