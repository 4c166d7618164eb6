"""Cut a volume into slabs, each of which is solved with a margin of its neighbours' planes."""

from itertools import pairwise

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field

MARGIN = 6  # planes on either side: about as far as a prior reaches
_MOST_WHOLE = 2**24  # voxels; a volume up to this is one piece
_LEAST_PLANES = 16


def cuts(shape: Shape, axis: int, planes: int | None) -> list[tuple[int, int]]:
    """The planes that each slab keeps. They follow from the problem alone, so the bits are the same anywhere."""
    length, size = shape[axis], int(np.prod(shape, dtype=float))
    if planes is None:
        planes = length if size <= _MOST_WHOLE else max(_MOST_WHOLE * length // size - 2 * MARGIN, _LEAST_PLANES)
    return list(pairwise([*range(0, length, planes), length])) if planes < length else []


def part_of(field: Field, index: tuple[slice | Array, ...]) -> Array:
    """Of a field that broadcasts to y, with y indexed so. An index may be a list that wraps round."""
    index = tuple(
        slice(None) if length == 1 else each
        for each, length in zip(index[len(index) - field.ndim :], field.shape, strict=True)
    )
    rising = tuple(each if isinstance(each, slice) else np.unique(each).tolist() for each in index)
    values = field.part(rising)
    for axis, each in enumerate(index):
        if not isinstance(each, slice):
            values = values.take(np.unique(each, return_inverse=True)[1], axis)
    return values if values.dtype.char in "fdFD" else values.astype(float)
