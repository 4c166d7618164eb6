"""Matrices as they come: columns that are alike, unordered, or share a mean."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.special
from support import cli, measured, nmse_db, noise, read, save, spikes, typical

import vamp_recon as vr
from vamp_recon.instruments.prepare import Preparer
from vamp_recon.priors.catalogue import RIDGE
from vamp_recon.recon.driver import Run
from vamp_recon.recon.likelihood import Gaussian
from vamp_recon.recon.model import ModelMaker
from vamp_recon.recon.plan import make_plan
from vamp_recon.recon.solvers.spike_slab.moves import sweep


def linked(rng, rows, columns, correlation=0.95):
    return noise(rng, (rows, columns)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(correlation ** np.arange(columns)))


@pytest.mark.parametrize("is_complex", [False, True])
def test_the_chain_visits_supports_as_often_as_their_exact_posterior_says(rng, is_complex):
    matrix = linked(rng, 12, 6, 0.8) * np.exp(1j * rng.random((12, 1))) if is_complex else linked(rng, 12, 6, 0.8)
    y, noise_var, slab, log_odds = matrix[:, 2] + noise(rng, 12, is_complex), 1.0, 0.7, -1.0
    supports = [each for count in range(7) for each in combinations(range(6), count)]
    logs = []
    for support in supports:
        covariance = noise_var * np.eye(12) + slab * matrix[:, support] @ matrix[:, support].conj().T
        misfit = np.linalg.slogdet(covariance)[1] + np.vdot(y, np.linalg.solve(covariance, y)).real
        logs.append(log_odds * len(support) - misfit / (2 - is_complex))
    exact = scipy.special.softmax(logs) @ [[column in each for column in range(6)] for each in supports]

    joined = np.c_[matrix, y]
    gram, support, counts = (
        joined.conj().T @ joined + np.diag([noise_var / slab] * 6 + [0]),
        np.zeros(0, int),
        np.zeros(6),
    )
    for draws in rng.uniform(1e-9, 1, (8000, 10, 4)):
        support = sweep(gram, noise_var / slab, noise_var, log_odds, -np.inf, support, 6, draws)[0]
        counts[support] += 1
    assert counts / 8000 == pytest.approx(exact, abs=0.03)


def test_spikes_under_a_ricker_wavelet(rng):
    times = np.arange(-20, 21) / 4
    operator = vr.Convolution((1 - times**2) * np.exp(-(times**2) / 2), (256,), "periodic")

    def error():
        x = np.sign(spikes(rng, 256, 0.035)) * rng.uniform(0.5, 2, 256)
        return nmse_db(vr.reconstruct(replace(measured(rng, operator, x, 35), noise_var=None)).x, x)

    assert typical(error) < -30


def test_twin_columns_share_an_effect_and_its_inclusion(rng):
    matrix = linked(rng, 200, 80, 0.7)
    matrix[:, 61] = matrix[:, 60]
    y = matrix[:, 10] + matrix[:, 60] + 0.3 * noise(rng, 200)
    result = vr.reconstruct(vr.Problem(vr.DenseMatrix(matrix), y), vr.Settings(denoisers=("spike-slab",)))
    twins = result.inclusion[60:62]
    assert result.inclusion[10] > 0.99 and twins.min() > 0.15 and twins.sum() == pytest.approx(1, abs=0.3)
    assert (
        result.x[60:62].sum() == pytest.approx(1, abs=0.1) and np.delete(result.inclusion, [10, 60, 61]).mean() < 0.03
    )


def test_inclusion_is_a_calibrated_probability(rng):
    x = spikes(rng, 20000)
    operator = vr.Transform("dct", x.shape, rng.permutation(x.size)[:10000], signs=rng.choice([-1.0, 1], x.size))
    chances = vr.reconstruct(measured(rng, operator, x, 15)).inclusion
    for low, high in (0, 0.1), (0.1, 0.9), (0.9, 1):
        some = (low <= chances) & (chances <= high)
        assert np.mean(x[some] != 0) == pytest.approx(chances[some].mean(), abs=0.07)


def test_a_batch_has_inclusion_for_its_sparse_items_also_after_a_merge(rng, folder):
    matrix, x = noise(rng, (90, 120)), np.stack([np.sin(np.arange(120) / 9), spikes(rng, 120, 0.05)])
    save("a.h5", {"y": x @ matrix.T + 0.01 * noise(rng, (2, 90)), "operator": {"kind": "matrix", "matrix": matrix}})
    for shard in 0, 1:
        cli("run", "a.h5", "-o", f"{shard}.h5", "--shard", f"{shard}/2")
    cli("merge", "0.h5", "1.h5", "-o", "out.h5")
    cli("export", "out.h5", "-o", "chances.npy", "--part", "inclusion", "--item", 1)
    assert np.isnan(read("out.h5", "inclusion")[0]).all() and np.load("chances.npy")[abs(x[1]) > 0.02].min() > 0.9
    assert "no /inclusion" in cli("export", "0.h5", "-o", "none.npy", "--part", "inclusion", status=2).stderr


@pytest.mark.parametrize("shape", [(150, 300), (700, 1400)])  # written out, and by CG
@pytest.mark.parametrize("is_sparse", [True, False])
def test_a_common_mean_costs_nothing_and_the_estimate_fits_y(rng, shape, is_sparse):
    centred, misses = noise(rng, shape), 0.05 * noise(rng, shape[0])
    x = spikes(rng, shape[1], 0.05) if is_sparse else np.repeat(noise(rng, 10), shape[1] // 10)
    plain, shifted = (
        vr.reconstruct(vr.Problem(vr.DenseMatrix(each), each @ x + misses)) for each in (centred, centred + 30)
    )
    assert nmse_db(shifted.x, x) < max(nmse_db(plain.x, x) + 3, -40)
    assert np.mean(((centred + 30) @ (shifted.x - x) - misses) ** 2) < 4 * 0.05**2


@pytest.mark.parametrize("shape", [(120, 300), (520, 1300)])
def test_many_small_effects_on_unordered_columns_get_ridge(rng, shape):
    matrix = linked(rng, shape[0] + 2000, shape[1])[:, rng.permutation(shape[1])]
    clean = matrix @ noise(rng, shape[1])
    train, y = matrix[: shape[0]], (clean + clean.std() * noise(rng, len(clean)))[: shape[0]]
    result = vr.reconstruct(vr.Problem(vr.DenseMatrix(train), y))
    ridges = (
        train.T @ np.linalg.solve(train @ train.T + each * np.eye(len(y)), y) for each in np.geomspace(10, 1e5, 20)
    )
    assert not {"smooth", "tv", "l1wav"} & set(result.candidates["prior"])
    assert nmse_db(matrix @ result.x, clean) < min(nmse_db(matrix @ each, clean) for each in ridges) + 1


def test_real_wheat_markers_and_spectra(data):
    arrays = np.load(data / "matrices.npz")
    for columns, y, least in (
        (arrays["wheat"], arrays["wheat_yields"][:, 0], 0.15),
        (arrays["gasoline"], arrays["octane"], 0.9),
    ):
        is_test = np.arange(len(y)) % 4 == 0
        columns, y = columns - columns[~is_test].mean(0), y - y[~is_test].mean()
        x = vr.reconstruct(vr.Problem(vr.DenseMatrix(columns[~is_test]), y[~is_test])).x
        assert 1 - np.mean((columns[is_test] @ x - y[is_test]) ** 2) / np.mean(y[is_test] ** 2) > least


@dataclass(frozen=True)
class Huber(Gaussian):
    knee: float = 1.0
    is_quadratic = False

    def site(self, y, fit=None):
        return y, np.ones(y.shape) if fit is None else np.sqrt(self.knee / np.maximum(abs(y - fit), self.knee))


def test_the_likelihood_is_asked_in_each_iteration(rng):
    matrix, x = noise(rng, (3000, 320)), noise(rng, 320)
    y = matrix @ x + 0.01 * noise(rng, 3000) + 50 * spikes(rng, 3000, 0.05)
    expected = np.linalg.lstsq(matrix, y)[0]
    for _ in range(12):
        weights = Huber(None, None, knee=0.05).site(y, matrix @ expected)[1]
        expected = np.linalg.lstsq(matrix * weights[:, None], y * weights)[0]

    settings = vr.Settings(max_iter=13, tol=0)
    scan = Preparer(settings)(vr.Problem(vr.DenseMatrix(matrix), y))
    model = ModelMaker(settings)(replace(scan, likelihood=Huber(1e-4, np.ones(()), knee=0.05 / scan.unit)))
    estimate = Run(make_plan(model, RIDGE, settings), settings).to_the_end().estimate
    assert nmse_db(model.in_own_units(estimate), expected) < -60 and nmse_db(expected, x) < -50


def test_a_few_effects_among_many_linked_markers(rng):
    genotypes = sum(1.0 * (scipy.signal.lfilter([0.44], [1, -0.9], noise(rng, (500, 4400))) > 0.3) for _ in range(2))
    operator = vr.DenseMatrix(genotypes)  # too wide to write out, or to sample
    for _ in range(4):
        clean = genotypes @ (x := spikes(rng, 4400, 0.003))
        result = vr.reconstruct(vr.Problem(operator, clean + 0.1 * clean.std() * noise(rng, 500)))
        assert result.log["denoiser"][-1] == "gm" and nmse_db(result.x, x) < -12


def test_a_constraint_that_y_contradicts_is_a_misfit(rng):
    problem = measured(rng, vr.DenseMatrix(noise(rng, (200, 50))), noise(rng, 50), 50, nonnegative=True)
    result = vr.reconstruct(problem)
    assert result.status == "misfit" or result.noise_var > 100 * problem.noise_var
    assert vr.reconstruct(problem, vr.Settings(noise_var=problem.noise_var)).status == "misfit"


def test_the_sampler_owns_up_to_a_signal_that_is_not_sparse(rng):
    problem = measured(rng, vr.DenseMatrix(noise(rng, (200, 400))), 3 + noise(rng, 400), 40)
    assert vr.reconstruct(problem, vr.Settings(denoisers=("spike-slab",))).estimated_nmse_db > -5


@pytest.mark.parametrize(
    "settings", [{"denoisers": ("spike-slab+dark",)}, {"denoisers": ("bg", "spike-slab")}, {"candidates": abs}]
)
def test_priors_that_cannot_be_run_as_named_are_refused(settings):
    with pytest.raises(vr.InputError):
        vr.Settings(**settings)


def test_a_smooth_prior_does_not_run_wild_where_slow_waves_are_not_measured(rng):
    x = scipy.ndimage.gaussian_filter(noise(rng, 180), 4.5)
    operator = vr.DenseMatrix(np.exp(1j * np.pi * np.outer(rng.uniform(8, 90, 70), np.linspace(-1, 1, 180))))
    assert nmse_db(vr.reconstruct(measured(rng, operator, x, 45), vr.Settings(denoisers=("smooth",))).x, x) < 13


def test_real_linked_genotypes(data):
    arrays = np.load(data / "matrices.npz")
    genotypes, trait = (each - each.mean(0) for each in (arrays["genotypes"], arrays["genotype_traits"][:, 0]))
    x = vr.reconstruct(vr.Problem(vr.DenseMatrix(genotypes), trait)).x
    assert nmse_db(genotypes @ x, genotypes @ arrays["genotype_effects"][:, 0]) < -12


def test_a_signal_too_dense_for_the_sampler_goes_to_the_mixture(rng):
    x = np.zeros(900)
    x[rng.permutation(900)[:90]] = rng.uniform(0.3, 1.5, 90)
    result = vr.reconstruct(measured(rng, vr.DenseMatrix(linked(rng, 700, 900, 0.8)), x, 30))
    scores = dict(zip(result.candidates["prior"], result.candidates["score"], strict=True))
    assert scores["spike-slab"] > 1000 * scores["gm"] and nmse_db(result.x, x) < -25


def lorentzians(rng, size, count=5):
    places = np.arange(size)
    return sum(rng.uniform(0.3, 1) / (1 + ((places - at) / 2) ** 2) for at in rng.uniform(0, size, count))


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_spectrum_of_peaks_is_recovered_far_better_than_by_spikes_or_steps(rng, is_complex):
    def gain():
        x = lorentzians(rng, 300) + 0.2
        problem = replace(measured(rng, vr.DenseMatrix(noise(rng, (120, 300), is_complex)), x, 55), noise_var=None)
        default, *others = (
            nmse_db(vr.reconstruct(problem, vr.Settings(denoisers=each)).x, x) for each in (None, ("gm",), ("tv",))
        )
        return min(others) - default

    assert typical(gain) > 4


def test_peaks_estimates_its_own_error_under_a_tall_matrix(rng):
    def miss():
        x = lorentzians(rng, 150)
        problem = replace(measured(rng, vr.DenseMatrix(noise(rng, (400, 150))), x, 15), noise_var=None)
        result = vr.reconstruct(problem, vr.Settings(denoisers=("peaks",)))
        return result.estimated_nmse_db - nmse_db(result.x, x)

    assert abs(typical(miss)) < 3
