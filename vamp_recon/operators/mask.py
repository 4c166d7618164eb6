"""A signal with holes."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.layout import Layout
from vamp_recon.space import Space


class Mask(Operator):
    """y = x where the mask is set."""

    kind = "mask"

    def __init__(self, mask: Array, space: Space | None = None) -> None:
        if not mask.any():
            raise InputError("/operator/mask is empty: no value is marked as measured")
        self._act_on(Space.of(space or mask.shape).holding(mask.size))
        self.mask, self.measurement_shape = mask.reshape(self.signal_shape), (int(mask.sum()),)
        self.layout = Layout(self.measurement_shape, self.signal_shape, self.mask)

    def forward(self, x: Array) -> Array:
        return x[self.mask]

    def adjoint(self, y: Array) -> Array:
        return self.layout.unpack(y)

    def gram_diagonal(self) -> Array | None:
        return np.ones(self.measurement_shape)
