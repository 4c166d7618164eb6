"""The noise variance that the solver works with."""

import numpy as np

from vamp_recon.arrays import Array
from vamp_recon.recon.model import Model
from vamp_recon.recon.system import System

_FIRST_SHARE = 0.01  # of the measurements' variance: a guess of 20 dB
_MOST_CHANGE = 10  # in one iteration


def first_noise_var(model: Model, unexplained: float) -> float:
    """`unexplained` is the energy in y that a constant signal leaves."""
    for known in (model.noise_var, model.physical_noise_var):
        if known is not None:
            return max(known, model.least_noise_var)
    return max(_FIRST_SHARE * unexplained / model.system.measurements, model.least_noise_var)


def freedom(system: System, noise_var: float, variance: float) -> float:
    """The share of y's degrees of freedom that the linear block leaves unfitted, at prior variance v(B→A)."""
    return max(1 - system.spectrum.seen(noise_var / variance) / system.measurements, 1e-9)


def next_noise_var(
    model: Model, noise_var: float, fitted: Array, variance: float, least_freedom: float = 0.03
) -> float:
    """The variance as given, or else learned from the linear block's solution `fitted` at prior variance v(B→A).

    The residual is divided by its degrees of freedom, as in regression, so it also covers the model's own error.
    Where few measurements are redundant that drifts towards 0, so it is held up by the physical estimate,
    or else by leaving a share of the degrees of freedom unfitted.
    """
    if model.noise_var is not None:
        return noise_var
    system = model.system
    unfitted = freedom(system, noise_var, variance)
    learned = system.operator.noise_in(model.y - system.forward(fitted), model.y, system.rows) / unfitted
    floor = model.physical_noise_var or noise_var * least_freedom / unfitted
    if system.operator.noise_shows and system.measurements > system.unknowns:
        floor /= 2  # redundant coils tell the noise better than outer k-space does, which still holds signal
    limited = np.clip(max(learned, floor), noise_var / _MOST_CHANGE, noise_var * _MOST_CHANGE)
    return max(float(limited), model.least_noise_var)
