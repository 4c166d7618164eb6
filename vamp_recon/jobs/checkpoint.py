"""The folder beside a result that holds a job's finished items, and the state of those under way."""

import dataclasses
import errno
import fcntl
import hashlib
import io
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from vamp_recon.api import SharedChoice
from vamp_recon.arrays import Array
from vamp_recon.containers.output import publishing
from vamp_recon.errors import InputError, OutputError
from vamp_recon.priors.offer import SavedCandidate
from vamp_recon.recon.averaging import Mean
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.linalg.cg import Warm
from vamp_recon.recon.result import Result
from vamp_recon.recon.selection.loop import SelectionState
from vamp_recon.recon.selection.rule import Outcome
from vamp_recon.recon.solvers.amp import AmpState, WatchedState
from vamp_recon.recon.solvers.base import Report, Step
from vamp_recon.recon.solvers.cooling import CoolingState
from vamp_recon.recon.solvers.douglas_rachford import Split
from vamp_recon.recon.solvers.fallback import WatchedVampState
from vamp_recon.recon.solvers.gaussian import GaussianState
from vamp_recon.recon.solvers.richardson_lucy import LucyState
from vamp_recon.recon.solvers.spike_slab.sampler import Chain, SamplerState
from vamp_recon.recon.solvers.vamp import VampState
from vamp_recon.recon.solvers.warm_cg import WarmMemory
from vamp_recon.recon.stopping import History

# The only classes that a saved file can name.
_CLASSES = {
    each.__name__: each
    for each in (
        *(Result, SharedChoice, SelectionState, Outcome, SavedCandidate, Progress, Report, History, Mean, Step, Warm),
        *(AmpState, WatchedState, VampState, WatchedVampState, WarmMemory),
        *(Split, CoolingState, GaussianState, LucyState, SamplerState, Chain),
    )
}
_DIGEST_BYTES = 32


def _registered(name: str) -> type:
    if name not in _CLASSES:
        raise TypeError(f"{name} is not among the classes that a checkpoint may hold")
    return _CLASSES[name]


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[key := f"array{id(value)}"] = value
        return {"array": key}
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value):
        return {"class": _registered(type(value).__name__).__name__} | _encode(vars(value), arrays)
    if isinstance(value, dict):
        return {"fields": {name: _encode(each, arrays) for name, each in value.items()}}
    return [_encode(each, arrays) for each in value] if isinstance(value, tuple) else value


def _decode(value: Any, arrays: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode(each, arrays) for each in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    fields = {name: _decode(each, arrays) for name, each in value["fields"].items()}
    return _registered(value["class"])(**fields) if "class" in value else fields


class Checkpoint:
    """Every file in it is written whole and renamed, and carries in its name the job's `fingerprint`.

    So even two jobs that share it, where locks do not work, can only ever write the same bits to one name.
    """

    def __init__(self, result: Path, fingerprint: str) -> None:
        self.folder = result.resolve().with_name(f"{result.resolve().name}.checkpoint")
        self._fingerprint = fingerprint[:16]

    def _path(self, stage: str, item: int | str) -> Path:
        return self.folder / f"{stage}-{item}-{self._fingerprint}.npz"

    def _saved(self) -> list[Path]:
        return [*self.folder.glob("done-*.npz"), *self.folder.glob("state-*.npz")]

    @contextmanager
    def claimed(self, resume: bool, force: bool, problem: Path | None = None) -> Iterator[None]:
        """Hold the folder for this job. It is removed afterwards unless it holds work that no result does."""
        try:
            self.folder.mkdir(exist_ok=True)
            lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise OutputError(f"{self.folder} could not be made: {error.strerror}") from error
        try:
            alone = self._lock(lock)
            self._clear_the_way(resume, force, alone, problem)
            try:
                yield
            finally:
                if not self._saved():
                    self._remove_folder(alone)
        finally:
            os.close(lock)

    def _lock(self, descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EWOULDBLOCK, errno.EACCES):
                raise InputError(
                    f"another job is writing {self.folder.with_suffix('')}; choose another output"
                ) from None
            return False  # this file system has no locks
        return True

    def _clear_the_way(self, resume: bool, force: bool, alone: bool, problem: Path | None) -> None:
        foreign = [path for path in self._saved() if not path.stem.endswith(self._fingerprint)]
        if foreign and (resume or not force):
            raise InputError(
                f"{self.folder} is a checkpoint from other input, settings or version; repeat that command with "
                "--resume, or discard it by passing --force without --resume"
            )
        litter = [*self.folder.glob(".*.partial"), *self.folder.glob("stop-*")] if alone else []
        litter += [path for path in self.folder.glob("imported-*") if alone and path != problem]
        for path in litter + (self._saved() if force and not resume else []):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def _remove_folder(self, alone: bool) -> None:
        if alone:
            shutil.rmtree(self.folder, ignore_errors=True)
            return
        with suppress(OSError):  # another job may be writing in it
            (self.folder / "lock").unlink()
            self.folder.rmdir()

    def discard(self) -> None:
        for path in self.folder.glob(f"*-{self._fingerprint}.npz"):
            path.unlink(missing_ok=True)

    def finished(self) -> set[int]:
        """The items that need not be run again: those that are saved whole, and did not fail."""
        items = (int(path.name.split("-")[1]) for path in self.folder.glob(f"done-*-{self._fingerprint}.npz"))
        return {item for item in items if (saved := self._load(self._path("done", item))) and saved.status != "failed"}

    def _save(self, path: Path, value: Any) -> None:
        arrays: dict[str, Any] = {}
        layout = json.dumps(_encode(value, arrays))
        with publishing(path, scratch=self.folder) as temporary, temporary.open("w+b") as file:
            np.savez(file, layout=np.frombuffer(layout.encode(), np.uint8), **arrays)
            file.seek(0)
            file.write(hashlib.file_digest(file, "sha256").digest())  # zip's own checksums leave out its directory

    def _load(self, path: Path) -> Any:
        """None if the file is absent or damaged, so that its work is done again."""
        try:
            stored = memoryview(path.read_bytes())
        except OSError:
            return None
        if hashlib.sha256(stored[:-_DIGEST_BYTES]).digest() != stored[-_DIGEST_BYTES:]:
            return None
        with np.load(io.BytesIO(stored.obj), allow_pickle=False) as arrays:  # type: ignore[arg-type]
            return _decode(json.loads(arrays["layout"].tobytes()), arrays)

    def save_progress(self, item: int, progress: SelectionState) -> None:
        self._save(self._path("state", item), progress)

    def progress(self, item: int) -> SelectionState | None:
        return self._load(self._path("state", item))

    def save_choice(self, choice: SharedChoice) -> None:
        self._save(self._path("state", "choice"), choice)

    def choice(self) -> SharedChoice | None:
        return self._load(self._path("state", "choice"))

    def save_result(self, item: int, result: Result) -> None:
        self._save(self._path("done", item), result)
        if result.status != "failed":  # a second try may carry on from there
            self._path("state", item).unlink(missing_ok=True)

    def result(self, item: int) -> Result:
        if (result := self._load(self._path("done", item))) is None:
            raise OutputError(f"item {item} in {self.folder} is damaged or gone; run again with --resume to redo it")
        return result
