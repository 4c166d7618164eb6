"""What Cartesian and non-Cartesian MRI share: a sum over coils."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.operators.base import Operator


class CoilOperator(Operator):
    """Measurements are (coils, samples); without maps there is one coil, whose map is 1."""

    is_complex = True
    maps: Array | None
    frequency: Array  # each sample's distance from the centre of k-space, in cycles a pixel

    @abstractmethod
    def _sample(self, image: Array) -> Array: ...

    @abstractmethod
    def _spread(self, samples: Array) -> Array: ...

    @abstractmethod
    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        """image ↦ _spread(squares * _sample(image)), by a quicker way, on any thread. It may overwrite the image."""

    def _coil_image(self, coil: int, x: Array) -> Array:
        return x.copy() if self.maps is None else np.multiply(self.maps[coil], x, dtype=x.dtype)

    def _weigh(self, coil: int, image: Array) -> Array:
        if self.maps is not None:
            image *= self.maps[coil].conj()
        return image

    def forward(self, x: Array) -> Array:
        return np.stack([self._sample(self._coil_image(coil, x)) for coil in range(self.measurement_shape[0])])

    def adjoint(self, y: Array) -> Array:
        x = np.zeros(self.signal_shape, y.dtype)
        for coil, samples in enumerate(y):
            x += self._weigh(coil, self._spread(samples))
        return x

    def normal(self, x: Array) -> Array:
        return self._summed(self._blur, x)

    def weighted_normal(self, squares: Array) -> Callable[[Array], Array] | None:
        squares = np.broadcast_to(squares, self.measurement_shape)
        return partial(self._summed, self._blur_for(squares[0])) if (squares == squares[0]).all() else None

    @cached_property
    def _blur(self) -> Callable[[Array], Array]:
        return self._blur_for(np.ones(self.measurement_shape[1]))

    def _summed(self, blur: Callable[[Array], Array], x: Array) -> Array:
        total, coils = np.zeros_like(x), range(self.measurement_shape[0])
        for image in threads.in_order(lambda coil: self._weigh(coil, blur(self._coil_image(coil, x))), coils):
            total += image
        return total
