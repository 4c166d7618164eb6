"""An array that is written a piece at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from vamp_recon.arrays import Array, Shape


@dataclass(frozen=True)
class Stack:
    """An array that is written an index of its leading axis at a time, so that it need not fit in memory."""

    length: int
    parts: Iterable[Array]


def one_or_stack(length: int, parts: Iterable[Array]) -> Array | Stack:
    """The only part, or a batch of them."""
    return next(iter(parts)) if length == 1 else Stack(length, parts)


@dataclass(frozen=True)
class Later:
    """A value that is worked out when its turn comes to be written."""

    value: Callable[[], Any]


@dataclass(frozen=True)
class Blocks:
    """An array of this shape in single precision, that is written as each index and its values come."""

    shape: Shape
    parts: Iterable[tuple[tuple[Any, ...], Array]]
