"""Fields from HDF5, as h5py, MATLAB -v7.3 and Octave -hdf5 each write them."""

from functools import cached_property
from typing import Any

import h5py
import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array
from vamp_recon.containers.fields import ArrayField, Field, Group, compressed_matrix
from vamp_recon.containers.hdf5 import Hdf5Reader
from vamp_recon.errors import InputError

_COMPLEX_PARTS = ("real", "imag"), ("re", "im"), ("r", "i")


def _complex_layout(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """For a compound of a real and an imaginary part, the compound that has a complex number's layout."""
    names = {name.lower(): name for name in dtype.names or ()}
    for parts in _COMPLEX_PARTS:
        if set(names) == set(parts):
            return np.dtype([(names[part], "f4" if dtype[0].char == "f" else "f8") for part in parts])
    return None


class DatasetField(Field):
    can_stream = True

    def __init__(self, name: str, dataset: h5py.Dataset, reversed: bool) -> None:
        self.dataset, self._layout = dataset, _complex_layout(dataset.dtype)
        dtype = np.dtype(f"c{self._layout.itemsize}") if self._layout else dataset.dtype.newbyteorder("=")
        super().__init__(name, dataset.shape, dtype, reversed)

    def read_stored(self, index: Any) -> Array:
        try:
            if self._layout:
                return np.asarray(self.dataset.astype(self._layout)[index]).view(self.dtype)
            return np.asarray(self.dataset[index], self.dtype)
        except (OSError, TypeError, ValueError) as error:
            raise InputError(f"{self.name} cannot be read; the file is damaged or cut short ({error})") from error


class Hdf5Group(Group):
    """`unmarked` says that a column-major program wrote the file and left no sign of it."""

    def __init__(self, reader: Hdf5Reader, group: h5py.Group, name: str, unmarked: bool = False) -> None:
        super().__init__(name)
        self._reader, self._group, self._unmarked = reader, group, unmarked
        self._members: dict[str, Any] = {}

    def names(self) -> list[str]:
        names = dict.fromkeys([*self._group, *self._group.attrs])
        return [name for name in names if isinstance(name, str) and not name.startswith(("#", "MATLAB_", "H5PATH"))]

    @cached_property
    def is_column_major(self) -> bool:
        """Whether MATLAB or Octave wrote this group's members."""
        links = {name: self._group.get(name, getlink=True) for name in list(self._group)[:100]}
        members = [self._group[name] for name, link in links.items() if isinstance(link, h5py.HardLink)]
        return self._unmarked or any({"MATLAB_class", "OCTAVE_NEW_FORMAT"} & set(each.attrs) for each in members)

    def _member(self, name: str) -> Any:
        if name not in self._members:
            self._members[name] = self._load(name, f"{self.name}/{name}")
        return self._members[name]

    def _load(self, name: str, label: str) -> Any:
        if name not in list(self._group):
            value = self._group.attrs[name]
            if isinstance(value, h5py.Empty):
                return None
            value = np.asarray(value)
            if layout := _complex_layout(value.dtype):
                value = value[list(layout.names or ())].astype(layout).view(f"c{layout.itemsize}")
            return ArrayField(label, value, self._unmarked)
        node = self._reader.member(self._group, name, label)
        if "OCTAVE_NEW_FORMAT" in node.attrs and isinstance(node, h5py.Group):
            return self._octave_value(node, label)
        if "MATLAB_class" in node.attrs:
            return self._matlab_value(node, label)
        return self._plain(node, label, self._unmarked)

    def _plain(self, node: Any, label: str, reversed: bool) -> Any:
        if isinstance(node, h5py.Group):
            return Hdf5Group(self._reader, node, label, self._unmarked)
        dataset = self._reader.checked(node, label)
        return None if dataset.shape is None else DatasetField(label, dataset, reversed)

    def _matlab_value(self, node: Any, label: str) -> Any:
        kind = ArrayField(label, node.attrs["MATLAB_class"]).text()
        if "MATLAB_empty" in node.attrs:
            return None
        if "MATLAB_object_decode" in node.attrs:
            mend = "write text in single quotes" if kind == "string" else "save a plain array"
            raise InputError(f"{label} is a MATLAB {kind} object, which only MATLAB can read; {mend}")
        value = self._plain(node, label, reversed=True)
        if "MATLAB_sparse" in node.attrs:
            return _sparse(value, "ir", "jc", int(node.attrs["MATLAB_sparse"]))
        return _as_text(value) if kind == "char" else value

    def _octave_value(self, node: h5py.Group, label: str) -> Any:
        kind = Hdf5Group(self._reader, node, label).field("type").text()
        if "OCTAVE_EMPTY_MATRIX" in node.attrs:
            return None
        stored = self._reader.member(node, "value", label)
        if kind.endswith("range"):
            base, limit, increment = map(float, self._reader.checked(stored, label)[()].item())
            count = int(stored.attrs.get("OCTAVE_RANGE_NELEM", (limit - base) / (increment or 1) + 1 + 1e-9))
            memory.require(label, 8 * count)
            return ArrayField(label, base + increment * np.arange(count))
        if "diagonal" in kind or "permutation" in kind:
            raise InputError(f"{label} is an Octave {kind}; save full({label.rpartition('/')[2]}) in its place")
        value = self._plain(stored, label, reversed=True)
        if kind.startswith("sparse"):
            return _sparse(value, "ridx", "cidx", int(value.field("nr").scalar()))
        return _as_text(value) if kind.endswith("string") else value


def _as_text(codes: Field) -> Field:
    """Rows of character codes, as one string a row."""
    rows = np.atleast_2d(codes.read())
    if rows.dtype.itemsize == 1:
        return ArrayField(codes.name, [row.tobytes() for row in rows])
    return ArrayField(codes.name, [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in rows])


def _sparse(parts: Group, rows_name: str, starts_name: str, height: int) -> Any:
    """Both programs store compressed columns, and do not transpose them."""
    starts, rows, data = parts.field(starts_name).integers(), parts.optional(rows_name), parts.optional("data")
    values, indices = (data.numbers().ravel(), rows.integers()) if data and rows else (np.zeros(0), np.zeros(0, int))
    return compressed_matrix(parts.name, "csc", values, indices, starts, (height, starts.size - 1))
