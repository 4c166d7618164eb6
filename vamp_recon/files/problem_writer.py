"""Write a problem file."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from vamp_recon.arrays import Array
from vamp_recon.files.output import publishing, writing_hdf5
from vamp_recon.files.problem_file import FORMAT_VERSION


@dataclass(frozen=True)
class Stack:
    """An array that is written an index of its leading axis at a time, so that it need not fit in memory."""

    length: int
    parts: Iterable[Array]


def one_or_stack(length: int, parts: Iterable[Array]) -> Array | Stack:
    """The only part, or a batch of them."""
    return next(iter(parts)) if length == 1 else Stack(length, parts)


def write_problem(
    path: Path | str, fields: Mapping[str, Any], force: bool = False, check: Callable[[Path], None] | None = None
) -> None:
    """Nested dicts become groups, a SciPy sparse matrix a CSR group, and None nothing.

    `check` sees the finished file before it gets its name, and may refuse it.
    """
    with publishing(Path(path), force) as temporary:
        with writing_hdf5(temporary) as file:
            _fill(file, fields)
            file.attrs["format_version"] = FORMAT_VERSION
        if check:
            check(temporary)


def _fill(group: h5py.Group, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if hasattr(value, "tocsr"):
            rows = value.tocsr()
            value = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape}
        if isinstance(value, Mapping):
            _fill(group.create_group(name), value)
        elif isinstance(value, Stack):
            for index, part in enumerate(value.parts):
                if index == 0:
                    dataset = group.create_dataset(name, (value.length, *part.shape), part.dtype)
                dataset[index] = part
        elif value is not None:
            group[name] = value
