"""What Cartesian and non-Cartesian MRI share: coil maps, their support, and the coils' noise."""

from abc import abstractmethod
from copy import copy

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array, Shape
from vamp_recon.operators.base import Operator, Scan
from vamp_recon.operators.noise_floor import noise_floor

_OUTER_SHARE = 0.15  # of the samples, farthest from the centre of k-space, that stand for noise
_LEAST_RIDGE = 0.02  # of the mean variance, added to every coil so that a quiet one is not trusted without limit


class CoilOperator(Operator):
    """Measurements are (coils, samples); without maps there is one coil, whose map is 1."""

    is_complex = True
    looks_random = False
    noise_shows = True
    maps: Array | None
    frequency: Array  # each sample's distance from the centre of k-space, in cycles a pixel

    @abstractmethod
    def _sample(self, image: Array) -> Array: ...

    @abstractmethod
    def _spread(self, samples: Array) -> Array: ...

    @abstractmethod
    def _blur(self, image: Array) -> Array:
        """_spread(_sample(image)), by a quicker way, on any thread."""

    def _coil_image(self, coil: int, x: Array) -> Array:
        return x if self.maps is None else np.multiply(self.maps[coil], x, dtype=x.dtype)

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
        total, coils = np.zeros_like(x), range(self.measurement_shape[0])
        for image in threads.in_order(lambda coil: self._weigh(coil, self._blur(self._coil_image(coil, x))), coils):
            total += image
        return total

    def support(self) -> Array | None:
        return None if self.maps is None else np.any(self.maps, axis=0)

    def holdout_shape(self) -> Shape:
        return (1, self.measurement_shape[1])

    def estimate_noise(self, y: Array) -> float | None:
        return noise_floor(np.mean(abs(y) ** 2, axis=0), self.frequency)

    def noise_in(self, residual: Array, y: Array, rows: Array) -> float:
        """By the median: the maps' errors gather in the centre of k-space, where the signal dwarfs them."""
        return float(np.median(abs(residual[rows]) ** 2) / np.log(2))

    def condition(self, y: Array, noise_known: bool) -> Scan:
        """Whiten the coils by their covariance in outer k-space, as far as that is noise and not signal."""
        outer = y[:, self.frequency >= np.quantile(self.frequency, 1 - _OUTER_SHARE)].astype(complex)
        if noise_known or self.maps is None or len(y) == 1 or outer.shape[1] < 16 * len(y):
            return Scan(self, y)
        if not (noise := self.estimate_noise(y)):
            return Scan(self, y)
        variances, modes = np.linalg.eigh(outer @ outer.conj().T / outer.shape[1])
        ridge = max((variances.mean() / noise - 1) ** 2, _LEAST_RIDGE)
        relative = (variances / variances.mean() + ridge) / (1 + ridge)
        whitener = ((modes / np.sqrt(relative)) @ modes.conj().T).astype(y.dtype)
        whitened = copy(self)
        whitened.maps = np.tensordot(whitener, self.maps, 1)
        return Scan(whitened, whitener @ y)
