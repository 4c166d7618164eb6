"""A running mean near the fixed point, about which BM3D's hard choices keep an image oscillating."""

from dataclasses import dataclass

from vamp_recon.arrays import Array


@dataclass(frozen=True)
class Mean:
    estimate: Array
    is_near: bool = False  # the last step was small enough to average from
    length: int = 0  # the iterations in a row that have gone into it


@dataclass(frozen=True)
class Averaging:
    begin: float = 0.02  # squared steps, as shares of the estimate's own error
    end: float = 0.2
    newest_weight: float = 0.25
    lag: int = 5  # iterations until a steady drift moves the mean by over half as much, in power

    def after(self, mean: Mean, iterate: Array, change: float, error_var: float, is_last_rung: bool) -> Mean:
        is_near = change <= (self.end if mean.is_near else self.begin) * error_var
        if not (is_near and mean.is_near and is_last_rung):
            return Mean(iterate, is_near)
        return Mean(mean.estimate + self.newest_weight * (iterate - mean.estimate), True, mean.length + 1)
