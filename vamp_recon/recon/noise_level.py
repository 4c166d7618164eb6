"""The noise variance that a solver works with."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.system import System


def freedom(system: System, noise_var: float, variance: float) -> float:
    """The share of y's degrees of freedom that the linear block leaves unfitted, at prior variance v(B→A)."""
    return max(1 - system.spectrum.seen(noise_var / variance) / system.measurements, 1e-9)


@dataclass(frozen=True)
class NoiseLevel:
    """In the solver's units."""

    given: float | None
    physical: float | None  # estimated from y, where none was given
    least: float  # what rounding leaves of noiseless data
    noise_in: Callable[[Array, Array, Array], float]
    shows: bool
    first_share: float = 0.01  # of the measurements' variance: a guess of 20 dB
    most_change: float = 10  # in one iteration

    def first(self, unexplained: float, measurements: int) -> float:
        """`unexplained` is the energy in y that a constant signal leaves."""
        for known in (self.given, self.physical):
            if known is not None:
                return max(known, self.least)
        return max(self.first_share * unexplained / measurements, self.least)

    def next(
        self, system: System, y: Array, noise_var: float, fitted: Array, variance: float, least_freedom: float
    ) -> float:
        """The variance as given, or else learned from the linear block's solution `fitted` at prior variance v(B→A).

        The residual is divided by its degrees of freedom, as in regression, so it also covers the model's own error.
        Where few measurements are redundant that drifts towards 0, so it is held up by the physical estimate,
        or else by leaving a share of the degrees of freedom unfitted.
        """
        if self.given is not None:
            return noise_var
        unfitted = freedom(system, noise_var, variance)
        learned = self.noise_in(y - system.forward(fitted), y, system.rows) / unfitted
        floor = self.physical or noise_var * least_freedom / unfitted
        if self.shows and system.measurements > system.unknowns:
            floor /= 2  # redundant coils tell the noise better than outer k-space does, which still holds signal
        limited = np.clip(max(learned, floor), noise_var / self.most_change, noise_var * self.most_change)
        return max(float(limited), self.least)
