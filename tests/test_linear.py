"""The linear block and its variances, against dense linear algebra."""

import numpy as np
import pytest
from support import noise

import vamp_recon as vr
from vamp_recon.recon import ladder
from vamp_recon.recon.linalg.cg import Limits
from vamp_recon.recon.scan import Traits
from vamp_recon.recon.solvers import linear_block
from vamp_recon.recon.solvers.auto_cg import tuned_step
from vamp_recon.recon.system import System


def system_of(matrix):
    return System(vr.DenseMatrix(matrix), Traits(), np.ones(len(matrix), bool), matrix.dtype, 0)


def graded(rng, rows, columns, is_complex=False):
    return np.geomspace(1, 0.03, rows)[:, None] * noise(rng, (rows, columns), is_complex) / np.sqrt(columns)


@pytest.mark.parametrize("among_measurements", [False, True])
@pytest.mark.parametrize("is_complex", [False, True])
def test_cg_solves_the_system_cold_and_warm(rng, among_measurements, is_complex):
    matrix, z = graded(rng, 40, 70, is_complex), noise(rng, 40, is_complex)
    exact = matrix.conj().T @ np.linalg.solve(matrix @ matrix.conj().T + 0.01 * np.eye(40), z)
    system = system_of(matrix)
    cold, warm, _ = linear_block.solve(system, z, 0.01, None, Limits(200, 1e-10), among_measurements)
    again, _, steps = linear_block.solve(system, 2 * z, 0.01, warm, Limits(1, 0.1), among_measurements)
    assert np.allclose(cold, exact) and np.allclose(again, 2 * exact) and steps <= 1


@pytest.mark.parametrize("shape", [(100, 150), (600, 900), (900, 600)])
@pytest.mark.parametrize("shift", [1e-3, 1.0])
def test_the_quadrature_gives_gamma(rng, shape, shift):
    matrix = graded(rng, *shape)
    share = np.trace(matrix.T @ np.linalg.solve(matrix @ matrix.T + shift * np.eye(shape[0]), matrix)) / shape[1]
    assert 0.84 < system_of(matrix).spectrum.variance_ratio(shift) / (1 / share - 1) < 1.1


@pytest.mark.parametrize("target", [5.0, 1e-9])
def test_auto_tuned_cg_knows_its_variance_and_gives_up_on_an_impossible_drop(rng, target):
    matrix, error = graded(rng, 1500, 3000), noise(rng, 3000)
    z = 0.01 * noise(rng, 1500) - matrix @ error
    step = tuned_step(system_of(matrix), z, 1e-4, 1.0, target, 500, rng)
    assert step.variance == pytest.approx(np.mean((error + step.gamma * step.back_projection) ** 2), rel=0.3)
    assert step.variance <= target if target > 1 else 10 < step.steps < 200


def test_the_quarter_slope_rule():
    assert not ladder.quarter_slope([100, 10, 6, 4], 1, 10)
    assert ladder.quarter_slope([100, 10, 6, 5.1], 1, 10)
    steady = [100, 10, 9, 8.1]  # never a quarter of the slope before, but slow for a stage that costs as much
    assert ladder.quarter_slope(steady, 1, 1) and not ladder.quarter_slope(steady, 1, 10)


@pytest.mark.parametrize("stages", range(1, 6))
@pytest.mark.parametrize("max_iter", [1, 2, 5, 40])
def test_every_run_ends_on_the_last_stage(stages, max_iter):
    assert ladder.lowest_stage(max_iter - 1, stages, max_iter) == stages - 1
    assert max_iter < stages or ladder.lowest_stage(0, stages, max_iter) == 0
