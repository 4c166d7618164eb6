"""Whether an operator is one that VAMP's theory holds for."""

import numpy as np

from vamp_recon.arrays import Array, energy, inner
from vamp_recon.recon.system import System

_MOST_KURTOSIS = 6  # a Gaussian's is 3


def mixes(system: System) -> bool:
    """Whether AᴴA turns an impulse and a ramp into themselves plus what looks like white Gaussian noise."""
    import scipy.fft  # most runs never get here, and some need no FFT otherwise

    if not system.traits.looks_random or system.unseen is not None:
        return False
    impulse = np.zeros(system.shape, system.dtype)
    impulse[tuple(length // 2 for length in system.shape)] = 1
    ramp = np.linspace(-1, 1, impulse.size).reshape(system.shape).astype(system.dtype)

    def kurtosis(values: Array) -> float:
        return float(np.mean(abs(values) ** 4) / np.mean(abs(values) ** 2) ** 2)

    for probe in (impulse, ramp):
        image = system.normal(probe)
        gain = inner(probe, image) / energy(probe)
        rest = (image - gain * probe).astype(np.result_type(image, float))
        if not 1 / 3 < gain * system.unknowns / system.trace < 3:
            return False
        if (
            energy(rest) > 1e-6 * energy(image)
            and max(kurtosis(rest), kurtosis(scipy.fft.dctn(rest, norm="ortho"))) > _MOST_KURTOSIS
        ):
            return False
    return True
