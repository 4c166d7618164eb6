"""Write files so that a full disk or a kill never harms what was there, nor leaves half a file under its name."""

import errno
import io
import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vamp_recon.errors import InputError, OutputError

if TYPE_CHECKING:
    import h5py


def check_target(path: Path, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot or must not be written."""
    folder = path.resolve().parent
    if path.exists():
        if any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"{path} is an input, and is never replaced; choose another output")
        if not path.is_file():
            raise InputError(f"{path} is not a regular file; choose another output")
        if not force:
            raise InputError(f"{path} exists; pass --force to replace it")
    probe = folder / f".vamp-recon-{secrets.token_hex(4)}"
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        failure = OutputError if error.errno in (errno.ENOSPC, errno.EDQUOT) else InputError
        raise failure(f"{path}: cannot write in the folder {folder} ({error.strerror})") from error


@contextmanager
def publishing(path: Path, force: bool = True, scratch: Path | None = None) -> Iterator[Path]:
    """Yields a temporary path beside `path`, or in `scratch`, and renames it once it is whole and on the disk."""
    target = path.resolve()
    temporary = (scratch or target.parent) / f".{target.name[:100]}.{secrets.token_hex(4)}.partial"
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        if force:
            with suppress(FileNotFoundError):  # a private file stays private when it is replaced
                temporary.chmod(target.stat().st_mode & 0o777)
            temporary.replace(target)
        else:
            _rename_without_replacing(temporary, target)
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"{path} could not be written: {error.strerror or error}") from error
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
