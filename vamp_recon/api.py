"""The Python entry point, which the command line uses too."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from vamp_recon import threads as thread_budget
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.prepare import Preparer, allowed_corrections
from vamp_recon.instruments.registry import instrument_of
from vamp_recon.operators.wrappers import on_numbers_like
from vamp_recon.priors.offer import SCOUT, SavedCandidate, offer_for
from vamp_recon.recon.assess import assess, candidate_table
from vamp_recon.recon.course import Course
from vamp_recon.recon.fitting.nuisance import RigidPrior, with_values
from vamp_recon.recon.likelihood import Gaussian
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.planner import Planner
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.result import Result
from vamp_recon.recon.scan import Scan, Traits
from vamp_recon.recon.selection.loop import SelectionState
from vamp_recon.settings import Settings


@dataclass(frozen=True)
class SharedChoice:
    """What was chosen on a typical part of a volume, for all of its slabs."""

    candidate: SavedCandidate  # the prior, its strength and the noise level
    tried: dict[str, Array]  # see `Result.candidates`
    notes: tuple[str, ...]
    size: float  # the root mean square of the estimate there
    fitted: dict[str, Array]  # see `Result.fitted`


class Reconstructor:
    """Solves one problem after another. What depends only on the operator is kept while that stays the same."""

    def __init__(
        self, settings: Settings | None = None, threads: int | None = None, shared: SharedChoice | None = None
    ) -> None:
        """With `shared`, from `choose`, nothing else is tried."""
        self._shared = shared
        self.settings, self._threads = settings or Settings(), threads or thread_budget.available()
        self._prepare, self._model_of = Preparer(self.settings), ModelMaker(self.settings)

    def _course(self, problem: Problem, item: int = 0, truth: Array | None = None) -> Course:
        settings, shared, instrument = self.settings, self._shared, instrument_of(problem.operator.kind)
        offer = offer_for(settings, instrument.lineup, instrument.last_step, shared.candidate if shared else None)
        scan = self._prepare(problem)
        nuisances = [] if settings.is_plain else allowed_corrections(problem.operator.kind, settings.corrections)[1]
        if settings.denoisers:
            nuisances = [each for each in nuisances if not isinstance(each, RigidPrior)]
        if shared:  # a slab fits only what is its own, and only if the typical planes called for it
            scan = with_values(scan, [each for each in nuisances if each.is_shared], shared.fitted)
            nuisances = [each for each in nuisances if not each.is_shared and each.field in shared.fitted]
        scout_settings = Settings(seed=settings.seed, holdout=settings.holdout)
        return Course(
            scan,
            nuisances,
            partial(Planner, settings=settings, model_of=self._model_of, offer=offer),
            partial(
                Planner,
                settings=scout_settings,
                model_of=ModelMaker(scout_settings, self._model_of.counter),
                offer=SCOUT,
            ),
            item,
            truth,
        )

    def choose(self, problem: Problem) -> SharedChoice:
        """What a run on this problem would end on."""
        with thread_budget.budget(self._threads):
            course = self._course(problem)
            state = next(
                each
                for each in course.iterate(None)
                if each.is_final and each.fitted is not None and (each.current.report or each.status != "running")
            )
        planner = course.planner
        trials = planner.replayed(state.outcomes)[0]
        finalist = planner.finalist(trials)
        if trials:
            finalist = replace(finalist, noise_var=planner.chosen(trials).outcome.noise_var or None)
        x = planner.final_plan(trials).model.in_own_units(state.current.estimate)
        return SharedChoice(
            SavedCandidate.of(finalist, self.settings),
            candidate_table(planner, trials, 0),
            planner.noise_notes(trials),
            float(np.linalg.norm(x.astype(np.result_type(x, float)))) / x.size**0.5,
            state.fitted or {},
        )

    def __call__(
        self,
        problem: Problem,
        truth: Array | None = None,
        item: int = 0,
        on_iteration: Callable[[SelectionState], None] | None = None,
        resume: SelectionState | None = None,
    ) -> Result:
        """`item` seeds the random draws. `on_iteration` gets each SelectionState, from which `resume` carries on."""
        if truth is not None:
            if truth.shape != problem.signal_shape:
                raise InputError(f"/x_true has shape {truth.shape}, but the signal's is {problem.signal_shape}")
            truth = truth.astype(np.result_type(truth, float), copy=False)
        with thread_budget.budget(self._threads):
            clock = time.perf_counter()
            shared, state, instrument = self._shared, resume, instrument_of(problem.operator.kind)
            course = self._course(problem, item, truth)
            for state in course.iterate(resume, time.perf_counter() - clock):
                if on_iteration is not None:
                    on_iteration(state)
            assert state is not None
            result = assess(course.planner, state, item, shared.size if shared else 0.0)
            result = course.with_slip_named(result, instrument.slips)
        if shared:
            tried = shared.tried | {"item": np.full_like(shared.tried["item"], item)}
            result = replace(result, candidates=tried, notes=shared.notes + result.notes)
            result = replace(result, fitted=_shared_values(problem, shared) | result.fitted)
        if self.settings.save_maps:
            result = replace(
                result, maps=instrument.maps_of(course.scan.operator if result.fitted else problem.operator)
            )
        stated = problem.noise_var if self.settings.noise_var is None else self.settings.noise_var
        is_as_stated = stated is not None and np.ndim(stated) == 0 and np.isclose(result.noise_var, stated, 1e-6, 0)
        return replace(result, noise_var=float(stated)) if stated is not None and is_as_stated else result


def _shared_values(problem: Problem, shared: SharedChoice) -> dict[str, Array]:
    own = [each.field for each in instrument_of(problem.operator.kind).nuisances() if not each.is_shared]
    return {name: values for name, values in shared.fitted.items() if name not in own}


def reconstruct(
    problem: Problem, settings: Settings | None = None, truth: Array | None = None, threads: int | None = None
) -> Result:
    """Recover x. `truth` only adds error columns to the log. Check the result's `status` before using it."""
    return Reconstructor(settings, threads)(problem, truth)


def residual(problem: Problem, x: Array, fitted: dict[str, Array] | None = None) -> Array:
    """y − A x, laid out as y is, with zeros where nothing was measured. `fitted` is the result's."""
    operator, y = problem.operator, problem.operator.layout.pack(problem.y)
    signal = np.zeros(operator.signal_shape, complex if operator.is_complex or np.iscomplexobj(y) else float)
    signal[problem.kept] = x
    scan = Scan(
        operator, y.astype(signal.dtype), 1.0, (operator, y), Traits(), Gaussian(None, np.ones(())), False, False
    )
    nuisances = [each for each in instrument_of(operator.kind).nuisances() if each.is_of_raw_scan] if fitted else []
    scan = with_values(scan, nuisances, fitted or {})
    return operator.unpack(scan.y - on_numbers_like(scan.operator, signal).forward(signal))
