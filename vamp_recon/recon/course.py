"""The course of one run. Its first prior shows whether the model needs fitting, and if so the choice starts again."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from math import inf

from vamp_recon.arrays import Array
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.fitting.nuisance import Nuisance, RigidPrior, Values, with_values
from vamp_recon.recon.fitting.pilot import Pilot, Stage
from vamp_recon.recon.fitting.search import fitted_values, with_rigid_prior
from vamp_recon.recon.misfit import CONTRADICTED
from vamp_recon.recon.plan import Plan
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.result import UNTRUSTED, Result
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.selection.loop import Selection, SelectionState

_EXPLAINED = 3  # times


class Course:
    """`scout_for` plans a quick run with measurements held out, for where the run's own plan holds none out."""

    def __init__(
        self,
        scan: Scan,
        nuisances: Sequence[Nuisance],
        planner_for: Callable[[Scan], Planner],
        scout_for: Callable[[Scan], Planner],
        item: int = 0,
        truth: Array | None = None,
    ) -> None:
        self._scan, self._nuisances = (
            scan,
            [each for each in nuisances if scan.traits.can_hold_out and each.applies(scan)],
        )
        self._planner_for, self._scout_for, self._item, self._truth = planner_for, scout_for, item, truth

    def _plan(self, values: Values | None) -> Selection:
        self.scan = with_values(self._scan, self._nuisances, values or {})
        self.planner = self._planner_for(self.scan)
        return Selection(self.planner, self._item, self._truth)

    def iterate(self, state: SelectionState | None, seconds: float = 0.0) -> Iterator[SelectionState]:
        """The state at the start, unless it is given, and after each step. `scan` and `planner` go with it."""
        selection = self._plan(state.fitted if state else None)
        if state is None:
            yield (state := selection.start(Progress.before(0, seconds), None if self._nuisances else {}))
        if state.fitted is None:
            if self.planner.validates:
                for state in _until_leader(selection, state):  # noqa: B020
                    yield state
            state = selection.charged(lambda now: replace(now, fitted=self._fitted(selection, now)), state)
            if state.fitted:
                state = (selection := self._plan(state.fitted)).start(state.current, state.fitted)
            yield (state := replace(state, runs=()) if state.is_final else state)
        yield from selection.iterate(state)

    def _fitted(self, selection: Selection, state: SelectionState) -> Values:
        usual, values = [each for each in self._nuisances if not isinstance(each, RigidPrior)], {}
        if (leader := selection.leader(state) if self.planner.validates else self._scouted(self._scan)) is None:
            return {}
        if started := self._started(self._scan, leader, {}):
            values = fitted_values(*started, usual)
        for rigid in (each for each in self._nuisances if isinstance(each, RigidPrior)):
            posed = rigid.posed(self._scan)
            if started := self._started(posed, self._scouted(with_values(posed, usual, values)), values):
                values = with_rigid_prior(*started, rigid, [each for each in usual if each.hides])
        return values

    def with_slip_named(self, result: Result, slips: Callable[[Scan], Iterable[tuple[str, Scan]]]) -> Result:
        """If y contradicts the model, or fitted parameters may hide that it does, the usual slips are tried."""

        def score(scan: Scan) -> float:
            leader = self._scouted(scan)
            return min(leader[1].history.scores, default=inf) * leader[0].model.noise_unit if leader else inf

        is_contradicted = result.message.startswith(CONTRADICTED)
        may_hide = result.misfit > 1 and any(
            each.mimics_slips and each.field in result.fitted for each in self._nuisances
        )
        if not (is_contradicted or (may_hide and result.status not in UNTRUSTED)):
            return result
        best, cause = min(((score(scan), cause) for cause, scan in slips(self._scan)), default=(inf, ""))
        if best < inf and _EXPLAINED * best < score(self._scan) and (is_contradicted or best < score(self.scan)):
            message = result.message or f"{CONTRADICTED}, so the estimate cannot be trusted"
            return replace(
                result, status="misfit", message=f"{message}. It would fit if {cause}", estimated_nmse_db=0.0
            )
        return (
            replace(result, message=f"{result.message}; check {self._scan.traits.causes}")
            if is_contradicted
            else result
        )

    def _scouted(self, scan: Scan) -> tuple[Plan, Progress] | None:
        selection = Selection(self._scout_for(scan), self._item, None)
        start = selection.start(Progress.before(0, 0))
        return selection.leader(deque(chain([start], _until_leader(selection, start)), 1)[0])

    def _started(self, scan: Scan, leader: tuple[Plan, Progress] | None, values: Values) -> tuple[Pilot, Stage] | None:
        if leader is None or leader[0].model.held_out is None or leader[1].report is None:
            return None
        pilot = Pilot(scan, self._nuisances, leader[0], self.planner.settings)
        return pilot, pilot.start(values, leader[1].state, leader[1].report)


def _until_leader(selection: Selection, state: SelectionState) -> Iterator[SelectionState]:
    steps = selection.iterate(state)
    while state.has_iterated or not (state.is_final or selection.leader(state)):
        yield (state := next(steps))
