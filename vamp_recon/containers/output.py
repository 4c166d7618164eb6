"""Write files so that a full disk or a kill never harms what was there, nor leaves half a file under its name."""

import errno
import fcntl
import glob
import io
import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vamp_recon.containers.inputs import Inputs
from vamp_recon.errors import InputError, OutputError

if TYPE_CHECKING:
    import h5py

_LOCK = ".lock"
_unfinished: set[Path] = set()


def check_replaceable(path: Path, force: bool, inputs: Inputs) -> None:
    if path in inputs:
        raise InputError(f"{path} is an input, and is never replaced; choose another output")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not a regular file; choose another output")
    if path.exists() and not force:
        raise InputError(f"{path} exists; pass --force to replace it")


def check_folder(path: Path) -> None:
    folder = path.resolve().parent
    probe = folder / f".vamp-recon-{secrets.token_hex(4)}"
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        failure = OutputError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise failure(f"{path}: cannot write in the folder {folder} ({error.strerror})") from error


def check_target(path: Path, force: bool, inputs: Inputs) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    check_replaceable(path, force, inputs)
    check_folder(path)


@contextmanager
def _blaming_output(path: Path) -> Iterator[None]:
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"{path} could not be written: {error.strerror or error}") from error


def _partial_name(target: Path, token: str) -> str:
    return f".{target.name[:100]}.{token}.partial"


def _remove_abandoned(target: Path) -> None:
    """What a killed writer of this name has left. A living one holds its lock, and marks it once it does."""
    for folder in target.parent.glob(glob.escape(_partial_name(target, "\0")).replace("\0", "????????")):
        with suppress(OSError), (folder / _LOCK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if lock.seek(0, os.SEEK_END):
                shutil.rmtree(folder)


def remove_unfinished() -> None:
    """For a process that is about to leave without unwinding."""
    for folder in list(_unfinished):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A hidden folder beside `path`, in which files are written before they get their names."""
    target = path.resolve()
    folder = target.with_name(_partial_name(target, secrets.token_hex(4)))
    _unfinished.add(folder)
    try:
        with _blaming_output(path):
            _remove_abandoned(target)
            folder.mkdir()
            with (folder / _LOCK).open("wb") as lock:
                with suppress(OSError):  # this file system has no locks
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    lock.truncate(1)
                yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _unfinished.discard(folder)


def publish(names: Mapping[Path, Path], may_replace: Callable[[Path], bool]) -> None:
    """Give each finished file its name, once all are on the disk."""
    for temporary in names:
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
    for temporary, path in names.items():
        target = path.resolve()
        if may_replace(path):
            with suppress(FileNotFoundError):  # a private file stays private when it is replaced
                temporary.chmod(target.stat().st_mode & 0o777)
            temporary.replace(target)
        else:
            _rename_without_replacing(temporary, target)


@contextmanager
def publishing(path: Path, force: bool = True, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path beside `path`, or in a `scratch` folder that its owner clears, and then publishes it."""
    with _blaming_output(path), ExitStack() as stack:
        temporary = (scratch or stack.enter_context(staging(path))) / _partial_name(path, secrets.token_hex(4))
        try:
            yield temporary
            publish({temporary: path}, lambda _: force)
        finally:
            with suppress(OSError):
                temporary.unlink()


def _rename_without_replacing(temporary: Path, target: Path) -> None:
    try:
        os.link(temporary, target)
    except OSError:  # the name is taken, or the file system has no hard links
        if target.exists():
            raise InputError(f"{target} appeared while this job ran; pass --force to replace it") from None
        temporary.replace(target)


class _FailureKeepingFile(io.FileIO):
    """Hides write errors from HDF5, which can crash the process on one, and keeps the first for later."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def writing_hdf5(path: Path) -> Iterator["h5py.File"]:
    """A new HDF5 file that takes no lock, and raises OSError if the disk fills."""
    import h5py

    with _FailureKeepingFile(path, "x+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.failure:
                raise raw.failure
