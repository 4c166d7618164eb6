"""How kernels are compiled. Importing this imports numba, so callers put that off until a kernel is needed."""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from vamp_recon import memory, threads
from vamp_recon.arrays import Array

memory.require_address_space("the compiler", memory.COMPILER_BYTES, threads.count())

import llvmlite.binding  # noqa: E402
import numba  # noqa: E402
from numba.core.caching import FunctionCache  # noqa: E402
from numba.core.codegen import get_host_cpu_features  # noqa: E402
from numba.core.runtime import rtsys  # noqa: E402

_kept = threading.local()


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba's own first imports all that it can compile, which code from the cache has no need of."""
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:  # such as a full quota; the kernel runs all the same
            with suppress(OSError):
                self.flush()  # the index is written first, and may now point at older code


def _cpu_type() -> str:
    cpu = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    return f"{zlib.crc32(f'{cpu} {numba.config.CPU_FEATURES or get_host_cpu_features()}'.encode()):08x}"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL. Numba caches beside the source, or else in the user's cache folder."""
    # Cache files are named after the function and numbered without a lock, so each type of CPU needs its own name.
    function.__qualname__ += f"_{_cpu_type()}"
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # neither place is writable
        compiled._cache = _Cache(function)
    return compiled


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
