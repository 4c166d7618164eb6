"""The noise variance that a solver works with."""

from collections.abc import Callable
from dataclasses import dataclass

from vamp_recon.arrays import Array
from vamp_recon.recon.system import System

GAPS = 3  # times the noise: an error in predicting y that is above this is mostly the estimate's own
_PLAINLY = 3  # times


def plainly_differ(one: float, other: float) -> bool:
    """Of two noise variances."""
    return not one / _PLAINLY <= other <= one * _PLAINLY


def residual_dof(system: System, noise_var: float, variance: float) -> float:
    """The share of y's degrees of freedom that the linear block leaves unfitted, at prior variance v(B→A)."""
    return max(1 - system.spectrum.seen(noise_var / variance) / system.measurements, 1e-9)


@dataclass(frozen=True)
class NoiseLevel:
    """In the solver's units."""

    given: float | None
    bound: float | None  # from the parts of y that hold least else. Sharp detail adds to it
    least: float  # what rounding leaves of noiseless data
    shows: bool  # the residual covers the model's own error
    noise_in: Callable[[Array, Array, Array], float]
    is_floored: bool = True  # by the bound, for as long as nothing shows that to be detail
    least_dof: float = 0.15
    first_share: float = 0.01  # of the measurements' variance: a guess of 20 dB

    def first(self, unexplained: float, measurements: int) -> float:
        """`unexplained` is the energy in y that a constant signal leaves."""
        guess = self.first_share * unexplained / measurements
        return max(next(each for each in (self.given, self.bound, guess) if each is not None), self.least)

    def shown(self, system: System, y: Array, fitted: Array, dof: float) -> float:
        """The residual over its degrees of freedom, as in regression, which also covers the model's own error."""
        return self.noise_in(y - system.forward(fitted), y, system.rows) / dof

    def next(self, system: System, y: Array, noise_var: float, fitted: Array, dof: float) -> float:
        """The variance as given, or else as the linear block's solution `fitted` shows it.

        Where few measurements are redundant that drifts towards 0, so a share of them is always left unfitted.
        """
        if self.given is not None:
            return noise_var
        floor = min(noise_var * self.least_dof / dof, self.bound or 10 * noise_var)
        if self.is_floored and self.bound and self.shows:
            floor = self.bound / (1 + (system.measurements > system.unknowns))  # redundant coils tell the noise better
        return max(self.shown(system, y, fitted, dof), floor, self.least)
