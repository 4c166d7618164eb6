"""Cartesian MRI with one coil or many."""

from collections.abc import Callable

import numpy as np
import scipy.fft

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.operators.coils import CoilOperator
from vamp_recon.operators.layout import Layout


class Mri(CoilOperator):
    """y = mask * fftshift(fft2(ifftshift(maps * x), norm="ortho")).

    The shifts are folded into the samples' indices and phases, so no image is ever shifted.
    `coil_axis` says whether y has that axis, which one coil need not.
    """

    kind = "mri"

    def __init__(self, mask: Array, maps: Array | None = None, coil_axis: bool | None = None) -> None:
        if mask.ndim != 2:
            raise InputError(f"/operator/mask has shape {mask.shape}, but mri needs (ny, nx)")
        if not mask.any():
            raise InputError("/operator/mask is empty: no sample is marked as measured")
        if maps is not None and maps.shape[1:] != mask.shape:
            raise InputError(f"/operator/maps has shape {maps.shape}, but needs (coils, *{mask.shape})")
        self.mask, self.maps, self.signal_shape = mask, maps, mask.shape
        lengths = np.array(mask.shape)[:, None]
        k = np.array(np.nonzero(mask)) - lengths // 2
        self.measurement_shape = (1 if maps is None else len(maps), k.shape[1])
        coil_axis = maps is not None if coil_axis is None else coil_axis
        self.layout = Layout(self.measurement_shape, self.measurement_shape[:coil_axis] + mask.shape, mask)
        self.frequency = np.linalg.norm(k / lengths, axis=0)
        self._indices = np.ravel_multi_index(tuple(k % lengths), mask.shape)
        self._phases = np.exp(2j * np.pi * np.sum(k * (lengths // 2) / lengths, axis=0))

    def _sample(self, image: Array) -> Array:
        samples = scipy.fft.fft2(image, norm="ortho", workers=threads.count()).ravel()[self._indices]
        samples *= self._phases
        return samples

    def _spread(self, samples: Array) -> Array:
        grid = np.zeros(self.signal_shape, samples.dtype)
        grid.ravel()[self._indices] = samples * self._phases.conj()
        return scipy.fft.ifft2(grid, norm="ortho", overwrite_x=True, workers=threads.count())

    def _blur_for(self, squares: Array) -> Callable[[Array], Array]:
        density = np.zeros(self.signal_shape, np.float32)
        density.ravel()[self._indices] = squares
        # Along an axis that is sampled whole, the FFT and its inverse cancel.
        axes = [axis for axis in (0, 1) if np.diff(density, axis=axis).any()] or [0]

        def blur(image: Array) -> Array:
            grid = scipy.fft.fftn(image, axes=axes, overwrite_x=True)
            grid *= density
            return scipy.fft.ifftn(grid, axes=axes, overwrite_x=True)

        return blur

    def gram_diagonal(self) -> Array | None:
        return np.ones(self.measurement_shape) if self.maps is None else None
