"""Read a problem file, an item at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from math import prod
from pathlib import Path

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.files import kinds
from vamp_recon.files.fields import DictGroup, Field
from vamp_recon.files.source import blaming, open_source
from vamp_recon.recon.problem import Problem

FORMAT_VERSION = 1
MOST_ITEMS = 10**6
# The module of `files` that holds each kind's builder, imported only when needed.
KINDS = dict.fromkeys(("matrix", "transform", "radon", "convolution", "mask"), "kinds") | dict.fromkeys(
    ("mri", "nufft"), "coil_kinds"
)
_MATRIX_SHARE = 0.7  # of the job's memory, which leaves room for the program and its vectors


@dataclass(frozen=True)
class ReadOptions:
    operator: str | None = None  # module:factory
    column_major: bool = False
    follow_links: bool = False
    max_memory: int | None = None  # a dense matrix of more bytes is streamed


def default_max_memory(processes: int = 1) -> int:
    return int(_MATRIX_SHARE * memory.job_limit() / processes)


class ProblemFile:
    """Opening checks all that the items share. `problem(item)` reads and checks the rest."""

    def __init__(self, path: Path | str, options: ReadOptions | None = None) -> None:
        self.path, options = Path(path), options or ReadOptions()
        with blaming(self.path):
            self.source = open_source(self.path, options.column_major, options.follow_links)
            try:
                self._read(options)
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> "ProblemFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.close()

    def _read(self, options: ReadOptions) -> None:
        root = self.source.root
        if (version := root.optional("format_version")) and version.scalar() > FORMAT_VERSION:
            raise InputError(f"/format_version is {version.scalar():g}, from a later vamp-recon; upgrade to read it")
        self._y = root.field("y", "; for a raw scan, run `vamp-recon import` first")
        if self._y.dtype.kind not in "biufc":
            raise InputError(f"/y must hold numbers, but holds {self._y.dtype}")
        self._instrument = instrument = self._build(options)
        self.signal_shape, self.data_shape = instrument.signal_shape, instrument.data_shape
        self.is_batch, self.items = instrument.is_batch, self._y.shape[0] if instrument.is_batch else 1
        if self.items > MOST_ITEMS:
            raise InputError(f"/y has {self.items:,} items; the limit is {MOST_ITEMS:,}")
        memory.require(f"one item of /y, of shape {self.data_shape},", 50 * prod(self.data_shape))
        self.nonnegative, self.real = (
            bool(field and field.flag()) for field in map(root.optional, ("nonnegative", "real"))
        )
        complex_data = instrument.is_complex or self._y.dtype.kind == "c"
        self.is_complex = complex_data and not (self.real or self.nonnegative)
        self._noise_var, self._truth = root.optional("noise_var"), root.optional("x_true")
        if self._noise_var and self._noise_var.size == 1 and self._noise_var.scalar() < 0:
            raise InputError(f"/noise_var is {self._noise_var.scalar():g}, but a variance cannot be negative")
        self.has_noise_var, self.has_truth = self._noise_var is not None, self._truth is not None
        self._truth_varies = self._truth is not None and self._is_per_item(self._truth, self.signal_shape)

    def _build(self, options: ReadOptions) -> kinds.Instrument:
        root = self.source.root
        # np.savez and MATLAB's save make flat files most easily, so the operator's fields may stand beside y.
        fields = root.group("operator") or (root if root.get("kind") is not None else DictGroup("/operator", {}))
        order = fields.optional("order")
        column_major = order.word() == "f" if order else self.source.column_major
        context = kinds.Context(fields, self._y, column_major, options.max_memory or default_max_memory())
        self._order = "F" if column_major else "C"
        if options.operator is not None:
            self.kind = "user"
            return kinds.user_operator(context, options.operator)
        choices = f"; use one of {', '.join(KINDS)}, or pass --operator"
        self.kind = fields.field("kind", choices).word()
        if self.kind not in KINDS:
            raise InputError(f"/operator/kind is {self.kind!r}{choices}")
        build: Callable[[kinds.Context], kinds.Instrument]
        build = getattr(import_module(f"vamp_recon.files.{KINDS[self.kind]}"), self.kind)
        return build(context)

    def _is_per_item(self, truth: Field, shape: Shape) -> bool:
        if truth.shape == shape or (truth.is_vector and truth.size == prod(shape)):
            return False
        if self.is_batch and truth.shape in ((self.items, *shape), (self.items, prod(shape))):
            return True
        raise InputError(f"/x_true has shape {truth.shape}, but the signal's is {shape}")

    def problem(self, item: int = 0, ignore_y: bool = False) -> Problem:
        with blaming(self.path):
            y = self._y.numbers(item if self.is_batch else None).reshape(self.data_shape)
            y = np.ones_like(y) if ignore_y else y
            return Problem(self._instrument.operator_for(item, y), y, self._noise(item), self.nonnegative, self.real)

    def truth(self, item: int = 0) -> Array | None:
        if self._truth is None:
            return None
        with blaming(self.path):
            values = self._truth.finite(item if self._truth_varies else None)
        return values.reshape(self.signal_shape, order="F" if self._order == "F" else "C")

    def _noise(self, item: int) -> float | Array | None:
        field, shape = self._noise_var, self.data_shape
        if field is None or field.size == 1:
            return None if field is None else field.scalar()
        if field.is_vector and len(shape) == 1 and field.size == shape[0]:
            return field.numbers().ravel()
        if self.is_batch and field.ndim == len(shape) + 1 and field.shape[0] in (1, self.items):
            return field.numbers(min(item, field.shape[0] - 1))
        if self.is_batch and field.is_vector and field.size == self.items != shape[-1]:
            return field.vector()[item : item + 1]
        return np.asarray(field.numbers())
