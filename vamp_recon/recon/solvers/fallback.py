"""Plain VAMP for as long as it is healthy, and the symmetric step from then on."""

from dataclasses import dataclass, replace
from math import inf

from vamp_recon.arrays import Array, energy
from vamp_recon.recon.mixing import mixes
from vamp_recon.recon.solvers import vamp
from vamp_recon.recon.solvers.base import Handover, Report, Solver, StepContext, expected_residual
from vamp_recon.recon.solvers.cooling import CooledDouglasRachford, CoolingState
from vamp_recon.recon.solvers.douglas_rachford import Split
from vamp_recon.recon.solvers.vamp import BlockA, VampState


@dataclass(frozen=True)
class Watch:
    """The signs on which plain VAMP is given up."""

    most_over_expected: float = inf  # the residual, over what the last linear block took it to be
    lost: float = 100  # the estimate's residual, over y's own energy
    most_strikes: int = 3  # iterations in a row with the residual `surprise` times its least
    surprise: float = 3
    patience: int | None = None  # iterations for which v(A→B) may stall, anywhere but at a fixed point
    stalled: float = 0.97
    at_rest: float = 0.3  # the most that a step may be at a fixed point, as a share of the estimate's own error
    circling: float = inf  # the most that a squared step may be, over the one before


@dataclass(frozen=True)
class WatchedVampState:
    inner: VampState
    expected_residual: float = inf
    least_residual: float = inf
    strikes: int = 0
    least_variance: float = inf
    stale: int = 0  # iterations since v(A→B) was last clearly below its least


State = WatchedVampState | CoolingState


@dataclass(frozen=True)
class VampWithFallback(Solver):
    block_a: BlockA
    watch: Watch
    symmetric: CooledDouglasRachford

    def start(self, linear: Array | None = None) -> State:
        return WatchedVampState(vamp.start(self.model))

    def resumed(self, state: State, handover: Handover) -> State:
        if isinstance(state, CoolingState):
            return self.symmetric.resumed(state, handover)
        return WatchedVampState(replace(state.inner, noise_var=handover.noise_var, memory=None))

    def for_new_operator(self, state: State) -> State:
        if isinstance(state, CoolingState):
            return self.symmetric.for_new_operator(state)
        return WatchedVampState(replace(state.inner, memory=None))

    def residual_dof(self, state: State, report: Report) -> float:
        if isinstance(state, CoolingState):
            return self.symmetric.residual_dof(state, report)
        return super().residual_dof(state, report)

    def step(self, state: State, context: StepContext) -> tuple[State, Report]:
        if isinstance(state, WatchedVampState):
            residual = self.model.y - self.model.system.forward(state.inner.message)
            size = energy(residual)
            if self._has_failed(state, size) or self._is_stuck(state, context.changes):
                state = self.symmetric.start()
            elif state.inner.estimate is not None and self._is_circling(context.changes):
                state = _handed_over(state.inner)
            else:
                inner, report = vamp.step(self.model, self.block_a, state.inner, residual, context)
                misfit = energy(self.model.y - self.model.system.forward(report.estimate))
                if misfit <= self.watch.lost * energy(self.model.y):
                    return self._watched(replace(state, inner=inner), size, report), replace(report, residual=misfit)
                state = self.symmetric.start()
        return self.symmetric.step(state, context)

    def _watched(self, state: WatchedVampState, residual: float, report: Report) -> WatchedVampState:
        fell = report.var_to_denoiser < self.watch.stalled * state.least_variance
        return WatchedVampState(
            state.inner,
            expected_residual=expected_residual(self.model, report.noise_var, report.assumed_variance),
            least_residual=min(residual, state.least_residual),
            strikes=state.strikes + 1 if residual > self.watch.surprise * state.least_residual else 0,
            least_variance=report.var_to_denoiser if fell else state.least_variance,
            stale=0 if fell else state.stale + 1,
        )

    def _has_failed(self, state: WatchedVampState, residual: float) -> bool:
        most = self.watch.most_over_expected * state.expected_residual
        return state.strikes >= self.watch.most_strikes or not residual <= most

    def _is_stuck(self, state: WatchedVampState, changes: tuple[float, ...]) -> bool:
        """Whether the run has stalled anywhere but at a fixed point that VAMP's theory vouches for."""
        patience, inner = self.watch.patience, state.inner
        if patience is None or state.stale % (patience + 1) < patience:
            return False
        at_rest = min(changes[-patience:], default=inf) < self.watch.at_rest * inner.alpha * inner.var_to_denoiser
        return not (at_rest and mixes(self.model.system))

    def _is_circling(self, changes: tuple[float, ...]) -> bool:
        """With BM3D, plain VAMP can circle short of its fixed point without ever failing."""
        return len(changes) > 2 and changes[-1] > self.watch.circling * changes[-2]


def _handed_over(state: VampState) -> CoolingState:
    assert state.estimate is not None
    dual = (state.estimate - state.message) * ((1 - state.alpha) / state.alpha)  # x(A→B) − x̂
    return CoolingState(Split(state.estimate, dual), state.var_to_denoiser, state.var_to_linear, state.noise_var)
