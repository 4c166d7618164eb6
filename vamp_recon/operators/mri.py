"""Cartesian MRI with one coil or many: a slice, a volume or a time series."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.space import Space

LAYOUTS = (("y", "x"), ("z", "y", "x"), ("t", "y", "x"))


class Mri(CoilOperator):
    """y = mask * fftshift(fftn(ifftshift(maps * x), norm="ortho")), over the axes of space.

    `mask` has the signal's shape, and `maps` is (coils, ny, nx) or (coils, nz, ny, nx). Three axes are z, y and x
    unless `space` says otherwise. The shifts are folded into the samples' indices and phases.
    """

    kind = "mri"

    def __init__(
        self, mask: Array, maps: Array | None = None, coil_axis: bool | None = None, space: Space | None = None
    ) -> None:
        if mask.ndim not in (2, 3) or (space and space.axes not in LAYOUTS):
            raise InputError(f"/operator/mask has shape {mask.shape}, but mri needs the axes y,x or z,y,x or t,y,x")
        self._set_up(space or Space(mask.shape, LAYOUTS[mask.ndim - 2]), mask, maps, coil_axis)
        self.axes = [axis for axis, name in enumerate(self.space.axes) if name != "t"]
        places, lengths = np.array(np.nonzero(mask)), np.array(mask.shape)[self.axes, None]
        k = places[self.axes] - lengths // 2
        places[self.axes] = k % lengths
        self.frequency = np.linalg.norm(k / lengths, axis=0)
        self._indices = np.ravel_multi_index(tuple(places), mask.shape)
        self._phases = np.exp(2j * np.pi * np.sum(k * (lengths // 2) / lengths, axis=0))
        if not (lengths % 2).any():
            self._phases = np.rint(self._phases.real).astype(np.float32)  # all ±1, and quicker so

    def _sample(self, image: Array) -> Array:
        grid = scipy.fft.fftn(image, axes=self.axes, norm="ortho", overwrite_x=True, workers=threads.count())
        samples = grid.ravel()[self._indices]
        samples *= self._phases
        return samples

    def _spread(self, samples: Array) -> Array:
        grid = np.zeros(self.image_shape, samples.dtype)
        grid.ravel()[self._indices] = samples * self._phases.conj()
        return scipy.fft.ifftn(grid, axes=self.axes, norm="ortho", overwrite_x=True, workers=threads.count())

    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        density = np.zeros(self.image_shape, np.float32)
        density.ravel()[self._indices] = squares
        # Along an axis that is sampled whole, the FFT and its inverse cancel.
        axes = [axis for axis in self.axes if np.diff(density, axis=axis).any()] or self.axes[:1]

        def blur(image: Array) -> Array:
            grid = scipy.fft.fftn(image, axes=axes, overwrite_x=True, workers=threads.count())
            grid *= density
            return scipy.fft.ifftn(grid, axes=axes, overwrite_x=True, workers=threads.count())

        return blur

    def gram_diagonal(self) -> Array | None:
        return np.ones(self.measurement_shape) if self.maps is None else None
