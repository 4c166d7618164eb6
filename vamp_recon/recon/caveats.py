"""What a run can tell the user of errors that its estimated NMSE leaves out."""

from math import inf

import numpy as np

from vamp_recon.arrays import Array, energy, random_signs
from vamp_recon.errors import listed
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.mixing import count_alike
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.selection.rule import CLEAR, Trial
from vamp_recon.recon.system import System

_MOSTLY_ERROR_DB, _RESOLVED_DB = -5.0, -40.0
_BLIND = 1e-9  # the response to a constant, over that to a white signal of the same power
_PEAKED = 10  # kurtosis; a Gaussian's is 3
_WILD = 4.5  # times the miss that a tenth of the measurements exceed: over 7 standard deviations
_GAIN_PROBES = 16
_WILD_SHARE = 0.03  # of the residual's energy


def caveats(
    plan: Plan, progress: Progress, trials: list[Trial], winner: Trial | None, nmse_db: float
) -> tuple[str, ...]:
    if progress.status == "diverged" or progress.report is None:
        return ()
    warnings = (
        _mostly_error(nmse_db),
        _unseen_mean(plan),
        _crowded_peaks(plan, progress) if nmse_db > _RESOLVED_DB else None,
        _untold_noise(plan, trials, winner),
        _outliers(plan, progress),
    )
    return _fallen_back(plan, trials) + tuple(f"Warning: {each}" for each in warnings if each)


def _fallen_back(plan: Plan, trials: list[Trial]) -> tuple[str, ...]:
    failed = [each.candidate.prior.name for each in trials if each.outcome.score == inf and each.outcome.iterations]
    if not (failed and plan.prior.is_gaussian):
        return ()
    return (f"{', '.join(dict.fromkeys(failed))} diverged, so this is the linear estimate ({plan.prior.name})",)


def _mostly_error(nmse_db: float) -> str | None:
    if nmse_db <= _MOSTLY_ERROR_DB:
        return None
    return f"the estimate is mostly error ({nmse_db:.1f} dB): too few measurements, or too much noise"


def _unseen_mean(plan: Plan) -> str | None:
    """Only a prior on single samples can supply a mean that y says nothing of."""
    system = plan.model.system
    if energy(system.flat_response) > _BLIND * system.trace or plan.prior.is_sparse:
        return None
    return "no measurement sees the signal's mean, so it is arbitrary, and the estimated NMSE leaves it out"


def _crowded_peaks(plan: Plan, progress: Progress) -> str | None:
    """Where neighbouring columns are alike, one spike, two close ones and a narrow peak can all fit y."""
    system, sizes = plan.model.system, abs(progress.estimate - np.median(progress.estimate.real))
    if sizes.ndim > 1 or plan.prior.is_gaussian or np.mean(sizes**4) < _PEAKED * np.mean(sizes**2) ** 2:
        return None
    alike = count_alike(system, int(sizes.argmax()))
    peaks = np.flatnonzero(sizes > 0.05 * sizes.max())
    if not 1 < alike <= 0.1 * sizes.size or not (np.diff(peaks) <= alike // 2).any():
        return None
    return (
        f"some peaks are closer or narrower than the {alike} samples that the operator blurs together. Their "
        "heights and places may be wrong by more than the estimated NMSE says"
        + ("" if plan.model.nonnegative else "; set nonnegative if it holds")
    )


def _untold_noise(plan: Plan, trials: list[Trial], winner: Trial | None) -> str | None:
    if winner is None or plan.prior.needs_order or not plan.model.hides_noise:
        return None
    white = (each for each in trials if each.candidate.prior.is_gaussian and not each.candidate.prior.needs_order)
    if CLEAR * winner.outcome.score < min((each.outcome.score for each in white), default=inf):
        return None
    return (
        "with no more measurements than unknowns, y cannot tell noise from a rough signal, so the noise level and the "
        "estimated NMSE are guesses; give the true noise_var"
    )


def _stand_out(sizes: Array, system: System) -> Array:
    return sizes > _WILD * float(np.quantile(sizes[system.rows], 0.9))


def _outliers(plan: Plan, progress: Progress) -> str | None:
    """For the kinds that have no neighbouring measurements by which to correct them."""
    model, system = plan.model, plan.model.system
    if system.traits.seeks_outliers:
        return None
    misses = abs(model.y - system.forward(progress.estimate))
    wild = _stand_out(misses, system) & (misses > progress.noise_var**0.5)
    if wild.any():  # a strong row misses by more, for the same error in the signal
        rng = np.random.default_rng(0)
        gains = sum(
            abs(system.forward(random_signs(rng, system.shape, system.dtype))) ** 2 for _ in range(_GAIN_PROBES)
        )
        wild &= _stand_out(misses / np.sqrt(gains + np.mean(gains)), system)
    if energy(misses[wild]) <= _WILD_SHARE * energy(misses):
        return None
    places = np.flatnonzero(wild.reshape(len(wild), -1).any(axis=1))
    return f"{len(places)} measurement(s) are outliers, at {listed(places)}; if faulty, leave them out"
