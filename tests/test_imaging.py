"""Default runs on images, against the linear reconstruction and against runs that know more."""

from dataclasses import replace

import h5py
import numpy as np
import pytest
import scipy.fft
import scipy.ndimage
import scipy.sparse
from support import centred, instrument, measured, nmse_db, noise, picture, save, typical

import vamp_recon as vr
from vamp_recon.instruments.prepare import Preparer

KINDS = {
    "transform": ("transform", 0.25, {}),
    "one coil": ("mri", 0.3, {"coils": 1}),
    "four coils": ("mri", 0.2, {"coils": 4}),
    "radial": ("nufft", 0.25, {"coils": 4}),
    "radon": ("radon", 0.3, {}),
    "periodic blur": ("convolution", 1, {}),
    "valid blur": ("convolution", 1, {"boundary": "valid"}),
    "holes": ("mask", 0.4, {}),
}
X = picture(77, 90)


def problem_of(rng, name, snr, x=X):
    kind, sampling, design = KINDS[name]
    return measured(rng, instrument(rng, kind, x.shape, sampling, **design), x, snr)


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_beats_the_linear_image_with_or_without_the_noise_level(rng, name):
    def scores():
        problem = problem_of(rng, name, 33)
        told, blind = vr.reconstruct(problem), vr.reconstruct(replace(problem, noise_var=None))
        assert told.status == blind.status == "converged" and told.log["denoiser"][-1].startswith(("bm3d", "tv"))
        linear, error = vr.reconstruct(problem, vr.Settings("linear")), nmse_db(told.x, X)
        return nmse_db(linear.x, X) - error, nmse_db(blind.x, X) - error, blind.noise_var / problem.noise_var

    gain, loss, ratio = typical(scores, 3)
    assert gain > (0.2 if "blur" in name or name == "holes" else 2)  # a smoothness prior suits those two well
    assert loss < 1 and 0.05 < ratio < 10


@pytest.mark.parametrize("name", KINDS)
def test_heavy_noise_leaves_the_image_no_worse_than_the_linear_one(rng, name):
    def scores():
        problem = replace(problem_of(rng, name, 7), noise_var=None)
        ours, linear = (nmse_db(vr.reconstruct(problem, vr.Settings(each)).x, X) for each in ("cg-vamp", "linear"))
        return ours, ours - linear

    error, loss = typical(scores)
    assert error < -11 and loss < 0.45


@pytest.mark.parametrize("name", ["transform", "four coils", "radon"])
def test_units_and_threads_change_nothing(rng, name):
    problem = replace(problem_of(rng, name, 30), noise_var=None)
    x = vr.reconstruct(problem, threads=1).x
    assert np.array_equal(vr.reconstruct(problem, threads=2).x, x)
    assert (
        nmse_db(vr.reconstruct(replace(problem, y=problem.y * 1e-9)).x * 1e9, x) < nmse_db(x, X) - 6
    )  # rounding moves the matches


def test_a_swaying_image_stops_soon_and_where_a_long_run_ends(rng):
    def scores():
        problem = problem_of(rng, "transform", 40)
        result, long = (vr.reconstruct(problem, each) for each in (vr.Settings(), vr.Settings(tol=0, max_iter=50)))
        return np.sum(result.log["step"] == "symmetric"), nmse_db(result.x, X) - nmse_db(long.x, X)

    steps, loss = typical(scores)
    assert 0 < steps <= 21 and loss < 0.45


@pytest.mark.parametrize("boundary", ["open", "valid"])
def test_a_blur_that_needs_cg_ends_as_well_as_one_that_is_solved_exactly(rng, folder, boundary):
    kernel = scipy.ndimage.gaussian_filter(np.pad([[1.0]], 5), 1.3)
    y = scipy.ndimage.convolve(X, kernel, mode="wrap") + 0.005 * noise(rng, X.shape)

    def error(y, boundary):
        path = save("a.h5", {"y": y, "operator": {"kind": "convolution", "kernel": kernel, "boundary": boundary}})
        with vr.ProblemFile(path) as file:
            return nmse_db(vr.reconstruct(file.problem()).x[8:-8, 8:-8], X[8:-8, 8:-8])

    assert error(y[5:-5, 5:-5] if boundary == "valid" else y, boundary) < error(y, "periodic") + 0.8


