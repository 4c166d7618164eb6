"""What y and A show before any prior is run. Priors say by it where they apply."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy, gaussian, inner, random_signs
from vamp_recon.recon.mixing import count_alike, mixes_spikes
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_level import plainly_differ
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.solvers.gaussian import log_evidence

_DECISIVE = 2.5  # in log evidence
_SURE_GAIN, _CHANCE = 0.5, 5  # in smoothness; and the most that one independent sample gains by chance
_PROBED_COLUMNS = 8
_PROBES, _EFFECTS, _DEVIATIONS = 8, 20, 3


@dataclass(frozen=True)
class Survey:
    scan: Scan
    model: Model  # the one on which priors will be scored

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        """Of Gaussian priors on the values and on their differences, with the noise level learned."""
        free = replace(self.model, noise=replace(self.model.noise, given=None))
        return log_evidence(free, is_smooth=False), log_evidence(free, is_smooth=True)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether neighbouring unknowns are alike: whether the order of the columns matters."""
        if not self.model.system.is_small:
            return looks_smooth(self.model)
        return self._evidence[1] > self._evidence[0] + _DECISIVE

    @cached_property
    def doubts_stated_noise(self) -> bool:
        noise = self.model.noise
        if noise.given is None:
            return False
        if self.model.system.is_small:
            return max(self._evidence) > log_evidence(self.model, self.is_smooth) + _DECISIVE
        return plainly_differ(noise.given, noise.bound or noise.given)

    @cached_property
    def is_against_spikes(self) -> bool:
        """A smooth signal is, unless the operator mixes single samples: under a blur, spikes can mimic anything.

        A large matrix has only the rough test of smoothness, which is not enough to hold against them.
        """
        system = self.model.system
        return self.is_smooth and (system.is_small or not system.traits.is_arbitrary) and not mixes_spikes(system)

    @cached_property
    def has_alike_columns(self) -> bool:
        system = self.model.system
        columns = np.linspace(0, system.space.size - 1, _PROBED_COLUMNS + 2, dtype=int)[1:-1]
        return any(count_alike(system, column) > 1 for column in columns)


def looks_smooth(model: Model, least_gain: float = 0.05) -> bool:
    """Whether Aᴴy is clearly smoother than a white signal would make it."""
    system, flat = model.system, model.system.flat_response

    def back_projected(y: Array) -> Array:
        return system.adjoint(y - flat * (inner(flat, y) / (energy(flat) or 1)))

    def roughness(back: Array) -> float:
        return sum(energy(np.diff(back, axis=axis)) for axis in system.space.grid_axes) / (energy(back) or 1)

    white = system.confined(gaussian(np.random.default_rng(0), system.shape, system.dtype))
    back = back_projected(system.forward(white))
    gain = 1 - (own := roughness(back_projected(model.y))) / (roughness(back) or inf)
    if system.traits.is_arbitrary and not model.is_image and least_gain < gain < 1:
        # A matrix's columns differ, so a few effects among them can look smooth. Measure by how much.
        rng = np.random.default_rng(1)
        effects = (
            random_signs(rng, system.shape, system.dtype) * (rng.random(system.shape) < _EFFECTS / system.space.size)
            for _ in range(_PROBES)
        )
        logs = np.log([roughness(back_projected(system.forward(each))) + 1e-30 for each in effects])
        return bool(np.log(own) < logs.mean() - _DEVIATIONS * logs.std(ddof=1))
    if not least_gain < gain < _SURE_GAIN:
        return gain >= _SURE_GAIN
    # A random operator spreads even a few measurements over every sample, and a blur leaves few independent ones.
    samples = system.unknowns if system.traits.looks_random else min(system.measurements, system.unknowns)
    powers = abs(np.fft.fftn(np.diff(back.astype(complex), axis=system.space.grid_axes[-1]))) ** 2
    return bool(gain > _CHANCE / min(samples, 2 * powers.sum() ** 2 / (energy(powers) or 1)) ** 0.5)
