"""A file's contents as named fields, whatever wrote them: arrays with the axes that their author saw."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape, require_finite
from vamp_recon.errors import InputError


class Field(ABC):
    """A value that is read only when asked for. `reversed` says that it is stored with its axes reversed."""

    can_stream = False

    def __init__(self, name: str, stored_shape: Shape, dtype: np.dtype[Any], reversed: bool = False) -> None:
        self.name, self.stored_shape, self.dtype, self.reversed = name, stored_shape, dtype, reversed
        self.shape = stored_shape[::-1] if reversed else stored_shape
        self.size, self.ndim = prod(stored_shape), len(stored_shape)

    @abstractmethod
    def read_stored(self, index: Any) -> Array:
        """Part of the value, indexed along the stored axes."""

    def part(self, index: tuple[Any, ...]) -> Array:
        """Part of the value, with an index for each of its axes."""
        return self.read_stored(index[::-1]).T if self.reversed else self.read_stored(index)

    def read(self, item: int | None = None) -> Array:
        """All of the value, or one index of its leading axis."""
        count = self.size if item is None else self.size // self.shape[0]
        memory.require(f"{self.name}, of shape {self.shape},", 2 * count * max(self.dtype.itemsize, 8))
        values = self.read_stored(() if item is None else (..., item) if self.reversed else item)
        return np.asarray(values.T if self.reversed else values, order="C")

    def numbers(self, item: int | None = None) -> Array:
        """Floating-point values, real or complex, which may include NaN."""
        if self.dtype.kind not in "biufc":
            raise InputError(f"{self.name} must hold numbers, but holds {'text' if self.is_text else self.dtype}")
        values = self.read(item)
        return values if values.dtype.char in "fdFD" else values.astype(complex if values.dtype.kind == "c" else float)

    def finite(self, item: int | None = None) -> Array:
        values = self.numbers(item)
        require_finite(self.name, values)
        return values

    def reals(self, item: int | None = None) -> Array:
        values = self.finite(item)
        if np.iscomplexobj(values) and values.imag.any():
            raise InputError(f"{self.name} holds complex values, but must be real")
        return values.real

    @property
    def is_vector(self) -> bool:
        return self.size == max(self.shape, default=1)

    def _flattened(self, values: Callable[[], Array]) -> Array:
        if not self.is_vector:
            raise InputError(f"{self.name} has shape {self.shape}, but must be a vector")
        return values().ravel()

    def vector(self, real: bool = False) -> Array:
        return self._flattened(self.reals if real else self.finite)

    def integers(self) -> Array:
        values = self._flattened(self.read if self.dtype.kind in "iu" else self.reals)
        if values.dtype.kind == "f" and (values != np.round(values)).any():
            raise InputError(f"{self.name} must hold whole numbers, but holds {values[values != np.round(values)][0]}")
        if values.size and max(-float(values.min()), float(values.max())) > 2**53:
            raise InputError(f"{self.name} holds a number that is far too large")
        return values if values.dtype == np.int32 else values.astype(np.int64, copy=False)

    def scalar(self) -> float:
        if self.size != 1:
            raise InputError(f"{self.name} has shape {self.shape}, but must be one number")
        return float(self.reals().item())

    def mask(self, item: int | None = None) -> Array:
        values = self.reals(item)
        if ((values != 0) & (values != 1)).any():
            raise InputError(f"{self.name} must hold only 0 and 1, but runs from {values.min():g} to {values.max():g}")
        return values != 0

    def flag(self) -> bool:
        if self.is_text and (word := self.word()) in ("true", "false"):
            return word == "true"
        if self.size != 1:
            raise InputError(f"{self.name} has shape {self.shape}, but must be true or false")
        return bool(self.mask().item())

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "SUO"

    def text(self) -> str:
        """A string of any HDF5 kind, or a vector of characters or of their codes."""
        if self.is_vector and self.size < 2**20:
            parts = self.read().ravel().tolist()
            if all(isinstance(part, int) and 0 <= part < 2**16 for part in parts):
                parts = list(map(chr, parts)) if len(parts) > 1 else [None]
            parts = [part.decode(errors="replace") if isinstance(part, bytes) else part for part in parts]
            if all(isinstance(part, str) for part in parts):
                return "".join(parts).strip("\0\ufeff \t\r\n")
        raise InputError(f"{self.name} must be text, but holds {self.dtype} of shape {self.shape}")

    def word(self) -> str:
        return self.text().lower()


class ArrayField(Field):
    """A value that is already in memory, or mapped into it."""

    def __init__(self, name: str, value: Any, reversed: bool = False) -> None:
        self._value = np.asanyarray(value)
        super().__init__(name, self._value.shape, self._value.dtype.newbyteorder("="), reversed)

    def read_stored(self, index: Any) -> Array:
        return np.asarray(self._value[index], self.dtype)


class Group(ABC):
    """Named fields, groups and SciPy sparse matrices. Names match in any letter case."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def _member(self, name: str) -> Any:
        """None stands for MATLAB's [], which is taken as absent."""

    def get(self, name: str) -> Any:
        names = self.names()
        matches = [name] if name in names else [each for each in names if each.strip().lower() == name.lower()]
        if len(matches) > 1:
            raise InputError(f"{self.name}/{name} is there more than once, as {' and '.join(matches)}; keep one")
        return self._member(matches[0]) if matches else None

    def optional(self, name: str) -> Field | None:
        member = self.get(name)
        if hasattr(member, "toarray"):
            memory.require(f"{self.name}/{name}", 8 * prod(member.shape))
            return ArrayField(f"{self.name}/{name}", member.toarray())
        if isinstance(member, Group):
            raise InputError(f"{member.name} is a group, but must be a value")
        return member if member is not None and member.size else None

    def field(self, name: str, mend: str = "") -> Field:
        if (field := self.optional(name)) is None:
            there = ", ".join(self.names()[:20]) or "nothing"
            raise InputError(f"{self.name}/{name} is missing or empty ({self.name or '/'} holds {there}){mend}")
        return field

    def group(self, *path: str) -> "Group | None":
        member = self.get(path[0])
        if not isinstance(member, Group):
            return None
        return member.group(*path[1:]) if path[1:] else member