def test_single_precision_stays_single(rng):
    problem = problem_of(rng, "four coils", 30)
    assert vr.reconstruct(replace(problem, y=problem.y.astype("c8"))).x.dtype == "c8"


def test_cg_drop_also_falls_back_to_the_symmetric_step(rng):
    problem = problem_of(rng, "one coil", 30)
    result = vr.reconstruct(problem, vr.Settings(cg_drop=0.9))
    assert (result.log["step"][0], result.log["step"][-1]) == ("vamp", "symmetric")
    assert nmse_db(result.x, X) < nmse_db(vr.reconstruct(problem).x, X) + 0.3


def test_the_amp_ladder_ends_where_bm3d_does(rng):
    x = picture(80, 80)
    problem = measured(rng, vr.DenseMatrix(noise(rng, (1600, 6400)).astype("f4"), x.shape), x, 40)
    alone, ladder = (
        vr.reconstruct(problem, vr.Settings("multid-amp", names)) for names in (("bm3d",), ("l1wav", "bm3d"))
    )
    assert list(ladder.log["denoiser"][[0, -1]]) == ["l1wav", "bm3d"]
    assert nmse_db(ladder.x, x) < nmse_db(alone.x, x) + 0.35 < -20


def test_amp_refuses_an_instrument(rng):
    with pytest.raises(vr.InputError, match="cg-vamp"):
        vr.reconstruct(problem_of(rng, "one coil", 30), vr.Settings("multid-amp"))


@pytest.mark.parametrize("shape", [(48, 50, 3), (10, 24, 25)])
@pytest.mark.parametrize("names", [None, ("l1wav",)])
def test_colours_and_volumes(rng, shape, names):
    x = scipy.ndimage.gaussian_filter(noise(rng, shape), 2)
    result = vr.reconstruct(
        measured(rng, instrument(rng, "transform", shape, 0.3), x, 35), vr.Settings(denoisers=names)
    )
    assert nmse_db(result.x, x) < -18


def test_unseen_pixels_are_zero(rng):
    seen = np.hypot(*(np.indices(X.shape) - 40)) < 30
    coils = instrument(rng, "mri", X.shape, 0.3, coils=4)
    patterns = rng.integers(0, 2, (900, X.size), np.uint8) * seen.ravel()
    for operator in vr.Mri(coils.mask, coils.maps * seen), vr.DenseMatrix(patterns, X.shape):
        x = vr.reconstruct(measured(rng, operator, X, 60)).x
        assert not x[~seen].any() and nmse_db(x[seen], X[seen]) < -18


def test_correlated_coils_are_whitened(rng):
    operator, x = instrument(rng, "mri", X.shape, 0.4, coils=4), scipy.ndimage.gaussian_filter(X, 1)
    mixing = 0.1 * np.array([[1, 0, 0, 0], [0.9, 0.1, 0, 0], [0.9, 0, 0.1, 0], [0, 0, 0, 0.1]])
    y = operator.unpack(operator.forward(x + 0j) + mixing @ noise(rng, operator.measurement_shape, True))
    as_if_white = vr.reconstruct(vr.Problem(operator, y, np.sum(mixing**2) / 4))
    assert nmse_db(vr.reconstruct(vr.Problem(operator, y)).x, x) < nmse_db(as_if_white.x, x) - 1.5


@pytest.mark.parametrize("name", ["transform", "radon"])
def test_held_out_measurements_are_scored_and_never_fitted(rng, name):
    problem, settings = problem_of(rng, name, 40), vr.Settings(holdout=0.2, max_iter=12, tol=0)
    result = vr.reconstruct(problem, settings)
    held = vr.recon.model.ModelMaker(settings)(Preparer(settings)(problem)).holdout.held
    error = np.linalg.norm((problem.operator.forward(result.x) - problem.y)[held]) / np.linalg.norm(problem.y[held])
    assert held.mean() == pytest.approx(0.2, abs=0.02) and result.log["holdout_error"][-1] == pytest.approx(error, 1e-3)
    assert name != "radon" or (held == held[:, :1]).all()
    swapped = problem.y.copy()
    swapped[held] = np.roll(problem.y[held], 1 if name == "transform" else problem.y.shape[1])
    assert nmse_db(vr.reconstruct(replace(problem, y=swapped), settings).x, result.x) < -40


