"""Non-Cartesian MRI, through finufft."""

import threading
from collections.abc import Callable
from copy import copy
from math import prod
from typing import Any, Self

import numpy as np
import scipy.fft

from vamp_recon.arrays import Array, Shape, is_single
from vamp_recon.errors import InputError
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.space import Space


class Nufft(CoilOperator):
    """`Mri`'s transform at `coords` (..., 2), which are (ky, kx) in cycles per field of view; and `mask` is set."""

    kind = "nufft"

    def __init__(
        self,
        coords: Array,
        shape: Shape,
        maps: Array | None = None,
        coil_axis: bool | None = None,
        mask: Array | None = None,
    ) -> None:
        if len(shape) != 2 or min(shape) < 2:
            raise InputError(f"/operator/shape is {shape}, but nufft needs (ny, nx)")
        if coords.ndim < 2 or coords.shape[-1] != 2 or coords.size == 0:
            raise InputError(f"/operator/coords has shape {coords.shape}, but its last axis must hold (ky, kx)")
        self._set_up(Space.of(shape), np.ones(coords.shape[:-1], bool) if mask is None else mask, maps, coil_axis)
        points = coords.reshape(-1, 2).astype(float)
        reach = abs(points).max(axis=0)
        if (reach > 0.55 * np.array(shape) + 1).any() or reach.max() <= min(np.pi * 1.01, min(shape) / 8):
            raise InputError(
                f"/operator/coords reach ±({reach[0]:.4g}, {reach[1]:.4g}), but for shape {shape} they should reach "
                f"about ±({shape[0] / 2:g}, {shape[1] / 2:g}); give (ky, kx) in cycles per field of view"
            )
        self._place(coords)

    def at(self, coords: Array) -> Self:
        """With its samples moved."""
        other = copy(self)
        vars(other).pop("_blur", None)
        other._place(coords)
        return other

    def _place(self, coords: Array) -> None:
        self.coords, self._cycles = coords, coords[self.mask].astype(float) / self.image_shape
        self.frequency = np.linalg.norm(self._cycles, axis=1)
        self._plans: dict[tuple[int, np.dtype[Any], str], Any] = {}

    def _execute(self, kind: int, values: Array) -> Array:
        """A type 1 (points to grid) or type 2 (grid to points) transform."""
        if (key := (kind, values.dtype, threading.current_thread().name)) not in self._plans:  # each has its work space
            import finufft

            # finufft refuses an accuracy finer than the rounding of a point's position on the grid.
            accuracy = max(1e-5, 3e-7 * max(self.image_shape)) if is_single(values.dtype) else 1e-7
            sign = 1 if kind == 1 else -1
            # One thread: with more, type 1 adds in an order that varies from run to run.
            plan = finufft.Plan(kind, self.image_shape, eps=accuracy, isign=sign, dtype=values.dtype, nthreads=1)
            plan.setpts(*np.ascontiguousarray(2 * np.pi * self._cycles.T, values.real.dtype))
            self._plans[key] = plan
        return self._plans[key].execute(np.ascontiguousarray(values)) / prod(self.image_shape) ** 0.5

    def _sample(self, image: Array) -> Array:
        return self._execute(2, image)

    def _spread(self, samples: Array) -> Array:
        return self._execute(1, samples)

    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        """AᴴA is a convolution with the samples' point spread function, which a grid of twice the size holds."""
        import finufft

        rows, columns = self.image_shape
        down, across = np.ascontiguousarray(2 * np.pi * self._cycles.T)
        doubled, strengths = (2 * rows, 2 * columns), squares.astype(complex)
        spread = finufft.nufft2d1(down, across, strengths, doubled, eps=1e-8, isign=1, nthreads=1)
        spectrum = scipy.fft.fft2(np.fft.ifftshift(spread)).real / (rows * columns)
        single = spectrum.astype(np.float32)

        def blur(image: Array) -> Array:
            grid = scipy.fft.fft(scipy.fft.fft(image, 2 * rows, axis=0), 2 * columns, overwrite_x=True)
            grid *= single if is_single(grid.dtype) else spectrum
            return scipy.fft.ifft(scipy.fft.ifft(grid, overwrite_x=True)[:, :columns], axis=0, overwrite_x=True)[
                :rows
            ].copy()

        return blur


class NufftSeries(CoilOperator):
    """A time series with one set of maps, and `coords` (frames, ..., 2) for each frame."""

    kind = "nufft"

    def __init__(self, coords: Array, shape: Shape, maps: Array | None, coil_axis: bool | None, mask: Array) -> None:
        self._set_up(Space((len(coords), *shape), ("t", "y", "x")), mask, maps, coil_axis)
        self.coords = coords
        self._frames = [Nufft(points, shape, mask=seen) for points, seen in zip(coords, mask, strict=True)]
        self.frequency = np.concatenate([frame.frequency for frame in self._frames])
        self._ends = np.cumsum([len(frame.frequency) for frame in self._frames])[:-1]

    def at(self, coords: Array) -> Self:
        """With its samples moved."""
        other = copy(self)
        vars(other).pop("_blur", None)
        other.coords, other._frames = coords, [frame.at(each) for frame, each in zip(self._frames, coords, strict=True)]
        return other

    def _sample(self, image: Array) -> Array:
        return np.concatenate([frame._sample(plane) for frame, plane in zip(self._frames, image, strict=True)])

    def _spread(self, samples: Array) -> Array:
        return np.stack(
            [frame._spread(part) for frame, part in zip(self._frames, np.split(samples, self._ends), strict=True)]
        )

    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        blurs = [frame._blur_for(part) for frame, part in zip(self._frames, np.split(squares, self._ends), strict=True)]
        return lambda image: np.stack([blur(plane) for blur, plane in zip(blurs, image, strict=True)])
