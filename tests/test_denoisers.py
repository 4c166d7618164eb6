import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import blobs
from PIL import Image
from plain_bm3d import plain_bm3d
from scipy.optimize import lsq_linear
from scipy.special import expit
from support import nmse_db, noise, picture, spikes

import vamp_recon as vr
from vamp_recon import threads
from vamp_recon.denoisers.base import Level, with_divergence
from vamp_recon.denoisers.bm3d.geometry import CUBES, FAST, FAST_CUBES, FULL
from vamp_recon.denoisers.registry import make_denoiser
from vamp_recon.denoisers.total_variation import proximal
from vamp_recon.denoisers.wavelet import sure_threshold

OURS = ["bg", "gm", "l1wav", "bm3d-fast", "bm3d"]


def denoised(name, noisy, sigma):
    return make_denoiser(name, vr.Space.of(noisy.shape)).tune(noisy, Level(sigma**2))(noisy)


@pytest.mark.parametrize("profile", [FULL, FAST])
@pytest.mark.parametrize("shape", [(38, 53), (23, 158)])  # the second spans two tiles
def test_bm3d_matches_the_plain_version(rng, profile, shape):
    noisy = picture(*shape) + 0.1 * noise(rng, shape)
    difference = vr.bm3d(noisy, 0.1, profile) - plain_bm3d(noisy, 0.1, profile)
    # Nearly equal distances may rank either way, which moves a few pixels a little.
    assert np.median(abs(difference)) < 3e-4 and difference.std() < 1e-3


@pytest.mark.parametrize("profile", [CUBES, FAST_CUBES])
@pytest.mark.parametrize("shape", [(10, 16, 22), (10, 40, 16)])  # the second spans two tiles
def test_bm4d_matches_the_plain_version(rng, profile, shape):
    noisy = blobs(rng, *shape) + 0.1 * noise(rng, shape)
    difference = vr.bm4d(noisy, 0.1, profile) - plain_bm3d(noisy, 0.1, profile)
    assert np.median(abs(difference)) < 6e-4 and difference.std() < 3e-3


@pytest.mark.parametrize(("name", "shape"), [("bm3d-fast", (61, 70)), ("bm4d-fast", (15, 24, 30))])
def test_a_moved_grid_denoises_as_well_and_the_mean_of_several_does_better(rng, name, shape):
    x = blobs(rng, *shape)
    noisy, denoiser = x + 0.1 * noise(rng, shape), make_denoiser(name, vr.Space.of(shape))
    turns = [denoiser.tune(noisy, Level(0.01, turn=turn))(noisy) for turn in range(6)]
    errors = [nmse_db(each, x) for each in turns]
    assert np.ptp(errors) < 0.8 and nmse_db(np.mean(turns, axis=0), x) < np.mean(errors) - 0.1


def test_tv_solves_its_dual_problem_on_a_line(rng):
    noisy, differences = np.repeat(noise(rng, 5), 10) + 0.3 * noise(rng, 50), np.diff(np.eye(50), axis=0)
    dual = lsq_linear(differences.T, noisy, (-0.5, 0.5), tol=1e-14).x
    assert np.allclose(proximal(noisy[None], 0.5, [1.0], 2000)[0], noisy - differences.T @ dual, atol=2e-3)


@pytest.mark.parametrize("shape", [(2, 7, 9), (1, 4, 5, 6)])
def test_no_small_step_from_tv_lowers_its_cost(rng, shape):
    def cost(x):
        slopes = [np.diff(x, axis=axis, append=x.take([-1], axis)) for axis in range(1, x.ndim)]
        return np.sum((x - noisy) ** 2) / 2 + 0.3 * np.sqrt(np.sum(np.square(slopes), axis=(0, 1))).sum()

    noisy = noise(rng, shape)
    x = proximal(noisy, 0.3, [1.0] * (len(shape) - 1), 500)
    assert all(
        cost(x) < cost(x + step) for step in (*(0.003 * noise(rng, (50, *shape))), 0.01 * (noisy - x), -0.01 * x)
    )


def test_bm3d_is_within_a_tenth_of_a_decibel_of_the_package(rng, data):
    pytest.importorskip("bm3d")
    behind = []
    for name, sigma in ("boat", 0.04), ("house", 0.1), ("peppers", 0.2), ("barbara", 0.1), ("cameraman", 0.07):
        x = np.asarray(Image.open(data / "images" / f"{name}.png").convert("F").resize((192, 192))) / 255
        noisy = x + sigma * noise(rng, x.shape)
        behind.append(nmse_db(vr.bm3d(noisy, sigma), x) - nmse_db(denoised("bm3d-ref", noisy, sigma), x))
    assert np.mean(behind) < 0.1


def test_bm3d_gives_the_same_bits_on_any_number_of_threads(rng):
    noisy = picture(200, 310) + 0.1 * noise(rng, (200, 310))
    alone = vr.bm3d(noisy, 0.1)
    with threads.budget(3):
        assert np.array_equal(vr.bm3d(noisy, 0.1), alone)


