"""Open any file of named arrays: HDF5 (with MATLAB -v7.3 and Octave -hdf5), MATLAB -v7, .npz or .npy."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vamp_recon import memory
from vamp_recon.containers.fields import ArrayField, DictGroup, Field, Group
from vamp_recon.containers.hdf5 import Hdf5Reader
from vamp_recon.containers.hdf5_fields import Hdf5Group
from vamp_recon.errors import InputError, OutputError

# What the libraries raise on a damaged file.
_DAMAGE = (OSError, EOFError, KeyError, IndexError, RuntimeError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


# Files that users bring and that are not read, by their suffixes; and what to convert them to.
_UNREAD = {
    (".dat",): ("Siemens twix", "ISMRMRD, with siemens_to_ismrmrd"),
    (".txrm", ".xrm", ".txm"): ("Zeiss Xradia", "TIFF projections"),
    (".czi",): ("Zeiss CZI", "OME-TIFF"),
    (".nd2",): ("Nikon ND2", "OME-TIFF"),
    (".lif",): ("Leica LIF", "OME-TIFF"),
    (".dcm", ".ima"): ("DICOM", "TIFF"),
}


@dataclass(frozen=True)
class Source:
    root: Group
    column_major: bool  # its author flattens images column by column
    paths: list[Path]  # the file, and those that the fields read so far draw on
    close: Callable[[], None] = lambda: None

    def stamps(self) -> list[tuple[int, ...]]:
        """What changes when any of its files is written to or replaced."""
        return [stamp(path) for path in dict.fromkeys(self.paths)]

    def digest(self) -> str:
        hashes = []
        for path in dict.fromkeys(self.paths):
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256"))
        whole = hashes[0] if len(hashes) == 1 else hashlib.sha256(b"".join(each.digest() for each in hashes))
        return f"sha256:{whole.hexdigest()}"


def stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def blaming(path: Path | str) -> Iterator[None]:
    """Put the file's name on any complaint about it."""
    try:
        yield
    except InputError as error:
        raise type(error)(str(error) if str(error).startswith(f"{path}: ") else f"{path}: {error}") from error
    except OutputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path}: cannot be read; it may be damaged or cut short ({error})") from error


def open_source(path: Path, column_major: bool = False, follow_links: bool = False) -> Source:
    """`column_major` is for an HDF5 file that a column-major program wrote without marking it."""
    if not path.is_file():
        raise InputError("is not a file" if path.exists() else "no such file")
    with path.open("rb") as file:
        start = file.read(128)
    if h5py.is_hdf5(path):
        reader = Hdf5Reader(path, follow_links)
        root = Hdf5Group(reader, reader.root, "", column_major)
        return Source(root, root.is_column_major, reader.paths, reader.close)
    if start.startswith(b"PK"):
        archive = zipfile.ZipFile(path)
        return Source(_npz_group(archive, "", archive.namelist()), column_major, [path], archive.close)
    if start.startswith(b"\x93NUMPY"):
        field = ArrayField(f"/{path.stem}", np.load(path, mmap_mode="r", allow_pickle=False))
        return Source(DictGroup("", {path.stem: lambda: field}), column_major, [path])
    if start.startswith(b"MATLAB"):
        from vamp_recon.containers.matlab import mat_group

        return Source(mat_group(path), True, [path])
    if start.startswith((b"# Created by Octave", b"Octave")):
        raise InputError("is not an HDF5, MATLAB or NumPy file; in Octave, save with -hdf5 or -v7")
    for suffixes, (name, other) in _UNREAD.items():
        if path.suffix.lower() in suffixes:
            raise InputError(f"looks like a {name} file, a format that is not read; convert it to {other}")
    raise InputError("is not an HDF5, MATLAB or NumPy file, nor named as TIFF, PNG, MRC or BART; convert it to one")


def _npz_group(archive: zipfile.ZipFile, prefix: str, entries: list[str]) -> Group:
    """Entries such as operator/kind make groups."""
    members: dict[str, Callable[[], Any]] = {}
    for entry in entries:
        head, slash, _ = entry.removeprefix(prefix).removesuffix(".npy").partition("/")
        inside = [each for each in entries if each.startswith(f"{prefix}{head}/")]
        make = (
            partial(_npz_group, archive, f"{prefix}{head}/", inside) if slash else partial(_npz_field, archive, entry)
        )
        members[head] = cache(make)
    return DictGroup(f"/{prefix}".rstrip("/"), members)


def _npz_field(archive: zipfile.ZipFile, entry: str) -> Field:
    name, formats = f"/{entry.removesuffix('.npy')}", np.lib.format
    with archive.open(entry) as file:
        version = formats.read_magic(file)
        shape, _, dtype = (formats.read_array_header_1_0 if version == (1, 0) else formats.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} is a pickled object, which is never loaded; save each field as an array, under names "
            "such as operator/kind"
        )
    memory.require(f"{name}, of shape {shape},", prod(shape) * dtype.itemsize)
    with archive.open(entry) as file:
        return ArrayField(name, formats.read_array(file, allow_pickle=False))
