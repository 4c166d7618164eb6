"""The course of one run. Its first prior shows whether the model needs fitting, and if so the choice starts again."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from vamp_recon.arrays import Array
from vamp_recon.recon.driver import Progress
from vamp_recon.recon.fitting.nuisance import Nuisance, Values, with_values
from vamp_recon.recon.fitting.pilot import Pilot
from vamp_recon.recon.fitting.search import fitted_values
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.scan import Scan
from vamp_recon.recon.selection.loop import Selection, SelectionState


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
            yield state
        yield from selection.iterate(state)

    def _fitted(self, selection: Selection, state: SelectionState) -> Values:
        if not self.planner.validates:
            selection = Selection(self._scout_for(self._scan), self._item, None)
            state = selection.start(Progress.before(0, 0))
            state = deque(chain([state], _until_leader(selection, state)), 1)[0]
        if (leader := selection.leader(state)) is None or leader[0].model.held_out is None:
            return {}
        plan, progress = leader
        assert progress.report is not None
        pilot = Pilot(self._scan, self._nuisances, plan, self.planner.settings)
        return fitted_values(pilot, pilot.start(progress.state, progress.report), self._nuisances)


def _until_leader(selection: Selection, state: SelectionState) -> Iterator[SelectionState]:
    steps = selection.iterate(state)
    while state.has_iterated or not (state.is_final or selection.leader(state)):
        yield (state := next(steps))
