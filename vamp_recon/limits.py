"""The CPUs and memory that this job has been given, by its control groups and by Slurm."""

import os
from collections.abc import Iterator
from math import ceil
from pathlib import Path

_MEMBERSHIP, _ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _settings(controller: str, names: tuple[str, ...], membership: Path, root: Path) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group and each above it, in version 1 or 2."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        for folder in (relative, *relative.parents):
            files = (root / (controller if controllers else "") / folder / name for name in names)
            words = [word for file in files if os.access(file, os.R_OK) for word in file.read_text().split()]
            if words and all(map(str.isdigit, words)):  # "max" and -1 mean no limit
                yield list(map(int, words))


def _slurm(name: str) -> int:
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdigit() else 0


def memory_limits(membership: Path = _MEMBERSHIP, root: Path = _ROOT) -> list[int]:
    """In bytes. Slurm counts in MiB, and its 0 means the whole node."""
    granted = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * (_slurm("CPUS_ON_NODE") or _slurm("CPUS_PER_TASK"))
    groups = _settings("memory", ("memory.max", "memory.limit_in_bytes"), membership, root)
    return [numbers[0] for numbers in groups] + [granted * 2**20] * (granted > 0)


def cpu_limits(membership: Path = _MEMBERSHIP, root: Path = _ROOT) -> list[int]:
    groups = _settings("cpu", ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"), membership, root)
    granted = _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
    return [ceil(numbers[0] / numbers[1]) for numbers in groups if len(numbers) == 2] + [granted] * (granted > 0)
