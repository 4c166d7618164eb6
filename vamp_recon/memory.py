"""How much memory this job may use."""

import os
import re
import resource
from functools import cache
from pathlib import Path

from vamp_recon.errors import InputError

_SUFFIXES = "KMGT"


def parse_size(text: str) -> int:
    """Bytes, from the likes of 512M, 1.5G or 2GiB. Every suffix is a power of 1024, as in Slurm."""
    match = re.fullmatch(r"(\d+\.?\d*)\s*([KMGT]?)I?B?", text.strip().upper())
    if not match or float(match[1]) == 0:
        raise InputError(f"--max-memory is {text!r}, but must be a size such as 512M or 8G")
    return int(float(match[1]) * 1024 ** (_SUFFIXES.find(match[2]) + 1 if match[2] else 0))


def format_size(size: float) -> str:
    order = min(max(int(size).bit_length() - 1, 0) // 10, len(_SUFFIXES))
    return f"{size / 1024**order:.4g} {_SUFFIXES[order - 1] + 'iB' if order else 'bytes'}"


def cgroup_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> list[int]:
    """The memory limits of this process's control group and of those above it, in version 1 or 2."""
    limits = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        top, name = (root / "memory", "memory.limit_in_bytes") if controllers else (root, "memory.max")
        relative = Path(group.lstrip("/"))
        files = (top / folder / name for folder in (relative, *relative.parents))
        limits += [
            int(text) for file in files if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit()
        ]
    return limits


@cache
def job_limit() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rlimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min(physical, *cgroup_limits(), *(limit for limit in rlimits if limit > 0), 2**62)


def require(what: str, size: float) -> None:
    if size > job_limit():
        raise InputError(f"{what} needs {format_size(size)} of memory, but this job may use {format_size(job_limit())}")
