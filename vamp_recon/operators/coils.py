"""What Cartesian and non-Cartesian MRI share: a sum over coils."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Self

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.operators.base import Operator
from vamp_recon.operators.layout import Layout
from vamp_recon.space import Space


class CoilOperator(Operator):
    """Measurements are (coils, samples); without maps there is one coil, whose map is 1.

    Where the field of view folds over, a pixel has a second set of maps. `unfolded` then acts on two images.
    """

    is_complex = True
    maps: Array | None
    second_maps: Array | None = None
    mask: Array  # of the samples that were measured, as one coil's data is laid out
    frequency: Array  # each sample's distance from the centre of k-space, in cycles a pixel
    is_unfolded = False
    has_estimated_maps = has_own_maps = False  # from y; and from no other item's
    mixing: Array | None = None  # that made these coils of the receiver's

    @abstractmethod
    def _sample(self, image: Array) -> Array: ...

    @abstractmethod
    def _spread(self, samples: Array) -> Array: ...

    @abstractmethod
    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        """image ↦ _spread(squares * _sample(image)), by a quicker way, on any thread. It may overwrite the image."""

    def _set_up(self, space: Space, mask: Array, maps: Array | None, coil_axis: bool | None) -> None:
        """`coil_axis` says whether y has that axis, which one coil need not. In a series it follows the frames."""
        self._act_on(space)
        is_series = space.axes[0] == "t"
        if maps is not None and maps.shape[1:] != space.shape[is_series:]:
            raise InputError(f"/operator/maps has shape {maps.shape}, but needs (coils, *{space.shape[is_series:]})")
        if not mask.any():
            raise InputError("/operator/mask is empty: no sample is marked as measured")
        self.mask, self.image_shape = mask, space.shape
        self.maps = None if maps is None else np.ascontiguousarray(maps)  # a coil at a time is far slower otherwise
        self.measurement_shape = (1 if maps is None else len(maps), int(mask.sum()))
        has_axis = maps is not None if coil_axis is None else coil_axis
        shape = (*mask.shape[:is_series], *self.measurement_shape[:has_axis], *mask.shape[is_series:])
        self.layout = Layout(self.measurement_shape, shape, mask, swapped=is_series and has_axis)

    def combined(self, mixing: Array) -> Self:
        """With new coils that are these sums of the old."""
        assert self.maps is not None
        other = copy(self)
        other.maps, other.measurement_shape = (
            np.tensordot(mixing, self.maps, 1),
            (len(mixing), self.measurement_shape[1]),
        )
        other.mixing = mixing if self.mixing is None else mixing @ self.mixing
        shape = list(self.layout.shape)
        shape[self.layout.swapped] = len(mixing)
        other.layout = replace(self.layout, packed=other.measurement_shape, shape=tuple(shape))
        return other

    def with_maps(self, maps: Array | None) -> Self:
        other = copy(self)
        other.maps = maps
        return other

    def coil_images(self, y: Array) -> Array:
        """Each coil's part of the adjoint, before its map."""
        return np.stack(list(self._by_coils(lambda coil: self._spread(y[coil]))))

    def unfolded(self) -> Self:
        """Its signal is the two sets' images, one above the other, so that any denoiser takes each alone."""
        assert self.maps is not None and self.second_maps is not None
        other = copy(self)
        other.maps, other.second_maps, other.is_unfolded = np.hstack([self.maps, self.second_maps]), None, True
        other._act_on(replace(self.space, shape=other.maps.shape[1:]))
        return other

    def _coil_image(self, coil: int, x: Array) -> Array:
        image = x.copy() if self.maps is None else np.multiply(self.maps[coil], x, dtype=x.dtype)
        return np.add(*np.split(image, 2)) if self.is_unfolded else image

    def _weigh(self, coil: int, image: Array) -> Array:
        image = np.vstack([image, image]) if self.is_unfolded else image
        if self.maps is not None:
            image *= self.maps[coil].conj()
        return image

    def forward(self, x: Array) -> Array:
        return np.stack(list(self._by_coils(lambda coil: self._sample(self._coil_image(coil, x)))))

    def adjoint(self, y: Array) -> Array:
        return reduce(iadd, self._by_coils(lambda coil: self._weigh(coil, self._spread(y[coil]))))

    def normal(self, x: Array) -> Array:
        return self._summed(self._blur, x)

    def weighted_normal(self, squares: Array) -> Callable[[Array], Array] | None:
        squares = np.broadcast_to(squares, self.measurement_shape)
        return partial(self._summed, self._blur_for(squares[0])) if (squares == squares[0]).all() else None

    @cached_property
    def _blur(self) -> Callable[[Array], Array]:
        return self._blur_for(np.ones(self.measurement_shape[1]))

    def _summed(self, blur: Callable[[Array], Array], x: Array) -> Array:
        return reduce(iadd, self._by_coils(lambda coil: self._weigh(coil, blur(self._coil_image(coil, x)))))

    def _by_coils(self, work: Callable[[int], Array]) -> Iterator[Array]:
        return threads.in_order(work, range(self.measurement_shape[0]))
