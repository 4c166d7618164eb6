"""Choose the noise level by how well it predicts held-out measurements, then finish on all of them.

With few measurements an image can fit them all, errors included, so the residual says little of the noise;
and at too low a level BM3D weaves the model's errors into false texture. The search comes from above,
and stops at the first level that is no better than the one before.
"""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.recon.cg_vamp import CgVamp, VampState
from vamp_recon.recon.model import Model
from vamp_recon.recon.noise import freedom
from vamp_recon.recon.solver import Report, Turn, best_constant
from vamp_recon.recon.symmetric import SymmetricState
from vamp_recon.settings import Settings

_RATIO = 4  # between levels
_FIRST_SHARE = 0.4  # of the measurements' variance
_FIRST_MULTIPLE = _RATIO**3  # of the physical estimate
_GAIN, _STILL_FALLING = 0.993, 0.985  # of the error: from one level to the next, and from one iteration to the next
_FEWEST_TURNS, _MOST_TURNS = 3, 12  # at one level
_JOLT, _PROMPT_GAIN = 1.04, 0.94
_LEAST_SHARE, _LEAST_FREEDOM = 0.2, 0.4


@dataclass(frozen=True)
class SearchState:
    inner: VampState | SymmetricState
    level: float
    found: bool = False
    misses: tuple[float, ...] = ()  # the mean held-out miss after each iteration at this level
    level_above: float = inf  # the one before
    miss_above: float = inf


class NoiseSearch:
    def __init__(self, model: Model, settings: Settings) -> None:
        assert model.rehearsal is not None and model.rehearsal.holdout is not None
        self._model, self._settings = model, settings
        self._rehearsal, self._holdout = model.rehearsal, model.rehearsal.holdout

    def _solver(self, level: float, found: bool) -> CgVamp:
        if found:  # the residual may still raise it
            return CgVamp(replace(self._model, physical_noise_var=level), self._settings)
        return CgVamp(replace(self._rehearsal, noise_var=level), self._settings)

    def start(self) -> SearchState:
        model = self._model
        level = _FIRST_SHARE * best_constant(model)[1] / model.system.measurements
        if model.physical_noise_var is not None:
            level = min(max(level, model.physical_noise_var), _FIRST_MULTIPLE * model.physical_noise_var)
        level = max(level, model.least_noise_var)
        return SearchState(self._solver(level, False).start(), level)

    def step(self, state: SearchState, turn: Turn) -> tuple[SearchState, Report]:
        if turn.past_halfway and not state.found:
            state = self._moved(state, state.level, found=True)
        inner, report = self._solver(state.level, state.found).step(state.inner, turn)
        if state.found:
            return replace(state, inner=inner), report
        self._rehearsal.system.calls += 1
        misses = (*state.misses, self._holdout.mean_miss(report.estimate))
        return self._judged(replace(state, inner=inner, misses=misses)), replace(report, provisional=True)

    def _judged(self, state: SearchState) -> SearchState:
        misses = state.misses
        if len(misses) < _FEWEST_TURNS or (len(misses) < _MOST_TURNS and misses[-1] < _STILL_FALLING * misses[-2]):
            return state
        miss, has_floor = min(misses), self._model.physical_noise_var is not None
        if miss > _GAIN * state.miss_above:
            if len(misses) < 3 * _FEWEST_TURNS and max(misses) > _JOLT * miss:
                return state  # the change of level has jolted the iteration, which needs longer to show its worth
            between = (state.level * state.level_above) ** 0.5
            return self._moved(state, state.level_above if miss > state.miss_above else between, found=True)
        error = 2 * miss**2  # about their mean square, which the noise cannot exceed
        start = state.level if has_floor else min(max(error, state.level / _RATIO), state.level)
        level = max(start / _RATIO, self._lowest(state, error))
        return self._moved(state, min(level, state.level), found=level > state.level / 2)

    def _lowest(self, state: SearchState, error: float) -> float:
        """An image that is still improving flatters every lower level, so the search needs a floor.

        Without a physical one, it is where nearly all of y is fitted and the noise is a small part of the
        held-out error: below that there is little to gain, and false texture to fear. A gain that came at
        once was the level's own doing, and earns a lower floor.
        """
        if self._model.physical_noise_var is not None:
            return max(self._model.physical_noise_var / 2, self._model.least_noise_var)
        if min(state.misses[:_FEWEST_TURNS]) < _PROMPT_GAIN * state.miss_above < inf:
            error /= _RATIO
        unfitted = freedom(self._rehearsal.system, state.level, state.inner.var_to_linear)
        return max(min(_LEAST_SHARE * error, state.level * _LEAST_FREEDOM / unfitted), self._model.least_noise_var)

    def _moved(self, state: SearchState, level: float, found: bool) -> SearchState:
        inner = replace(state.inner, noise_var=level)
        if isinstance(inner, SymmetricState):
            inner = inner.woken(self._model.system if found else None)
        elif found:
            inner = replace(inner, warm=None)
        return SearchState(inner, level, found, (), state.level, min(state.misses, default=inf))
