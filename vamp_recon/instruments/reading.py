"""What every kind uses to read its `/operator` fields."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon import memory
from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field, Group
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.space import Space

MOST_UNKNOWNS, MOST_VOXELS = 2**28, 2**37
_SAMPLED_PLANES, _SAMPLED_LINES = 256, 32
WORKING_BYTES = 100  # an unknown: the least that any run needs


@dataclass(frozen=True)
class Context:
    """What a kind's builder reads from."""

    fields: Group
    y: Field
    column_major: bool
    max_memory: int
    factory: str | None = None  # of --operator

    def shape(self, required: bool = False) -> Shape | None:
        field = self.fields.field("shape") if required else self.fields.optional("shape")
        if field is None:
            return None
        shape = tuple(field.integers().tolist())
        if self.column_major and len(shape) == 2 and 1 in shape:  # MATLAB's size() of a vector
            shape = (shape[0] * shape[1],)
        return within_limits(Space.of(shape).shape)

    @property
    def axes(self) -> tuple[str, ...] | None:
        field = self.fields.optional("axes")
        return tuple(re.findall(r"[^\s,;]", field.word())) if field else None

    def number(self, name: str) -> float | None:
        return field.scalar() if (field := self.fields.optional(name)) else None

    def space(self, shape: Shape, usual: Space | None = None) -> Space:
        """A signal of this shape, with the axes and spacing that the file declares, or else the `usual` ones."""
        usual = usual or Space.of(shape)
        spacing = self.fields.optional("spacing")
        steps = tuple(spacing.vector(real=True).tolist()) if spacing else usual.spacing
        return Space(within_limits(shape), self.axes or usual.axes, steps)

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
class Slab:
    """Part of a volume, as a problem of its own."""

    operator: Operator
    planes: range  # of the volume, that its signal holds; they may reach beyond it
    index: tuple[slice | Array, ...]  # of its measurements, in y and in what broadcasts to y
    y: Array | None = None  # if it is not just those


@dataclass(frozen=True)
class Reading:
    """The operator of each item, which `operator_for` gives from the item's index and its y."""

    space: Space
    data_shape: Shape
    is_batch: bool
    is_complex: bool
    operator_for: Callable[[int, Array], Operator]
    items_share_noise: bool = False  # one operator serves every item, and corrects for the noise's correlation
    slab: Callable[[range], Slab] | None = None  # cuts out at least these planes, if the signal can be cut
    slab_axis: int = 0
    contents: Callable[[], Array] | None = None  # roughly, the power in each of the signal's planes along that axis
    can_cut: Callable[[], bool] = lambda: True  # it may have to read all of y to tell
    kept: tuple[slice, ...] = ()  # of the operator's signal, if that has margins which are only there to be solved for


def within_limits(shape: Shape) -> Shape:
    unknowns = float(np.prod(shape, dtype=float))
    if unknowns > (most := MOST_VOXELS if len(shape) == 3 else MOST_UNKNOWNS):
        raise InputError(f"/operator/shape {shape} has {unknowns:.3g} unknowns; the limit is {most:,}")
    if len(shape) < 3:  # a volume may yet be cut into slabs
        require_room(shape)
    return shape


def require_room(shape: Shape, what: str = "a signal of /operator/shape") -> None:
    memory.require(f"{what} {shape}", WORKING_BYTES * float(np.prod(shape, dtype=float)))


def shared(context: Context, operator: Operator) -> Reading:
    """For a kind whose items all have this operator."""
    shape, space = operator.layout.shape, context.space(operator.signal_shape, operator.space)
    return Reading(
        space,
        shape,
        context.has_batch(shape),
        operator.is_complex and not operator.takes_real_signals,
        lambda *_: operator,
    )


def variances_along(y: Field, axis: int) -> Array:
    """Of a sample of the values at each index of the first or the second axis, of three."""
    step, other = (
        max(y.shape[axis] // _SAMPLED_PLANES, 1),
        slice(None, None, max(y.shape[1 - axis] // _SAMPLED_LINES, 1)),
    )
    planes = (
        y.part((other, at, slice(None)) if axis else (at, other, slice(None))) for at in range(0, y.shape[axis], step)
    )
    return np.repeat(
        [np.var(np.nan_to_num(each) * 1.0, dtype=np.result_type(each, float)).real for each in planes], step
    )[: y.shape[axis]]
