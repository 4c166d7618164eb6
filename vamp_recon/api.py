"""The Python entry point, which the command line uses too."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vamp_recon import threads as thread_budget
from vamp_recon.arrays import Array
from vamp_recon.errors import InputError
from vamp_recon.instruments.prepare import Preparer
from vamp_recon.operators.user import UserOperator
from vamp_recon.recon.assess import assess
from vamp_recon.recon.driver import Progress, Run
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.plan import default_ladder, make_plan
from vamp_recon.recon.problem import Problem
from vamp_recon.recon.result import Result
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.base import best_constant, error_in
from vamp_recon.settings import Settings


class Reconstructor:
    """Solves one problem after another. What depends only on the operator is kept while that stays the same."""

    def __init__(self, settings: Settings | None = None, threads: int | None = None) -> None:
        self.settings, self._threads = settings or Settings(), threads or thread_budget.available()
        self._prepare, self._model_of = Preparer(self.settings), ModelMaker(self.settings)

    def __call__(
        self,
        problem: Problem,
        truth: Array | None = None,
        item: int = 0,
        on_iteration: Callable[[Progress], None] | None = None,
        resume: Progress | None = None,
    ) -> Result:
        """`item` seeds the random draws. `on_iteration` gets each Progress, from which `resume` carries on."""
        if truth is not None:
            if truth.shape != problem.operator.signal_shape:
                raise InputError(
                    f"/x_true has shape {truth.shape}, but the signal's is {problem.operator.signal_shape}"
                )
            truth = truth.astype(np.result_type(truth, float), copy=False)
        runs_user_code = self.settings.names_code or isinstance(problem.operator, UserOperator)
        with thread_budget.budget(self._threads, threaded_blas=runs_user_code):
            clock = time.perf_counter()
            settings = replace(self.settings, denoisers=self.settings.denoisers or default_ladder(problem))
            plan = make_plan(self._prepare(problem), settings, self._model_of)
            run = Run(plan, settings, item, truth)
            progress = resume
            for progress in run.iterate(resume, time.perf_counter() - clock):
                if on_iteration is not None:
                    on_iteration(progress)
            assert progress is not None
            result = assess(plan.model, progress)
        stated = problem.noise_var if self.settings.noise_var is None else self.settings.noise_var
        return replace(result, noise_var=float(stated)) if stated is not None and np.ndim(stated) == 0 else result


def reconstruct(
    problem: Problem, settings: Settings | None = None, truth: Array | None = None, threads: int | None = None
) -> Result:
    """Recover x. `truth` only adds error columns to the log. Check the result's `status` before using it."""
    return Reconstructor(settings, threads)(problem, truth)


def linear_reconstruction(problem: Problem) -> Array:
    """Regularised least squares, with no denoiser: the plain image to compare a result with."""
    model = ModelMaker(Settings())(Preparer(Settings())(problem))
    constant, unexplained = best_constant(model)
    system, noise_var = model.system, model.first_noise_var(unexplained)
    # An image's energy lies where instruments measure best, so the typical eigenvalue tells its variance.
    variance = error_in(model, unexplained, noise_var) * system.trace / (system.unknowns * system.spectrum.typical)
    shift = noise_var / variance
    correction, _, _ = linear_block.solve(system, model.y - system.forward(constant), shift, None, Limits(30, 0.001))
    return model.in_own_units(constant + correction)
