"""How much memory this job may use."""

import os
import re
import resource
from functools import cache

from vamp_recon.errors import InputError
from vamp_recon.limits import memory_limits

_SUFFIXES = "KMGT"
_UNLIMITED = 2**62
LIBRARY_BYTES, COMPILER_BYTES = 400 * 2**20, 800 * 2**20  # of address space, without numba and with it
_THREAD_BYTES = 72 * 2**20  # a stack, and an arena of glibc's
_granted = _UNLIMITED


def parse_size(text: str) -> int:
    """Bytes, from the likes of 512M, 1.5G or 2GiB. Every suffix is a power of 1024, as in Slurm."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?)I?B?", text.strip().upper())
    if not match or float(match[1]) == 0:
        raise InputError(f"--max-memory is {text!r}, but must be a size such as 512M or 8G")
    return int(float(match[1]) * 1024 ** (_SUFFIXES.find(match[2]) + 1 if match[2] else 0))


def format_size(size: float) -> str:
    order = min(max(int(size).bit_length() - 1, 0) // 10, len(_SUFFIXES))
    return f"{size / 1024**order:.4g} {_SUFFIXES[order - 1] + 'iB' if order else 'bytes'}"


def _rlimit(kind: int) -> int:
    limit = resource.getrlimit(kind)[0]
    return limit if limit > 0 else _UNLIMITED


@cache
def _own_limit() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, *memory_limits(), _rlimit(resource.RLIMIT_AS), _rlimit(resource.RLIMIT_DATA))


def job_limit() -> int:
    return min(_own_limit(), _granted)


def grant(size: int | None) -> None:
    """Keep to a limit that only a scheduler knows of, as a Dask worker's is."""
    global _granted
    _granted = size or _UNLIMITED


def require(what: str, size: float) -> None:
    if size > job_limit():
        raise InputError(f"{what} needs {format_size(size)} of memory, but this job may use {format_size(job_limit())}")


def require_address_space(what: str, size: int, threads: int = 0) -> None:
    """Libraries that cannot map their code or start their threads abort the process, so ask before loading them."""
    size += threads * _THREAD_BYTES
    if (limit := _rlimit(resource.RLIMIT_AS)) < size:
        raise InputError(
            f"{what} needs {format_size(size)} of address space, but `ulimit -v` allows {format_size(limit)}; "
            f"raise it{', or lower --threads' * (threads > 1)}"
        )
