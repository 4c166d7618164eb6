"""The data choose the prior and the noise level, and the result says how wrong it is."""

import json
from pathlib import Path

import numpy as np
import pytest
from phantoms import blobs, kspace_of
from scipy import ndimage
from support import cli, gaussian_fields, instrument, measured, nmse_db, noise, picture, read, save, spikes

import vamp_recon as vr

BLUR = ndimage.gaussian_filter(np.pad([[1.0]], 5), 1.2)


def chosen(result):
    return str(result.candidates["prior"][result.candidates["outcome"] == "chosen"][0])


def coded(rng, size, rows):
    return vr.Transform("dct", (size,), rng.permutation(size)[:rows], signs=rng.choice([-1.0, 1], size))


@pytest.mark.parametrize(
    ("draw", "priors"),
    [
        (lambda rng: spikes(rng, 600, 0.05), {"gm"}),
        (lambda rng: np.repeat(noise(rng, 6), 100), {"tv"}),
        (lambda rng: np.cos(np.linspace(0, 7, 600)), {"smooth", "l1wav"}),
    ],
)
def test_each_signal_gets_the_prior_that_suits_it(rng, draw, priors):
    x = draw(rng)
    result = vr.reconstruct(measured(rng, coded(rng, 600, 240), x, 30))
    assert chosen(result) in priors and nmse_db(result.x, x) < -30


def test_stars_stay_points_and_are_no_outliers(rng):
    x = (rng.random((48, 48)) < 0.01) * rng.uniform(0.5, 2, (48, 48))
    result = vr.reconstruct(measured(rng, vr.Convolution(BLUR, x.shape, "periodic"), x, 40))
    assert chosen(result) == "gm" and nmse_db(result.x, x) < -20 and not result.notes


def test_a_polynomial_fit_is_as_good_as_least_squares(rng):
    matrix, x = np.vander(np.linspace(0, 1, 100), 5), noise(rng, 5)
    y = matrix @ x + 1e-4 * noise(rng, 100)
    estimate = vr.reconstruct(vr.Problem(vr.DenseMatrix(matrix), y)).x
    assert nmse_db(estimate, x) < nmse_db(np.linalg.lstsq(matrix, y)[0], x) + 1


def test_ridge_is_tikhonov_at_the_likeliest_weight(rng):
    matrix, x = noise(rng, (80, 120)), noise(rng, 120)
    matrix *= 9 / np.linalg.norm(matrix, axis=0)  # or a prior that follows their norms may be likelier
    y = matrix @ x + 3 * noise(rng, 80)
    estimate = vr.reconstruct(vr.Problem(vr.DenseMatrix(matrix), y, 9.0), vr.Settings("linear", ("ridge",))).x
    level = np.linalg.lstsq(matrix.sum(axis=1, keepdims=True), y)[0]  # the prior is about the constant that fits best
    y = y - level * matrix.sum(axis=1)
    covariances = {each: each * matrix @ matrix.T + 9 * np.eye(80) for each in np.geomspace(0.1, 10, 200)}
    spread, covariance = min(
        covariances.items(), key=lambda each: np.linalg.slogdet(each[1])[1] + y @ np.linalg.solve(each[1], y)
    )
    assert (
        nmse_db(estimate, level + spread * matrix.T @ np.linalg.solve(covariance, y)) < -22
    )  # we average over likely weights


def test_noiseless_full_data_come_back_exact(rng):
    images = [blobs(rng, 48, 48) for _ in range(5)]
    errors = [nmse_db(vr.reconstruct(vr.Problem(vr.Mri(np.ones(x.shape, bool)), kspace_of(x))).x, x) for x in images]
    assert max(errors) < -40 and np.median(errors) < -55


def test_a_noise_level_that_is_far_too_low_is_replaced_unless_it_is_typed(rng):
    x = picture(48, 48)
    right = measured(rng, vr.Convolution(BLUR, x.shape, "periodic"), x, 30)
    wrong = vr.Problem(right.operator, right.y, right.noise_var / 100)
    trusted, replaced = vr.reconstruct(right), vr.reconstruct(wrong)
    assert not trusted.notes and "that y shows" in replaced.notes[0]
    assert nmse_db(replaced.x, x) < nmse_db(trusted.x, x) + 0.5
    typed = vr.reconstruct(wrong, vr.Settings(noise_var=wrong.noise_var))
    assert typed.noise_var == pytest.approx(wrong.noise_var) and typed.notes[0].startswith("Warning: --noise-var")


