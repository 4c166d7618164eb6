"""A job's description, and the record of it that its result keeps."""

import hashlib
import json
import secrets
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from vamp_recon import __version__
from vamp_recon.api import SharedChoice
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile, ReadOptions
from vamp_recon.jobs.checkpoint import Checkpoint
from vamp_recon.jobs.identity import Identity
from vamp_recon.settings import Settings

_LIBRARIES = ("numpy", "scipy", "h5py", "numba", "pywavelets", "finufft")
# With the input, these decide every bit of the result.
_DECISIVE = (
    *Settings.__dataclass_fields__,
    "operator",
    "column_major",
    "slab",
    "input_digest",
    "code_digest",
    "version",
)


@dataclass(frozen=True)
class Job:
    """All that a worker needs. Paths are absolute, and must mean the same on every worker."""

    problem: Path
    output: Path
    settings: Settings
    reading: ReadOptions
    threads: int
    identity: Identity
    fingerprint: str = ""
    save_every: float = 20.0
    log_jsonl: Path | None = None
    shared: SharedChoice | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(8))  # tells this attempt from any other

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.output, self.fingerprint)

    @property
    def stop_file(self) -> Path:
        """Workers save and stop once this exists."""
        return self.checkpoint.folder / f"stop-{self.token}"


def shard_items(file: ProblemFile, shard: tuple[int, int] | None) -> range:
    if shard is None:
        return range(file.items)
    if not file.is_batch:
        raise InputError(f"--shard splits a batch or the slabs of a volume, but {file.path} holds one problem")
    index, count = shard
    return range(file.items * index // count, file.items * (index + 1) // count)


def describe(job: Job, file: ProblemFile, shard: tuple[int, int] | None, origin: dict[str, Any]) -> dict[str, Any]:
    """The `settings` attribute of the result. `origin` says what was read, and who is to run it."""
    record = {
        **asdict(job.settings),
        **asdict(job.reading),
        **origin,
        "threads": job.threads,
        "shard": shard,
        "kind": file.kind,
        "input_digest": job.identity.input_digest,
        "code_digest": job.identity.code_digest,
        "items": file.items,
        "signal_shape": file.signal_shape,
        "axes": file.space.axes,
        "spacing": file.space.spacing,
        "slabs": file.slabs,
        "slab_axis": file.slab_axis,
        "geometry": asdict(file.geometry),
        "import_notes": file.notes,
        "version": __version__,
        "versions": {"vamp-recon": __version__} | {name: version(name) for name in _LIBRARIES},
    }
    return dict(json.loads(json.dumps(record)))  # as it will read back


def differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """What two records disagree on that bears on the result."""
    return [name for name in _DECISIVE if first.get(name) != second.get(name)]


def fingerprint(record: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps([record[name] for name in (*_DECISIVE, "shard")]).encode()).hexdigest()
