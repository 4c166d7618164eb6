"""A running mean near the fixed point, about which hard choices and a moving grid keep an image oscillating."""

from dataclasses import dataclass
from math import inf

from vamp_recon.arrays import Array, power


@dataclass(frozen=True)
class Mean:
    estimate: Array
    length: int = 0  # the iterations in a row that have gone into it
    drift: float = inf  # the last squared step without its oscillation, summed over the mean's span


@dataclass(frozen=True)
class Averaging:
    at_rest: float  # a squared step, as a share of the estimate's own error, below which a mean would only lag
    span: int = 4  # iterations; the newest has one over this as its weight

    def after(self, mean: Mean, iterate: Array, change: float, error_var: float) -> Mean:
        """`change` is the squared step from the last iterate."""
        is_near = self.at_rest * error_var < change <= error_var
        if not (is_near and mean.length):
            return Mean(iterate, int(is_near))
        move = (iterate - mean.estimate) / self.span
        by_oscillation = change / (self.span * (2 * self.span - 1))  # if it is independent from turn to turn
        drift = self.span * (power(move) - by_oscillation) if mean.length >= self.span else inf
        return Mean(mean.estimate + move, mean.length + 1, drift)
