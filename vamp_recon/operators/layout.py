"""Where an operator's measurements lie in the array that users hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape


@dataclass(frozen=True)
class Layout:
    """Measurements of shape `packed` fill an array of `shape`, in this `order`; with a `mask`, only where it is set.

    The mask covers the array's last axes, and the last of `packed` runs over the places that it marks.
    With `swapped`, all that is said of the array with its first two axes exchanged.
    """

    packed: Shape
    shape: Shape
    mask: Array | None = None
    order: Any = "C"
    swapped: bool = False

    def pack(self, data: Array) -> Array:
        data = data.swapaxes(0, 1) if self.swapped else data
        if self.mask is None:
            return data.reshape(self.packed, order=self.order)
        return np.ascontiguousarray(data.reshape(*self.packed[:-1], *self.mask.shape)[..., self.mask])

    def unpack(self, y: Array) -> Array:
        shape = (self.shape[1], self.shape[0], *self.shape[2:]) if self.swapped else self.shape
        data = y
        if self.mask is not None:
            data = np.zeros((*self.packed[:-1], *self.mask.shape), y.dtype)
            data[..., self.mask] = y
        data = data.reshape(shape, order=self.order)
        return data.swapaxes(0, 1) if self.swapped else data
