"""Build the operator of a problem file from its `/operator` fields and the shape of y."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.errors import InputError
from vamp_recon.files.fields import Field, Group
from vamp_recon.files.stored_matrix import matrix_operator, sparse_matrix
from vamp_recon.operators.base import Operator, check_signal_shape
from vamp_recon.user_code import call_user_code, load_function

MOST_UNKNOWNS = 2**28
WORKING_BYTES = 100  # an unknown: the least that any run needs
_GOLDEN_STEPS = np.pi * np.array([0.6180340, 0.3819660, 0.7639320])


@dataclass(frozen=True)
class Context:
    """What a kind's builder reads from."""

    fields: Group
    y: Field
    column_major: bool
    max_memory: int

    def shape(self, required: bool = False) -> Shape | None:
        field = self.fields.field("shape") if required else self.fields.optional("shape")
        if field is None:
            return None
        shape = tuple(field.integers().tolist())
        if self.column_major and len(shape) == 2 and 1 in shape:  # MATLAB's size() of a vector
            shape = (shape[0] * shape[1],)
        return within_limits(check_signal_shape(shape))

    def has_batch(self, item_shape: Shape) -> bool:
        """Whether y has one more leading axis than this. A vector may be a row or a column."""
        shape = self.y.shape
        if shape == item_shape or (len(item_shape) == 1 and self.y.is_vector and self.y.size == item_shape[0]):
            return False
        if shape[1:] == item_shape:
            return True
        mend = ""
        if shape[:-1] == item_shape:
            mend = "; the items of a batch go along the first axis"
        if len(shape) > 1 and item_shape in (shape[::-1], shape[::-1][1:]):
            mend += "; if a column-major program such as Julia wrote the file, pass --column-major"
        raise InputError(f"/y has shape {shape}, but the operator yields {item_shape}{mend}")


@dataclass(frozen=True)
class Instrument:
    """The operator of each item, which `operator_for` gives from the item's index and its y."""

    signal_shape: Shape
    data_shape: Shape
    is_batch: bool
    is_complex: bool
    operator_for: Callable[[int, Array], Operator]


def within_limits(shape: Shape) -> Shape:
    unknowns = float(np.prod(shape, dtype=float))
    if unknowns > MOST_UNKNOWNS:
        raise InputError(f"/operator/shape {shape} has {unknowns:.3g} unknowns; the limit is {MOST_UNKNOWNS:,}")
    memory.require(f"a signal of /operator/shape {shape}", WORKING_BYTES * unknowns)
    return shape


def shared(context: Context, operator: Operator) -> Instrument:
    shape, is_batch = within_limits(operator.signal_shape), context.has_batch(operator.data_shape)
    return Instrument(shape, operator.data_shape, is_batch, operator.is_complex, lambda *_: operator)


def matrix(context: Context) -> Instrument:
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


def transform(context: Context) -> Instrument:
    from vamp_recon.operators.transform import Transform

    fields, shape = context.fields, context.shape(required=True)
    assert shape is not None
    permutation, signs, gains = map(fields.optional, ("permutation", "signs", "gains"))
    codes = None
    if signs is not None:
        codes = signs.finite().ravel("F" if context.column_major else "C") if signs.shape == shape else signs.vector()
    rows = fields.field("rows")
    if rows.dtype.kind == "b":
        raise InputError("/operator/rows holds true and false, but must list the indices of the rows that are kept")
    operator = Transform(
        fields.field("transform").word(),
        shape,
        rows.integers(),
        permutation.integers() if permutation else None,
        codes,
        gains.vector() if gains else None,
        context.column_major,
    )
    return shared(context, operator)