class DictGroup(Group):
    """Members are made by calling the dict's values."""

    def __init__(self, name: str, members: dict[str, Callable[[], Any]]) -> None:
        super().__init__(name)
        self._members = members

    def names(self) -> list[str]:
        return list(self._members)

    def _member(self, name: str) -> Any:
        return self._members[name]()


def compressed_matrix(name: str, layout: str, data: Array, indices: Array, starts: Array, shape: Shape) -> Any:
    """A SciPy matrix in `csr` or `csc` layout, checked first, since SciPy trusts its indices."""
    import scipy.sparse

    if len(shape) != 2 or min(shape) < 1:
        raise InputError(f"{name}/shape is {shape}, but must be the matrix's (rows, columns)")
    runs, length = shape if layout == "csr" else shape[::-1]
    if starts.size != runs + 1:
        mend = "; it looks like CSC, so convert it to CSR" if starts.size == length + 1 else ""
        raise InputError(f"{name}/indptr has {starts.size} values, but shape {shape} needs {runs + 1}{mend}")
    if starts[0] != 0 or (np.diff(starts) < 0).any() or starts[-1] > min(data.size, indices.size):
        mend = "; it looks 1-based, so subtract 1 from it and from indices" if starts[0] == 1 else ""
        raise InputError(f"{name}/indptr must rise from 0 to the number of values, {data.size}{mend}")
    data, indices = data[: starts[-1]], indices[: starts[-1]]
    if indices.size and (indices.min() < 0 or indices.max() >= length):
        mend = "; they look 1-based, so subtract 1" if indices.min() >= 1 and indices.max() == length else ""
        raise InputError(f"{name}/indices run from {indices.min()} to {indices.max()}, outside 0 to {length - 1}{mend}")
    require_finite(f"{name}/data", data)
    make = scipy.sparse.csr_array if layout == "csr" else scipy.sparse.csc_array
    return make((data, indices, starts), shape=shape)


def sparse_matrix(member: Any) -> Any:
    """A SciPy matrix, from one, or from a group of `data`, `indices`, `indptr` and `shape`."""
    if not isinstance(member, Group):
        return member
    layout = field.word() if (field := member.optional("format")) else "csr"
    if layout not in ("csr", "csc"):
        raise InputError(f"{member.name}/format is {layout!r}; save the matrix as CSR")
    indices, starts, shape = (member.field(name).integers() for name in ("indices", "indptr", "shape"))
    return compressed_matrix(member.name, layout, member.field("data").vector(), indices, starts, tuple(shape.tolist()))
