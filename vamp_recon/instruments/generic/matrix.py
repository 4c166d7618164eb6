"""A stored matrix."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from vamp_recon.arrays import Array, float_type
from vamp_recon.containers.fields import Field, sparse_matrix
from vamp_recon.containers.paths import split_name
from vamp_recon.containers.stack import Stack
from vamp_recon.errors import InputError
from vamp_recon.instruments.base import Fields, Instrument, Simulation
from vamp_recon.instruments.design import Design
from vamp_recon.instruments.generic.stored_matrix import matrix_operator, slabs
from vamp_recon.instruments.reading import Context, Reading, shared, within_limits
from vamp_recon.instruments.request import Request
from vamp_recon.operators.base import Operator
from vamp_recon.operators.matrix import DenseMatrix
from vamp_recon.recon.scan import Traits

_NANOSECONDS_A_BYTE = 0.03


def read(context: Context) -> Reading:
    member = context.fields.get("matrix")
    member = context.fields.field("matrix") if member is None or isinstance(member, Field) else sparse_matrix(member)
    if len(member.shape) == 2:  # before a large matrix is read
        rows, columns = member.shape
        if rows not in context.y.shape and columns in context.y.shape:
            raise InputError(
                f"/y has shape {context.y.shape}, but /operator/matrix {member.shape} has {rows} rows; transpose it, "
                "or if a column-major program such as Julia wrote the file, pass --column-major"
            )
        context.has_batch((rows,))
        within_limits((columns,))
    return shared(context, matrix_operator(member, context.shape(), context.column_major, context.max_memory))


def traits(operator: Operator) -> Traits:
    known = Traits(is_arbitrary=True, may_miss_pixels=True)
    if not isinstance(operator, DenseMatrix):
        return known
    itemsize = float_type(operator.single, operator.is_complex).itemsize
    return replace(known, cost=_NANOSECONDS_A_BYTE * operator.measurement_shape[0] * itemsize)


class _DrawnMatrix(Operator):
    """Its rows are drawn afresh, the same each time, so that it can be applied and written without being held."""

    def __init__(self, design: Design, on_or_off: bool) -> None:
        self._seed, self._on_or_off = design.seed, on_or_off
        self.signal_shape, self.measurement_shape = design.shape, (design.count(design.size),)

    def rows(self) -> Iterator[Array]:
        rng, size, (count,) = np.random.default_rng([self._seed, 1]), self.space.size, self.measurement_shape
        for _ in range(count):
            yield (
                rng.integers(0, 2, size, np.uint8)
                if self._on_or_off
                else rng.standard_normal(size, np.float32) / count**0.5
            )

    def forward(self, x: Array) -> Array:
        return np.array([x.ravel() @ row for row in self.rows()])

    def adjoint(self, y: Array) -> Array:
        return np.reshape(sum(value * row for value, row in zip(y, self.rows(), strict=True)), self.signal_shape)


def simulate(design: Design, _: np.random.Generator, on_or_off: bool = False) -> tuple[Fields, Operator]:
    operator = _DrawnMatrix(design, on_or_off)
    return {"matrix": Stack(operator.measurement_shape[0], operator.rows()), "shape": design.shape}, operator


def _dense(matrix: Field) -> object:
    if matrix.ndim != 2:
        raise InputError(f"--matrix has shape {matrix.shape}, but must be 2-D")
    if matrix.reversed:
        return matrix.read()
    return Stack(matrix.shape[0], (row for rows in slabs(matrix) for row in matrix.read_stored(rows)))


def import_from(request: Request) -> Fields | None:
    """y and a matrix, from plain arrays."""
    root = request.root
    holds_both = root is not None and root.get("A") is not None and (request.variable or root.get("y") is not None)
    if root is None or not ("matrix" in request.arrays or holds_both):
        return None
    request.allow_only("y and a matrix", "matrix", "shape")
    y, _ = request.array(request.source, "y")
    matrix, column_major = request.array(request.arrays.get("matrix", f"{split_name(request.source)[0]}:A"), "A")
    values = y.numbers() if isinstance(y, Field) else y.toarray()
    if values.ndim == 2 and values.shape[0] == matrix.shape[0] != values.shape[1]:
        values = values.T  # Y = A X, with one problem a column
    stored = _dense(matrix) if isinstance(matrix, Field) else matrix
    return {
        "y": values,
        "operator": {
            "kind": "matrix",
            "matrix": stored,
            "shape": request.shape,
            "order": "F" if column_major else None,
        },
    }


INSTRUMENT = Instrument(
    read,
    traits,
    simulations={
        "matrix": Simulation(simulate, sampling=0.2, side=64),
        "single-pixel": Simulation(partial(simulate, on_or_off=True), sampling=0.3, side=64, snr_ignores_mean=True),
    },
    import_from=import_from,
)