def radians(angles: Array, unit: str, name: str = "/operator/angle_unit") -> Array:
    """The angles in radians, unless they are plainly in the other unit than `unit` says."""
    reach, angles = float(abs(angles).max()), angles.astype(float)
    if unit in ("degrees", "degree", "deg"):
        if len(angles) > 7 and np.ptp(angles) > 1.5 and reach < 2.01 * np.pi:
            raise InputError(f"{name} says degrees, but the angles only reach {reach:.4g}; they look like radians")
        return np.deg2rad(angles)
    if unit not in ("radians", "radian", "rad"):
        raise InputError(f"{name} is {unit!r}; use degrees or radians")
    golden = len(angles) > 1 and np.isclose(np.median(abs(np.diff(angles))), _GOLDEN_STEPS, atol=1e-3).any()
    if 4.01 * np.pi < reach <= 720 and not golden:
        raise InputError(
            f"{name} says radians, but the angles reach {reach:.4g}; they look like degrees. "
            "If they really are radians, reduce them modulo 2π"
        )
    return angles


def radon(context: Context) -> Instrument:
    from vamp_recon.operators.radon import Radon

    fields, y = context.fields, context.y
    unit = fields.field("angle_unit", "; set it to degrees or radians").word()
    angles, centre = (
        radians(fields.field("angles").vector(real=True), unit),
        fields.optional("centre") or fields.optional("center"),
    )
    if y.ndim < 2 or y.shape[-2] != len(angles):
        mend = "; swap its axes, or pass --column-major" if y.shape[-1:] == (len(angles),) else ""
        raise InputError(
            f"/y has shape {y.shape}, but needs ({len(angles)}, detectors) to match /operator/angles{mend}"
        )
    return shared(context, Radon(angles, y.shape[-1], centre.scalar() if centre else None, context.shape()))


def convolution(context: Context) -> Instrument:
    from vamp_recon.operators.convolution import Convolution

    y, kernel, shape = context.y, context.fields.field("kernel").finite(), context.shape()
    boundary = context.fields.field("boundary", "; set it to periodic or valid").word()
    if kernel.size == max(kernel.shape, default=1) and (len(shape) == 1 if shape else y.is_vector):
        kernel = kernel.ravel()
    if shape is None:
        measured = (y.size,) if kernel.ndim == 1 and y.is_vector else y.shape[-kernel.ndim :]
        if not 0 < kernel.ndim == len(measured):
            raise InputError(f"/operator/kernel has shape {kernel.shape}, which does not suit /y's {y.shape}")
        if kernel.ndim == 2 and y.ndim == 3 and y.shape[-1] <= 4:
            raise InputError(f"/y has shape {y.shape}; for a colour image, give /operator/shape as well")
        shape = tuple(n + (k - 1) * (boundary == "valid") for n, k in zip(measured, kernel.shape, strict=True))
    return shared(context, Convolution(kernel, within_limits(shape), boundary))


def mask(context: Context) -> Instrument:
    from vamp_recon.operators.mask import Mask

    field = context.fields.field("mask")
    if field.ndim == 2 and context.y.shape[:-1] == field.shape and context.y.shape[1:] != field.shape:
        raise InputError(f"/operator/mask has shape {field.shape}, but needs the signal's, {context.y.shape}")
    return shared(context, Mask(field.mask().ravel() if field.is_vector else field.mask()))


def _plain_values(group: Group, column_major: bool) -> dict[str, Any]:
    def plain(member: Any) -> Any:
        if isinstance(member, Group):
            return _plain_values(member, column_major)
        if not isinstance(member, Field):
            return member
        if member.is_text and member.size == 1:
            return member.text()
        values = member.read()
        if column_major and member.ndim == 2 and member.is_vector:  # MATLAB has no scalars or plain vectors
            values = values.squeeze()
        return values if values.ndim else values.item()

    return {name: plain(group.get(name)) for name in group.names()}


def user_operator(context: Context, factory: str) -> Instrument:
    from vamp_recon.operators.user import UserOperator

    fields = _plain_values(context.fields, context.column_major)
    linear = call_user_code(f"--operator {factory}", load_function(factory), fields)
    operator = UserOperator(linear, context.shape(), context.column_major)
    size, y = operator.measurement_shape[0], context.y
    # Its measurements may keep the shape that they have in the file, such as views by detectors.
    if y.ndim > 1 and not y.is_vector and size in (y.size, y.size // y.shape[0]):
        operator.layout = y.shape if y.size == size else y.shape[1:]
    return shared(context, operator)
