"""1-D signals, against an oracle that knows where the non-zeros are."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.ndimage
from scipy.sparse.linalg import LinearOperator
from support import instrument, measured, nmse_db, noise, spikes, typical

import vamp_recon as vr


def oracle(matrix, problem, x):
    known, estimate = matrix[:, x != 0], np.zeros_like(x)
    estimate[x != 0] = np.linalg.solve(
        known.conj().T @ known + problem.noise_var * np.eye(known.shape[1]), known.conj().T @ problem.y
    )
    return estimate


@pytest.mark.parametrize("settings", [{}, {"cg_drop": 0.8}, {"algorithm": "multid-amp"}, {"denoisers": ("bg",)}])
@pytest.mark.parametrize(("is_complex", "gain"), [(False, 1), (True, 1e7)])
@pytest.mark.parametrize("noise_known", [True, False])
def test_every_algorithm_nears_the_oracle(rng, settings, is_complex, gain, noise_known):
    matrix, x = gain * noise(rng, (400, 800), is_complex), noise(rng, 800, is_complex) * (rng.random(800) < 0.1)
    problem = measured(rng, vr.DenseMatrix(matrix), x, 35)
    result = vr.reconstruct(problem if noise_known else replace(problem, noise_var=None), vr.Settings(**settings))
    assert result.status == "converged" and nmse_db(result.x, x) < nmse_db(oracle(matrix, problem, x), x) + 3
    assert "algorithm" in settings or 0.5 < result.noise_var / problem.noise_var < 2


def test_warm_cg_reaches_the_exact_linear_step_and_counts_its_calls(rng):
    exact, x, calls = instrument(rng, "transform", (2**14,), 0.5, condition=1e4), spikes(rng, 2**14), []
    problem = measured(rng, exact, x, 40)

    def counted(method):
        return lambda values: calls.append(1) or method(values)

    hidden = vr.UserOperator(
        LinearOperator((2**13, 2**14), counted(exact.forward), counted(exact.adjoint), dtype=float)
    )
    result = vr.reconstruct(replace(problem, operator=hidden), vr.Settings(denoisers=("gm",)), truth=x)
    assert result.log["operator_calls"][-1] == len(calls) < 4500
    assert nmse_db(result.x, x) < nmse_db(vr.reconstruct(problem).x, x) + 0.5 < -30
    assert result.log["var_to_denoiser"][-1] == pytest.approx(result.log["var_true"][-1], rel=0.15)


@pytest.mark.parametrize(("size", "condition", "seed"), [(1024, 1e4, 1), (2**14, 1e5, 1), (2**14, 1e5, 2)])
def test_near_the_threshold_neither_linear_step_gives_up(size, condition, seed):
    rng = np.random.default_rng(seed)
    exact, x = instrument(rng, "transform", (size,), 0.5, condition=condition), spikes(rng, size)
    problem = measured(rng, exact, x, 40)
    hidden = vr.UserOperator(LinearOperator((size // 2, size), exact.forward, exact.adjoint, dtype=float))
    for operator in exact, hidden:
        assert nmse_db(vr.reconstruct(replace(problem, operator=operator)).x, x) < -22


def test_a_run_that_is_kept_going_stays_at_its_fixed_point(rng):
    x = spikes(rng, 2048)
    problem = measured(rng, instrument(rng, "transform", x.shape, 0.5, condition=1e3), x, 40)
    errors = vr.reconstruct(problem, vr.Settings(tol=0, max_iter=120), truth=x).log["nmse_db"]
    assert errors[40:].max() < errors.min() + 1 < -30


def test_cg_drop_lowers_the_variance_as_asked(rng):
    x = spikes(rng, 2**13)
    problem = measured(rng, instrument(rng, "transform", x.shape, 0.5, condition=1e4), x, 40)
    log = vr.reconstruct(problem, vr.Settings(cg_drop=0.9, max_iter=40, tol=0), truth=x).log
    variances = log["var_to_denoiser"]
    assert len(variances) == 40 and np.mean(variances[1:] <= 0.9 * variances[:-1]) > 0.9
    assert np.median(abs(variances / log["var_true"] - 1)) < 0.1


def test_the_truth_changes_only_the_log(rng):
    x = spikes(rng, 500)
    problem = measured(rng, instrument(rng, "transform", x.shape, 0.5), x, 30)
    told, blind = vr.reconstruct(problem, truth=x), vr.reconstruct(problem)
    assert np.array_equal(told.x, blind.x) and set(told.log) - set(blind.log) == {"var_true", "nmse_db"}
    assert told.log["nmse_db"][-1] == pytest.approx(nmse_db(told.x, x))


def test_noiseless_data_is_recovered_and_its_noise_is_not_zero(rng):
    x = spikes(rng, 2000)
    operator = instrument(rng, "transform", x.shape, 0.5)
    result = vr.reconstruct(vr.Problem(operator, operator.forward(x)))
    assert nmse_db(result.x, x) < -100 and result.noise_var > 0


def test_a_variance_for_each_measurement_is_honoured(rng):
    matrix, x = noise(rng, (300, 400)) / 17, spikes(rng, 400)
    variances = np.where(np.arange(300) < 100, 1.0, 1e-4)
    problem = vr.Problem(vr.DenseMatrix(matrix), matrix @ x + np.sqrt(variances) * noise(rng, 300), variances)
    assert nmse_db(vr.reconstruct(problem).x, x) < -30


def test_a_real_signal_needs_half_as_many_complex_measurements(rng):
    x = spikes(rng, 2048)
    problem = measured(rng, vr.Transform("dft", x.shape, rng.permutation(1024)[:360]), x, 40, real=True)
    result = vr.reconstruct(problem)
    assert result.x.dtype == float and nmse_db(result.x, x) < -35


@pytest.mark.parametrize("kind", ["mask", "transform", "convolution"])
def test_a_smooth_signal_gets_a_prior_for_smoothness(rng, kind):
    def error():
        x = scipy.ndimage.gaussian_filter1d(noise(rng, 2048), 12)
        result = vr.reconstruct(measured(rng, instrument(rng, kind, x.shape, 0.4), x, 30))
        assert set(result.log["denoiser"]) <= {"l1wav", "smooth"}
        return nmse_db(result.x, x)

    assert typical(error) < -25


def test_deconvolution_leaves_plain_vamp(rng):
    x = spikes(rng, 2000, 0.02)
    result = vr.reconstruct(
        measured(rng, instrument(rng, "convolution", x.shape, 1), x, 50), vr.Settings(denoisers=("gm",))
    )
    assert (result.log["step"][0], result.log["step"][-1]) == ("vamp", "symmetric") and nmse_db(result.x, x) < -30


def test_too_few_measurements_are_pointed_out(rng):
    x = spikes(rng, 2000, 0.3)
    assert "too few" in vr.reconstruct(measured(rng, instrument(rng, "transform", x.shape, 0.1), x, 40)).notes[-1]


def test_amp_fails_aloud_on_patterns_with_a_mean(rng):
    problem = measured(rng, vr.DenseMatrix(rng.integers(0, 2, (300, 600))), x := spikes(rng, 600), 50)
    result = vr.reconstruct(problem, vr.Settings(algorithm="multid-amp"))
    assert result.status == "diverged" and "cg-vamp" in result.message and np.isfinite(result.x).all()
    assert nmse_db(vr.reconstruct(problem).x, x) < -35


@pytest.mark.parametrize("spread", [5, 10, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_columns_of_unequal_norm(spread, seed):
    rng = np.random.default_rng(seed)
    matrix, x = noise(rng, (200, 400)) * np.geomspace(1, spread, 400), spikes(rng, 400)
    assert nmse_db(vr.reconstruct(vr.Problem(vr.DenseMatrix(matrix), matrix @ x)).x, x) < -60


def test_columns_of_zeros(rng):
    seen = rng.random(600) < 0.7
    matrix, x = noise(rng, (220, 600)) * seen, spikes(rng, 600)
    result = vr.reconstruct(measured(rng, vr.DenseMatrix(matrix), x, 40))
    assert nmse_db(result.x, x * seen) < -38 and not result.x[~seen].any()
