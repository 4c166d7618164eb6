"""The `matrix` field: read once and never copied, or streamed from the file if it is too large."""

import threading
from typing import Any

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field, sparse_matrix
from vamp_recon.containers.hdf5_fields import DatasetField
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.matrix import DenseMatrix, Rows, SparseMatrix

_SLAB_BYTES = 2**24


def _chunk_height(field: Field) -> int:
    return field.dataset.chunks[0] if isinstance(field, DatasetField) and field.dataset.chunks else 1


def slabs(field: Field) -> list[slice]:
    """Runs of stored rows, each a whole number of chunks tall, so that no chunk is unpacked twice."""
    height, width = field.stored_shape
    rows = max(1, _SLAB_BYTES // (width * field.dtype.itemsize * _chunk_height(field))) * _chunk_height(field)
    return [slice(start, min(start + rows, height)) for start in range(0, height, rows)]


class StreamedRows:
    """Rows read from the file on demand. For a chunked dataset each thread keeps the chunks that it last read."""

    def __init__(self, field: Field) -> None:
        self._field, self._held = field, threading.local()
        self.shape, self.dtype = field.stored_shape, field.dtype

    def __getitem__(self, rows: slice) -> Array:
        start, slab = getattr(self._held, "slab", (0, np.zeros(0)))
        if not start <= rows.start or rows.stop > start + len(slab):
            height = _chunk_height(self._field)
            start = rows.start - rows.start % height
            slab = self._field.read_stored(slice(start, rows.stop + -rows.stop % height))
            self._held.slab = start, slab
        return slab[rows.start - start : rows.stop - start]


def _dense_rows(field: Field, max_memory: int) -> Rows:
    if field.ndim != 2 or field.dtype.kind not in "biufc":
        raise InputError(f"{field.name} must be a 2-D array of numbers, but holds {field.dtype} of shape {field.shape}")
    streamed = field.can_stream and field.size * field.dtype.itemsize > max_memory
    rows_at_once = _chunk_height(field) if streamed else field.stored_shape[0]
    memory.require(
        f"{field.name}, of shape {field.shape},", rows_at_once * field.stored_shape[1] * field.dtype.itemsize
    )
    held = (
        None if streamed else np.empty(field.stored_shape, field.dtype) if field.can_stream else field.read_stored(())
    )
    count, first = 0, None
    for rows in slabs(field):
        slab = field.read_stored(rows)
        if held is not None and field.can_stream:
            held[rows] = slab
        if not (finite := np.isfinite(slab)).all():
            row, column = np.unravel_index(finite.argmin(), finite.shape)
            count, first = count + finite.size - finite.sum(), first or (rows.start + row, column)
    if first:
        where = ", ".join(map(str, first[::-1] if field.reversed else first))
        raise InputError(f"{field.name} holds {count} NaN or infinite value(s), the first at [{where}]")
    return StreamedRows(field) if held is None else held


def matrix_operator(member: Any, shape: Shape | None, column_major: bool, max_memory: int) -> Operator:
    if not isinstance(member, Field):
        return SparseMatrix(sparse_matrix(member), shape, column_major)
    rows, transposed = _dense_rows(member, max_memory), member.reversed
    if isinstance(rows, np.ndarray) and not rows.flags.c_contiguous:
        rows, transposed = rows.T, not transposed
    return DenseMatrix(rows, shape, column_major, transposed)
