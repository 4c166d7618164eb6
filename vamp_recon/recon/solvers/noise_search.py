"""Choose the noise level by how well it predicts held-out measurements, then finish on all of them.

With few measurements an image can fit them all, errors included, so the residual says little of the noise;
and at too low a level BM3D weaves the model's errors into false texture. The search comes from above,
and stops at the first level that is no better than the one before.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

from vamp_recon.recon.model import Model
from vamp_recon.recon.noise_level import freedom
from vamp_recon.recon.solvers.base import Report, Solver, Turn, best_constant
from vamp_recon.recon.solvers.cooling import CoolingState
from vamp_recon.recon.solvers.fallback import State


@dataclass(frozen=True)
class Search:
    ratio: float = 4  # between levels
    first_share: float = 0.4  # of the measurements' variance
    first_multiple: float = 64  # of the physical estimate
    gain: float = 0.993  # of the error, from one level to the next
    still_falling: float = 0.985  # and from one iteration to the next
    fewest_turns: int = 3  # at one level
    most_turns: int = 12
    jolt: float = 1.04
    prompt_gain: float = 0.94
    least_share: float = 0.2
    least_freedom: float = 0.4


@dataclass(frozen=True)
class SearchState:
    inner: State
    level: float
    found: bool = False
    misses: tuple[float, ...] = ()  # the mean held-out miss after each iteration at this level
    level_above: float = inf  # the one before
    miss_above: float = inf


class NoiseSearch:
    def __init__(self, model: Model, solver_for: Callable[[Model], Solver]) -> None:
        assert model.rehearsal is not None and model.rehearsal.holdout is not None
        self._model, self._solver_for, self._rule = model, solver_for, Search()
        self._rehearsal, self._holdout = model.rehearsal, model.rehearsal.holdout

    def _solver(self, level: float, found: bool) -> Solver:
        if found:  # the residual may still raise it
            return self._solver_for(replace(self._model, noise=replace(self._model.noise, physical=level)))
        return self._solver_for(replace(self._rehearsal, noise=replace(self._model.noise, given=level)))

    def start(self) -> SearchState:
        model = self._model
        level = self._rule.first_share * best_constant(model)[1] / model.system.measurements
        if model.noise.physical is not None:
            level = min(max(level, model.noise.physical), self._rule.first_multiple * model.noise.physical)
        level = max(level, model.noise.least)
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
        if len(misses) < self._rule.fewest_turns or (
            len(misses) < self._rule.most_turns and misses[-1] < self._rule.still_falling * misses[-2]
        ):
            return state
        miss, has_floor = min(misses), self._model.noise.physical is not None
        if miss > self._rule.gain * state.miss_above:
            if len(misses) < 3 * self._rule.fewest_turns and max(misses) > self._rule.jolt * miss:
                return state  # the change of level has jolted the iteration, which needs longer to show its worth
            between = (state.level * state.level_above) ** 0.5
            return self._moved(state, state.level_above if miss > state.miss_above else between, found=True)
        error = 2 * miss**2  # about their mean square, which the noise cannot exceed
        start = state.level if has_floor else min(max(error, state.level / self._rule.ratio), state.level)
        level = max(start / self._rule.ratio, self._lowest(state, error))
        return self._moved(state, min(level, state.level), found=level > state.level / 2)

    def _lowest(self, state: SearchState, error: float) -> float:
        """An image that is still improving flatters every lower level, so the search needs a floor.

        Without a physical one, it is where nearly all of y is fitted and the noise is a small part of the
        held-out error: below that there is little to gain, and false texture to fear. A gain that came at
        once was the level's own doing, and earns a lower floor.
        """
        if self._model.noise.physical is not None:
            return max(self._model.noise.physical / 2, self._model.noise.least)
        if min(state.misses[: self._rule.fewest_turns]) < self._rule.prompt_gain * state.miss_above < inf:
            error /= self._rule.ratio
        inner = state.inner if isinstance(state.inner, CoolingState) else state.inner.inner
        unfitted = freedom(self._rehearsal.system, state.level, inner.var_to_linear)
        return max(
            min(self._rule.least_share * error, state.level * self._rule.least_freedom / unfitted),
            self._model.noise.least,
        )

    def _moved(self, state: SearchState, level: float, found: bool) -> SearchState:
        inner = state.inner
        if isinstance(inner, CoolingState):
            inner = replace(inner, noise_var=level).woken(self._model.system if found else None)
        else:
            memory = inner.inner.memory and (replace(inner.inner.memory, warm=None) if found else inner.inner.memory)
            inner = replace(inner, inner=replace(inner.inner, noise_var=level, memory=memory))
        return SearchState(inner, level, found, (), state.level, min(state.misses, default=inf))
