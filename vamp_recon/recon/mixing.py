"""Whether an operator is one that VAMP's theory holds for."""

import numpy as np

from vamp_recon.arrays import Array, energy, inner
from vamp_recon.recon.system import System

_MOST_KURTOSIS = 6  # a Gaussian's is 3
_ALIKE = 0.5  # the correlation of two columns


def _scatters(system: System, probe: Array) -> bool:
    """Whether AᴴA turns the probe into itself plus what looks like white Gaussian noise."""
    import scipy.fft  # most runs never get here, and some need no FFT otherwise

    def kurtosis(values: Array) -> float:
        return float(np.mean(abs(values) ** 4) / np.mean(abs(values) ** 2) ** 2)

    image = system.normal(probe)
    gain = inner(probe, image) / energy(probe)
    rest = (image - gain * probe).astype(np.result_type(image, float))
    if not 1 / 2 < gain * system.unknowns / system.trace < 2:
        return False
    if energy(rest) <= 1e-6 * energy(image):
        return system.measurements >= system.unknowns
    return max(kurtosis(rest), kurtosis(scipy.fft.dctn(rest, norm="ortho"))) <= _MOST_KURTOSIS


def mixes_spikes(system: System) -> bool:
    """Whether every measurement sees every sample, as Fourier samples do and a blur does not."""
    impulse = np.zeros(system.shape, system.dtype)
    impulse[tuple(length // 2 for length in system.shape)] = 1
    return _scatters(system, impulse)


def mixes(system: System) -> bool:
    """Whether it does the same to a ramp."""
    if not system.traits.looks_random or system.unseen is not None:
        return False
    ramp = np.linspace(-1, 1, system.space.size).reshape(system.shape).astype(system.dtype)
    return mixes_spikes(system) and _scatters(system, ramp)


def count_alike(system: System, column: int) -> int:
    """The columns that are like this one, itself included."""
    impulse = system.constant(0)
    impulse.flat[column] = 1
    overlaps = abs(system.normal(impulse))
    return int(np.sum(overlaps > _ALIKE * overlaps.flat[column]))
