"""`bm3d-ref`: the authors' `bm3d` package, which is licensed for non-commercial use only."""

from types import ModuleType

import numpy as np

from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError

_SMALLEST = 16  # it crashes the process on an image of one block
_WORKING_SIGMA = 0.1  # it returns rubbish for data far from the range 0 to 1


def import_package() -> ModuleType:
    try:
        import bm3d
    except (ImportError, OSError) as error:
        raise InputError(f"bm3d-ref needs the bm3d package, which does not load here ({error}); use bm3d") from error
    return bm3d


def package_bm3d(image: Array, sigma: float) -> Array:
    package, mean = import_package(), image.mean(dtype=float)
    if sigma <= 1e-6 * abs(image - mean).max():  # the noise is below what its float32 resolves
        return image.copy()
    profile = package.BM3DProfile()
    profile.num_threads = threads.count()
    padding = [(0, max(_SMALLEST - length, 0)) for length in image.shape]
    scale = _WORKING_SIGMA / sigma
    result = package.bm3d(np.pad((image - mean) * scale, padding, mode="symmetric") + 0.5, _WORKING_SIGMA, profile)
    return ((result[: image.shape[0], : image.shape[1]] - 0.5) / scale + mean).astype(image.dtype)
