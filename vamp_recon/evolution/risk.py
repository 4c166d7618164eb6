"""The denoiser's half of state evolution."""

from dataclasses import dataclass

import numpy as np

from vamp_recon.arrays import Array, gaussian, power
from vamp_recon.denoisers.base import Denoiser
from vamp_recon.recon.model import Model
from vamp_recon.recon.solvers.base import StepContext, denoise


@dataclass(frozen=True)
class Risk:
    error: float  # of the estimate
    passed_on: float  # the error that the linear half sees: the estimate's under AMP, the message's under VAMP
    noisy: Array
    estimate: Array


def measure_risk(model: Model, denoiser: Denoiser, signal: Array, variance: float, is_amp: bool, seed: int) -> Risk:
    """Averaged over draws that are the same at every variance, so that the recursion is smooth."""
    errors = []
    for draw in range(int(np.clip(2**15 // signal.size, 1, 16))):
        rng = np.random.default_rng([seed, 6, draw])
        noise = gaussian(rng, signal.shape, signal.dtype)
        noisy = signal + noise * (variance / power(noise)) ** 0.5
        # AMP's error does not depend on the divergence, so no probe is spent on it.
        estimate, alpha = denoise(model, StepContext(denoiser, rng, ()), noisy, variance, 0.0 if is_amp else None)
        message = estimate if is_amp else (estimate - alpha * noisy) / (1 - alpha)
        errors.append((power(estimate - signal), power(message - signal)))
    error, passed_on = np.maximum(np.mean(errors, axis=0), 1e-20).tolist()
    return Risk(error, passed_on, noisy, estimate)
