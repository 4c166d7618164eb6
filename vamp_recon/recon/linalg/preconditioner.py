"""A circulant approximation of AᴴA, which for CT is the ramp filter's inverse."""

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array


class Circulant:
    """Built from AᴴA's response to an impulse in the middle of the signal.

    Where frequencies are sampled more thinly than `floor` stands for, AᴴA has a null space that no convolution
    follows. The approximation is flat there, or CG would fill that space with false detail.
    """

    def __init__(self, response: Array, floor: float) -> None:
        import scipy.fft

        self._shape, real = response.shape, response.dtype.kind != "c"
        self._grid = [scipy.fft.next_fast_len(length, real) for length in self._shape]
        self._there, self._back = (scipy.fft.rfftn, scipy.fft.irfftn) if real else (scipy.fft.fftn, scipy.fft.ifftn)
        # A triangular window has no negative spectrum, so it keeps the approximation positive.
        window = np.ones(())
        for length in self._shape:
            window = np.multiply.outer(window, 1 - abs(np.arange(length) - length // 2) / (length // 2 + 1))
        windowed = (response * window).astype(response.dtype)
        self._eigenvalues = np.maximum(abs(self._there(windowed, self._grid)), floor)

    def solve(self, values: Array, shift: float) -> Array:
        """Roughly (AᴴA + shift)⁻¹ values."""
        spectrum = self._there(values, self._grid, workers=threads.count())
        spectrum *= 1 / (self._eigenvalues + shift)
        whole = self._back(spectrum, self._grid, overwrite_x=True, workers=threads.count())
        return np.ascontiguousarray(whole[tuple(map(slice, self._shape))])
