"""Choose the noise level by how well it predicts held-out measurements, then finish on all of them.

With few measurements an image can fit them all, errors included, so the residual says little of the noise;
and at too low a level BM3D weaves the model's errors into false texture. The search comes from above,
and stops at the first level that is not clearly better than the one before.
"""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import energy
from vamp_recon.recon.cg_vamp import CgVamp, VampState
from vamp_recon.recon.model import Model
from vamp_recon.recon.solver import Report, Turn, best_constant
from vamp_recon.recon.symmetric import SymmetricState
from vamp_recon.settings import Settings

_RATIO = 4  # between levels
_FIRST_SHARE = 0.4  # of the measurements' variance
_FIRST_MULTIPLE = _RATIO**3  # of the physical estimate
_CLEAR_GAIN = 0.98
_FEWEST_TURNS, _MOST_TURNS = 3, 12  # at one level


@dataclass(frozen=True)
class SearchState:
    inner: VampState | SymmetricState
    level: float
    found: bool = False
    errors: tuple[float, ...] = ()  # at this level
    level_above: float = inf  # the one before
    error_above: float = inf


class NoiseSearch:
    def __init__(self, model: Model, settings: Settings) -> None:
        assert model.rehearsal is not None and model.rehearsal.holdout is not None
        self._model, self._settings = model, settings
        self._rehearsal, self._holdout = model.rehearsal, model.rehearsal.holdout
        self._lowest = max(model.physical_noise_var or 0.0, model.least_noise_var)

    def _solver(self, level: float, found: bool) -> CgVamp:
        if found:  # the residual may still raise it
            return CgVamp(replace(self._model, physical_noise_var=level), self._settings)
        return CgVamp(replace(self._rehearsal, noise_var=level), self._settings)

    def start(self) -> SearchState:
        level = _FIRST_SHARE * best_constant(self._model)[1] / self._model.system.measurements
        level = max(min(level, _FIRST_MULTIPLE * (self._model.physical_noise_var or inf)), self._lowest)
        return SearchState(self._solver(level, False).start(), level)

    def step(self, state: SearchState, turn: Turn) -> tuple[SearchState, Report]:
        if turn.past_halfway and not state.found:
            state = self._moved(state, state.level, found=True)
        inner, report = self._solver(state.level, state.found).step(state.inner, turn)
        if state.found:
            return replace(state, inner=inner), report
        self._rehearsal.system.calls += 1
        errors = (*state.errors, self._holdout.error(report.estimate))
        return self._judged(replace(state, inner=inner, errors=errors)), replace(report, provisional=True)

    def _judged(self, state: SearchState) -> SearchState:
        errors = state.errors
        if len(errors) < _FEWEST_TURNS or (len(errors) < _MOST_TURNS and errors[-1] < _CLEAR_GAIN * errors[-2]):
            return state
        if errors[-1] > _CLEAR_GAIN * state.error_above:
            between = (state.level * state.level_above) ** 0.5
            return self._moved(state, state.level_above if errors[-1] > state.error_above else between, found=True)
        if state.level <= self._lowest:
            return self._moved(state, state.level, found=True)
        # The noise is only a part of the held-out error, so levels above that need no trial.
        missed = errors[-1] ** 2 * energy(self._model.y) / self._model.system.measurements
        return self._moved(state, max(min(state.level, missed) / _RATIO, self._lowest), found=False)

    def _moved(self, state: SearchState, level: float, found: bool) -> SearchState:
        inner = replace(state.inner, noise_var=level)
        if isinstance(inner, SymmetricState):
            inner = inner.woken(self._model.system if found else None)
        elif found:
            inner = replace(inner, warm=None)
        return SearchState(inner, level, found, (), state.level, state.errors[-1] if state.errors else inf)
