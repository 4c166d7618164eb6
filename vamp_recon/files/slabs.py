"""Cut a volume into slabs, each of which is solved with a margin of its neighbours' planes."""

from itertools import pairwise

import numpy as np

from vamp_recon.arrays import Array, Shape
from vamp_recon.containers.fields import Field

MARGIN = 6  # planes on either side: about as far as a prior reaches
_MOST_WHOLE = 2**24  # voxels; a volume up to this is one piece
_LEAST_PLANES = 16
_SAMPLED_VALUES, _SAMPLED_RUN = 2**22, 5  # to calibrate a camera on; and the planes in a row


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


def typical_planes(contents: Array, count: int) -> range:
    """So many planes in a row whose power is the median for the signal: half of it lies in stronger such runs.

    Air counts for nothing there, however much of the volume it fills.
    """
    means = np.convolve(contents - contents.min(), np.ones(count) / count, "valid")
    order = np.argsort(means, kind="stable")
    shares = np.cumsum(means[order])
    first = int(order[np.searchsorted(shares, shares[-1] / 2)]) if shares[-1] > 0 else len(means) // 2
    return range(first, first + count)


def sample_of(y: Field, items: Array | None) -> list[Array]:
    """A few planes at a time, from all over a volume or over these items of a batch."""
    shape = y.shape[items is not None :]
    starts = range(0, max(shape[0] - _SAMPLED_RUN, 0) + 1, _SAMPLED_RUN) if len(shape) == 3 else range(1)
    places = [(item, start) for item in ([None] if items is None else items.tolist()) for start in starts]
    count = max(
        _SAMPLED_VALUES // (min(shape[0], _SAMPLED_RUN) if len(shape) == 3 else 1) // int(np.prod(shape[-2:])), 5
    )
    parts = []
    for at in np.unique(((np.arange(count) + 0.5) * len(places) / count).astype(int)):
        item, start = places[at]
        planes = (slice(start, start + _SAMPLED_RUN),) * (len(shape) == 3)
        parts.append(np.nan_to_num(y.part((*[item] * (item is not None), *planes, slice(None), slice(None))) * 1.0))
    return parts