KERNELS = """
import numpy as np, vamp_recon as vr
from vamp_recon.compiled import kernel, lanes
from vamp_recon.denoisers.bm3d.geometry import FAST, FULL
rng = np.random.default_rng(0)
for shape in (1, 1), (1, 40), (8, 8), (17, 15), (33, 31), (145, 150):
    for image in rng.random(shape), np.indices(shape).sum(0) % 2 * 1e5, np.pad([[1.0]], [(0, n - 1) for n in shape]):
        assert all(np.isfinite(vr.bm3d(image, 0.1, profile)).all() for profile in (FAST, FULL))
    for detectors, centre in (1, 0), (16, 15.4), (50, -0.4), (300, 20):
        assert vr.adjoint_mismatch(vr.Radon(np.linspace(0, 7, 29), detectors, centre, shape)) < 1e-4
for shape in (4, 4, 4), (5, 9, 13), (33, 35, 75):
    assert np.isfinite(vr.bm4d(rng.random(shape), 0.1)).all()
    for detector, pitch in ((1, 1), 1), ((9, 20), 1), ((9, 20), 5), ((90, 200), 1), ((90, 200), 0.3):
        assert vr.adjoint_mismatch(vr.Cone(np.arange(5.0), detector, 50, 70, pitch, voxel=1, shape=shape)) < 1e-4
import numba
try:
    numba.njit(lambda array: lanes.total(lanes.load(array, 5)))(np.zeros(20, np.float32))
except IndexError:
    print("bounds are checked")
"""


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}])
def test_kernels_stay_inside_their_arrays(tmp_path, cpu):
    environment = os.environ | cpu | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", KERNELS], env=environment, capture_output=True, text=True)
    assert done.stdout == "bounds are checked\n", done.stderr


@pytest.mark.parametrize("name", [*OURS, "bm3d-ref"])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_scale_changes_nothing(rng, name, scale):
    if name == "bm3d-ref":
        pytest.importorskip("bm3d")
    noisy = picture(33, 31) + 0.1 * noise(rng, (33, 31))
    assert nmse_db(denoised(name, noisy * scale, 0.1 * scale) / scale, denoised(name, noisy, 0.1)) < -60


@pytest.mark.parametrize("name", OURS)
@settings(max_examples=15)
@given(st.lists(st.integers(1, 20), min_size=2, max_size=3), st.sampled_from(["f4", "f8", "c8", "c16"]), st.booleans())
def test_any_shape_and_type_even_of_zeros(name, shape, dtype, zeros):
    noisy = (noise(np.random.default_rng(0), shape, dtype[0] == "c") * (not zeros)).astype(dtype)
    estimate = denoised(name, noisy, 0.5)
    assert (estimate.shape, estimate.dtype) == (noisy.shape, noisy.dtype) and np.isfinite(estimate).all()


def test_the_package_is_shielded_from_one_block(rng):
    pytest.importorskip("bm3d")
    assert denoised("bm3d-ref", 1 + 0.1 * noise(rng, (8, 8)), 0.1).std() < 0.05


@pytest.mark.parametrize("name", OURS)
@pytest.mark.parametrize("is_complex", [False, True])
def test_divergence_agrees_with_steins_identity(rng, name, is_complex):
    x = spikes(rng, (160, 160)) if name in ("bg", "gm") else picture(160, 160)
    error = 0.05 * noise(rng, x.shape, is_complex)
    estimator = make_denoiser(name, vr.Space.of(x.shape)).tune(x + error, Level(0.05**2))
    estimate = estimator(x + error)
    stein = np.vdot(error, estimate - x).real / np.vdot(error, error).real
    assert with_divergence(estimator, x + error, 0.05**2, rng)[1] == pytest.approx(stein, abs=0.018)


@pytest.mark.parametrize(("moved", "calls"), [(0.0, 2), (0.3, 1), (30.0, 2)])
def test_the_last_estimate_saves_a_call_unless_it_is_too_near_or_too_far(rng, moved, calls):
    noisy, inputs = noise(rng, (300, 300)), []
    last = 0.4 * noisy + moved * noise(rng, noisy.shape)
    estimate, slope = with_divergence(lambda values: inputs.append(values) or 0.4 * values, noisy, 1.0, rng, last)
    assert slope == pytest.approx(0.4, rel=0.1) and len(inputs) == calls
    assert np.allclose(estimate, 0.4 * noisy, atol=0.041 if calls == 1 else 0)


@pytest.mark.parametrize("name", ["bg", "gm"])
def test_the_learned_prior_is_as_good_as_the_true_one(rng, name):
    x = spikes(rng, 20000)
    noisy = x + 0.2 * noise(rng, x.shape)
    best = expit(np.log(0.2 / np.sqrt(1.04) / 9) + noisy**2 / (2 * 0.04 * 1.04)) * noisy / 1.04
    assert nmse_db(denoised(name, noisy, 0.2), x) < nmse_db(best, x) + 0.05


def test_the_mixture_learns_what_is_not_bernoulli_gaussian(rng):
    x = rng.choice([-1.0, 1.0], 5000)
    noisy = x + 0.4 * noise(rng, x.shape)
    assert nmse_db(denoised("gm", noisy, 0.4), x) < nmse_db(np.tanh(noisy / 0.16), x) + 0.5


@pytest.mark.parametrize("is_complex", [False, True])
def test_sure_finds_the_best_threshold(rng, is_complex):
    x = 4 * spikes(rng, 20000, 0.2)
    noisy = x + noise(rng, x.shape, is_complex)

    def error(threshold):
        return nmse_db(noisy * np.maximum(1 - threshold / abs(noisy), 0), x)

    assert error(sure_threshold(noisy, 1.0)) < min(map(error, np.linspace(0, 3, 60))) + 0.07


def test_colours_help_each_other(rng):
    x = picture(64, 64)[..., None] * [1, 0.9, 0.7]
    noisy = x + 0.1 * noise(rng, x.shape)
    apart = np.stack([vr.bm3d(noisy[..., colour], 0.1) for colour in range(3)], -1)
    assert nmse_db(denoised("bm3d", noisy, 0.1), x) < nmse_db(apart, x) - 1
