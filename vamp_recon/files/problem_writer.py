"""Write a problem file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import h5py

from vamp_recon.containers.output import publishing, writing_hdf5
from vamp_recon.containers.stack import Blocks, Later, Stack
from vamp_recon.files.problem_file import FORMAT_VERSION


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
        value = value.value() if isinstance(value, Later) else value
        if hasattr(value, "tocsr"):
            rows = value.tocsr()
            value = {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape}
        if isinstance(value, Mapping):
            _fill(group.create_group(name), value)
        elif isinstance(value, Blocks):
            dataset = group.create_dataset(name, value.shape, "float32")
            for where, values in value.parts:
                dataset[where] = values
        elif isinstance(value, Stack):
            for index, part in enumerate(value.parts):
                if index == 0:
                    dataset = group.create_dataset(name, (value.length, *part.shape), part.dtype)
                dataset[index] = part
        elif value is not None:
            group[name] = value
