"""Cases that no prior can settle get a warning, and their nearest sound neighbours get none."""

import numpy as np
import pytest
import scipy.linalg
from support import nmse_db, noise, picture, spikes, typical

import vamp_recon as vr


def solved(operator, y, noise_var=None, **settings):
    result = vr.reconstruct(vr.Problem(operator, operator.unpack(y), noise_var), vr.Settings(**settings))
    return result, [note for note in result.notes if note.startswith("Warning")]


@pytest.mark.parametrize("apart", [1, 40])
def test_spikes_closer_than_the_blur(rng, apart):
    x, kernel = np.zeros(400), np.exp(-(np.arange(-6, 7) ** 2) / 4.5)
    x[[50, 150, 250, 330]], x[np.array([50, 150, 250, 330]) + apart] = 1, -0.7
    blur = vr.Convolution(kernel / kernel.sum(), x.shape, "periodic")
    y = blur.forward(x) + 0.002 * noise(rng, x.shape)
    warnings = solved(blur, y, denoisers=("gm",))[1]  # which, unlike the default, cannot tell them apart
    assert any("closer or narrower" in each for each in warnings) == (apart == 1)
    assert nmse_db(solved(blur, y)[0].x, x) < -30


@pytest.mark.parametrize(("rows", "is_sparse", "stated"), [(100, 0, 0), (100, 0, 1), (100, 1, 0), (200, 0, 0)])
def test_noise_that_a_square_matrix_cannot_show(rng, rows, is_sparse, stated):
    def is_warned():
        matrix, x = noise(rng, (rows, 100)), spikes(rng, (100,)) if is_sparse else noise(rng, (100,))
        y, noise_var = matrix @ x + 0.05 * noise(rng, (rows,)), 0.05**2 if stated else None
        return any("give the true noise_var" in each for each in solved(vr.DenseMatrix(matrix), y, noise_var)[1])

    assert typical(is_warned, 15) == (rows == 100 and not (is_sparse or stated))


@pytest.mark.parametrize("size", [0, 10])
@pytest.mark.parametrize("kind", ["matrix", "transform", "mask"])
def test_wild_measurements_are_named(rng, kind, size):
    x = picture(64, 64) if kind == "mask" else spikes(rng, (400,))
    operator = {
        "matrix": vr.DenseMatrix(noise(rng, (250, 400))),
        "transform": vr.Transform("dct", (400,), rng.permutation(400)[:250], signs=rng.choice([-1.0, 1], 400)),
        "mask": vr.Mask(np.indices((64, 64)).sum(0) % 2 == 0),
    }[kind]
    y = operator.forward(x)
    y += y.std() * (0.02 * noise(rng, y.shape) + size * (np.arange(y.size) == 201))
    warnings = [each for each in solved(operator, y)[1] if "if faulty" in each]
    assert len(warnings) == (size > 0) and all(
        ("at [6, 18];" if kind == "mask" else "at 201;") in each for each in warnings
    )


def test_strong_rows_are_no_outliers_under_a_poor_denoiser(rng):
    def false_alarms():
        gains, x, signs = np.geomspace(5, 0.005, 250), spikes(rng, (1000,)), rng.choice([-1.0, 1], 1000)
        operator = vr.Transform("dct", x.shape, rng.permutation(1000)[:250], signs=signs, gains=gains)
        problem = vr.Problem(operator, operator.forward(x) + 0.004 * noise(rng, (250,)), 0.004**2)
        denoisers = "l1wav", lambda noisy, sigma: np.sign(noisy) * np.maximum(abs(noisy) - sigma, 0)
        results = (vr.reconstruct(problem, vr.Settings(denoisers=(each,))) for each in denoisers)
        return sum("outliers" in note for result in results for note in result.notes)

    assert typical(false_alarms) == 0


def test_the_error_figure_counts_unknowns_that_nothing_measures(rng):
    matrix, x = noise(rng, (300, 100)) * (np.arange(100) >= 5), rng.choice([-1.0, 1], 100)
    result = solved(vr.DenseMatrix(matrix), matrix @ x + 0.01 * noise(rng, (300,)))[0]
    assert result.estimated_nmse_db == pytest.approx(nmse_db(result.x, x), abs=1)


def test_spikes_under_a_large_matrix_of_nearly_equal_columns(rng):
    matrix = noise(rng, (1500, 600)) @ scipy.linalg.cholesky(scipy.linalg.toeplitz(0.99 ** np.arange(600)))
    operator = vr.DenseMatrix(matrix)

    def scores():
        clean = matrix @ (x := spikes(rng, (600,)))
        result = solved(operator, clean + 0.005 * clean.std() * noise(rng, (1500,)))[0]
        return nmse_db(result.x, x), "diverged" in result.candidates["outcome"]

    error, has_diverged = typical(scores, 7)
    assert error < -38 and not has_diverged
