"""How kernels are compiled. Importing this imports numba, so callers put that off until a kernel is needed."""

import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vamp_recon import memory, threads
from vamp_recon.arrays import Array

memory.require_address_space("the compiler", memory.COMPILER_BYTES, threads.count())

import llvmlite.binding  # noqa: E402
import numba  # noqa: E402

_kept = threading.local()


@cache
def _build_key(folder: Path) -> str:
    """Of all that a kernel's code depends on: the CPU, numba, and the sources in its own folder and in this one."""
    cpu = numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
    features = numba.config.CPU_FEATURES or llvmlite.binding.get_host_cpu_features().flatten()
    sources = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    texts = [f"{cpu} {features} {numba.__version__}".encode(), *(path.read_bytes() for path in sources)]
    return f"{zlib.crc32(b''.join(texts)):08x}"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, without the GIL. Numba caches beside the source, or else in the user's cache folder."""
    # Numba checks only the kernel's own file, and numbers its cache files without a lock. It names them after this.
    function.__qualname__ += f"_{_build_key(Path(function.__code__.co_filename).parent)}"
    compiled = uncached = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # neither place is writable
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True)

    def run(*arguments: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*arguments)
        except OSError:  # from the cache, as on a full quota
            compiled = uncached
            return compiled(*arguments)

    return run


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