@pytest.mark.parametrize("kind", ["transform", "mri", "radon", "convolution", "mask"])
def test_the_error_figure_and_map_follow_the_true_error(rng, kind):
    x = picture(96, 96)
    problem = measured(rng, instrument(rng, kind, x.shape, 0.3), x, 35)
    plain, mapped = vr.reconstruct(problem), vr.reconstruct(problem, vr.Settings(error_map=True))
    assert plain.estimated_nmse_db == pytest.approx(nmse_db(plain.x, x), abs=4) and np.array_equal(plain.x, mapped.x)
    is_doubted, squares = mapped.x_error > np.median(mapped.x_error), abs(plain.x - x) ** 2
    assert squares[is_doubted].mean() > 1.5 * squares[~is_doubted].mean()


def test_a_result_that_is_mostly_error_says_so(rng, folder):
    matrix = noise(rng, (30, 200))
    save("a.h5", {"y": matrix @ noise(rng, 200), "operator": {"kind": "matrix", "matrix": matrix}})
    done = cli("run", "a.h5", "-o", "out.h5", "--json", "--error-map")
    assert "mostly error" in done.stderr and json.loads(done.stdout)["estimated_nmse_db"] > -5
    cli("export", "out.h5", "-o", "error.npy", "--part", "error")
    assert np.array_equal(np.load("error.npy"), read("out.h5", "x_error"))


@pytest.mark.parametrize("kind", ["mri", "convolution"])
def test_wild_measurements_are_left_out(rng, kind):
    x = picture(64, 64)
    problem = measured(rng, instrument(rng, kind, x.shape, 0.5), x, 35)
    y = problem.y.copy()
    places = rng.choice(np.flatnonzero((y != 0) & (abs(y) < np.median(abs(y[y != 0])))), 4, replace=False)
    y.flat[places] += 8
    clean, spiked = (vr.reconstruct(vr.Problem(problem.operator, each)) for each in (problem.y, y))
    assert not any("outlier" in note for note in clean.notes) and "outlier(s)" in " ".join(spiked.notes)
    assert nmse_db(spiked.x, x) < nmse_db(clean.x, x) + 1


@pytest.mark.parametrize("side", [40, 64])  # solved exactly, and by CG
def test_a_few_grey_levels_that_happen_to_fit_do_not_beat_the_picture(side):
    x = picture(side, side) + ndimage.gaussian_filter(noise(np.random.default_rng(0), (side, side)), 0.7) / 4
    for seed, share in enumerate([0.12, 0.2] * 4):
        rng = np.random.default_rng(seed)
        rows, signs = rng.permutation(x.size)[: int(share * x.size)], rng.choice([-1.0, 1], x.size)
        result = vr.reconstruct(measured(rng, vr.Transform("dct", x.shape, rows, signs=signs), x, 30))
        assert result.log["denoiser"][-1] != "gm" and nmse_db(result.x, x) < -10


def test_a_collapsed_prior_scores_no_better_than_it_fits():
    x = picture(40, 40)
    for seed in range(4):
        rng = np.random.default_rng(seed)
        operator = vr.Transform("dct", x.shape, rng.permutation(x.size)[:200], signs=rng.choice([-1.0, 1], x.size))
        problem = measured(rng, operator, x, 30)
        result = vr.reconstruct(problem, vr.Settings(denoisers=("gm",)))
        score = result.candidates["score"][result.candidates["outcome"] == "chosen"]
        assert score > 0.45 * np.mean((problem.y - operator.forward(result.x)) ** 2)


def test_a_greater_strength_smooths_more(rng):
    x = picture(48, 48)
    problem = measured(rng, vr.Mask(np.ones(x.shape, bool)), x, 20)
    images = [vr.reconstruct(problem, vr.Settings(denoisers=("tv",), strength=each)).x for each in (0.5, 1, 2)]
    assert np.all(np.diff([abs(np.diff(image)).sum() for image in images]) < 0)


def test_an_unmeasured_mean_is_warned_of(rng):
    x = 3 + np.repeat(noise(rng, 8), 32)
    for first, count in (0, 0), (1, 1):
        result = vr.reconstruct(measured(rng, vr.Transform("dct", x.shape, np.arange(first, 120)), x, 40))
        assert sum("mean" in note for note in result.notes) == count


def test_sharp_bursts_behind_a_mild_blur_are_no_outliers(rng):
    x = noise(rng, 400) * (np.arange(400) % 100 < 6)
    echo = vr.Convolution(np.r_[np.zeros(10), 0.7 ** np.arange(11)], x.shape, "periodic")
    result = vr.reconstruct(measured(rng, echo, x, 60))
    assert not result.notes and nmse_db(result.x, x) < -45


def test_blurred_points_do_not_pass_for_a_smooth_image():
    blur = vr.Convolution(ndimage.gaussian_filter(np.pad([[1.0]], 6), 1.5), (72, 72), "periodic")
    for rng in map(np.random.default_rng, range(5)):
        x = (rng.random((72, 72)) < 0.01) * rng.uniform(0.3, 1.5, (72, 72))
        assert chosen(vr.reconstruct(measured(rng, blur, x, 40))) == "gm"


