"""Where an operator's measurements lie in the array that users hold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from vamp_recon.arrays import Array, Shape


@dataclass(frozen=True)
class Layout:
    """Measurements of shape `packed` fill an array of `shape`, in this `order`; with a `mask`, only where it is set.

    The mask covers the array's last axes, and the last of `packed` runs over the places that it marks.
    """

    packed: Shape
    shape: Shape
    mask: Array | None = None
    order: Any = "C"

    def pack(self, data: Array) -> Array:
        if self.mask is None:
            return data.reshape(self.packed, order=self.order)
        return np.ascontiguousarray(data.reshape(*self.packed[:-1], *self.mask.shape)[..., self.mask])

    def unpack(self, y: Array) -> Array:
        if self.mask is None:
            return y.reshape(self.shape, order=self.order)
        data = np.zeros((*self.packed[:-1], *self.mask.shape), y.dtype)
        data[..., self.mask] = y
        return data.reshape(self.shape)