def with_dead_columns(y, _):
    return np.where(np.isin(np.arange(y.shape[1]), [30, 61, 62]), 0, y)


@pytest.mark.parametrize(
    ("fault", "loss"),
    [
        (lambda y, _: y + 4, 0.5),
        (lambda y, _: y - 3, 0.5),
        (with_dead_columns, 1.2),
        (lambda y, rng: y + noise(rng, y.shape[1]), 9.5),
    ],
)
def test_ct_copes_with_a_real_detector(rng, fault, loss):
    x = picture(96, 96) * (np.hypot(*(np.indices((96, 96)) - 49)) < 35)
    problem = measured(rng, vr.Radon(np.linspace(0, np.pi, 50, endpoint=False), 96), x, 45, nonnegative=True)
    problem = replace(problem, noise_var=None)
    faulty = vr.reconstruct(replace(problem, y=fault(problem.y, rng))).x
    assert faulty.min() >= 0 and nmse_db(faulty, x) < nmse_db(vr.reconstruct(problem).x, x) + loss


def test_ct_of_an_object_wider_than_the_detector(rng):
    x, angles = picture(130, 130) * (np.hypot(*(np.indices((130, 130)) - 64.5)) < 64), np.linspace(0, np.pi, 60, False)
    y = measured(rng, vr.Radon(angles, 96, shape=x.shape), x, 50).y
    result = vr.reconstruct(vr.Problem(vr.Radon(angles, 96), y, nonnegative=True))
    inside = np.hypot(*(np.indices((96, 96)) - 47.5)) < 44
    assert "wider" in result.notes[0] and nmse_db(result.x[inside], x[17:-17, 17:-17][inside]) < -18


def test_a_clean_scan_is_left_alone(rng):
    radius, operator = np.hypot(*(np.indices((96, 96)) - 47.5)), vr.Radon(np.linspace(0, np.pi, 40, False), 96)
    for x in (picture(96, 96), 1.0 * (abs(radius - 30) < 1)):  # a square that fills the frame, and a thin ring
        result = vr.reconstruct(measured(rng, operator, x, 50, nonnegative=True))
        assert not result.notes and nmse_db(result.x, x) < -20


def test_a_real_brain_scan(data):
    scan = np.load(data / "brain.npz")
    reference = abs(np.sum(scan["maps"].conj() * centred(scipy.fft.ifft2, scan["kspace"]), axis=0))
    x = vr.reconstruct(vr.Problem(vr.Mri(scan["mask_poisson"], scan["maps"]), scan["kspace"])).x
    assert 10 * np.log10(reference.max() ** 2 / np.mean((abs(x) - reference) ** 2)) > 45.6


def test_a_real_tooth_scan(data):
    with h5py.File(data / "tooth.h5") as file:
        counts, flat, dark = (file["exchange"][name][:, 0] for name in ("data", "data_white", "data_dark"))
        angles, kept = np.deg2rad(file["exchange/theta"][()]), np.arange(181) % 4 == 0
    y = -np.log((counts - dark.mean(0)) / (flat.mean(0) - dark.mean(0)))
    x = vr.reconstruct(vr.Problem(vr.Radon(angles[kept], 640, 295.8), y[kept], nonnegative=True)).x
    assert nmse_db(vr.Radon(angles[~kept], 640, 295.8).forward(x), y[~kept]) < 20 * np.log10(0.022)


def test_scattered_unseen_pixels_do_not_spoil_the_rest(rng):
    seen = rng.random(X.shape) < 0.4
    selection = vr.SparseMatrix(scipy.sparse.eye(X.size, format="csr")[seen.ravel()], X.shape)
    result = vr.reconstruct(vr.Problem(selection, X[seen]))
    assert nmse_db(result.x, X * seen) < -30 and "mask" in result.notes[0]


def test_amp_wobbles_on_orthogonal_rows_without_being_called_diverged(rng):
    x = picture(256, 256)
    result = vr.reconstruct(
        problem_of(rng, "transform", 40, x), vr.Settings("multid-amp", ("l1wav",), max_iter=30, tol=0)
    )
    assert result.status == "max-iterations" and nmse_db(result.x, x) < -18
