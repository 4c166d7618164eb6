"""A mean that all columns share gives A one singular value far above the rest, which breaks message passing."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, energy, random_signs

Map = Callable[[Array], Array]

_DOMINANT = 8  # its eigenvalue over the typical one


@dataclass(frozen=True)
class CommonMean:
    """Solvers see y and A shrunk along `left`. What y says there is put back into each estimate by `restored`."""

    left: Array  # u, of unit norm
    right: Array  # Aᴴu
    gain: float

    def shrunk(self, y: Array) -> Array:
        return y - self.left * ((1 - self.gain) * np.vdot(self.left, y).item())

    def restored(self, x: Array, along: complex, nonnegative: bool) -> Array:
        """The nearest x for which uᴴA x is `along`. Under `nonnegative`, zeros stay."""
        direction = self.right * (x > 0) if nonnegative else self.right
        x = x + direction * ((along - np.vdot(self.right, x).item()) / (energy(direction) or np.inf))
        return np.maximum(x, 0) if nonnegative else x


def common_mean(forward: Map, adjoint: Map, rows: Array, dtype: np.dtype) -> CommonMean | None:
    """One power step from a constant y finds its direction, and one from a random y the size of the others."""
    back = adjoint(rows.astype(dtype))
    if not 0 < energy(back) < np.inf:
        return None
    left = forward(back / energy(back) ** 0.5)
    left /= energy(left) ** 0.5 or 1
    right = adjoint(left)

    def across(y: Array) -> Array:
        return y - left * np.vdot(left, y).item()

    back = adjoint(across(random_signs(np.random.default_rng(0), rows.shape, dtype) * rows))
    pushed = across(forward(back / (energy(back) ** 0.5 or 1)))
    typical = energy(pushed)
    if not 1e-10 * energy(right) < _DOMINANT * typical < energy(right):
        return None
    return CommonMean(left, right, (typical / energy(right)) ** 0.5)