def test_a_sky_map_gains_from_each_sample_having_its_variance(rng):
    x = (rng.random((64, 64)) < 0.006) * rng.pareto(1.5, (64, 64))
    antennas = rng.normal(0, 8, (12, 2)) @ [1, 1j]
    tracks = np.outer((antennas[:, None] - antennas)[np.triu_indices(12, 1)], np.exp(1j * np.linspace(0, 2, 16)))
    operator = vr.Nufft(np.stack([tracks.real, tracks.imag], -1).clip(-31, 31), x.shape)
    clean = operator.unpack(operator.forward(x + 0j))
    sigmas = 0.03 * clean.std() * np.exp(noise(rng, (len(tracks), 1))) * np.ones(clean.shape)
    y = clean + sigmas * noise(rng, clean.shape, True)
    unweighted, weighted = (vr.reconstruct(vr.Problem(operator, y, each)) for each in (None, sigmas**2))
    assert chosen(weighted) == "gm" and nmse_db(weighted.x, x) < nmse_db(unweighted.x, x) - 3


@pytest.mark.parametrize("side", [48, 96])  # with the bootstrap, and too large for it
def test_spikes_that_fall_in_holes_count_in_the_error_figure(rng, side):
    x = (rng.random((side, side)) < 0.03) * rng.uniform(0.5, 2, (side, side))
    problem = measured(rng, vr.Mask(rng.random(x.shape) < 0.7), x, 50)
    result = vr.reconstruct(problem, vr.Settings(denoisers=("gm",)))
    assert result.estimated_nmse_db == pytest.approx(nmse_db(result.x, x), abs=3.5)


@pytest.mark.parametrize("is_image", [False, True])
def test_the_logged_variance_of_vamp_rows_is_the_true_one(rng, is_image):
    x = picture(128, 128) if is_image else spikes(rng, 8000)
    problem = measured(rng, instrument(rng, "transform", x.shape, 0.3), x, 40)
    log = vr.reconstruct(vr.Problem(problem.operator, problem.y), truth=x).log
    ratios = (log["var_to_denoiser"] / log["var_true"])[log["step"] == "vamp"]
    assert len(ratios) > 3 and ratios.max() < 1.6 and np.median(ratios) > 0.8


def test_the_cap_on_iterations_only_caps(rng):
    x = picture(48, 48)
    problem = measured(rng, instrument(rng, "radon", x.shape, 0.4), x, 35)
    free = vr.reconstruct(problem)
    assert np.array_equal(vr.reconstruct(problem, vr.Settings(max_iter=39)).x, free.x)
    assert vr.reconstruct(problem, vr.Settings(max_iter=2)).candidates["iterations"].max() == 2


def mirror(noisy, sigma):
    return (noisy + noisy[::-1]) / 2


def test_a_users_denoiser_wins_only_where_it_predicts_best(rng):
    operator, settings = coded(rng, 600, 400), vr.Settings(candidates=(mirror,))
    suited, sparse = mirror(noise(rng, 600), 0), spikes(rng, 600, 0.05)
    won, lost = (vr.reconstruct(measured(rng, operator, x, 35), settings) for x in (suited, sparse))
    assert chosen(won) == "mirror" and nmse_db(won.x, suited) < -23
    assert chosen(lost) == "gm" and "mirror" in lost.candidates["prior"] and nmse_db(lost.x, sparse) < -35


def test_only_the_command_line_names_a_candidates_code(rng, folder):
    Path("mine.py").write_text("def halve(noisy, sigma):\n    return noisy / 2\n")
    save("a.h5", gaussian_fields(rng)[0])
    cli("run", "a.h5", "-o", "first.h5", "--candidates", "mine.py:halve,TV")
    assert {"mine.py:halve", "tv", "gm"} <= set(read("first.h5", "candidates/prior"))
    assert "type --candidates" in cli("run", "a.h5", "-o", "out.h5", "--config", "first.h5", status=2).stderr
    assert (
        "--denoisers" in cli("run", "a.h5", "-o", "out.h5", "--candidates", "tv", "--denoisers", "gm", status=2).stderr
    )


def test_an_estimate_that_misses_y_by_far_is_not_converged(rng, folder):
    Path("mine.py").write_text("def flatten(noisy, sigma):\n    return 0 * noisy + noisy.mean()\n")
    x = picture(32, 32)
    fields = {"y": x + 0.001 * noise(rng, x.shape), "noise_var": 1e-6, "operator": {"kind": "mask", "mask": x > -1}}
    save("a.h5", fields)
    done = cli("run", "a.h5", "-o", "out.h5", "--denoisers", "mine.py:flatten", "--cg-drop", 0.9, status=3)
    assert (
        read("out.h5", "status") == "misfit" and "times the noise" in done.stderr and np.isfinite(read("out.h5")).all()
    )
    assert "does not fit y" in cli("export", "out.h5", "-o", "x.npy").stderr
