"""Each operator against its formula, computed another way, and against the adjoint identity."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.signal
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from support import centred, instrument, noise, picture

import vamp_recon as vr
from vamp_recon import threads
from vamp_recon.instruments.ct.stripe_filter import StripeFilter
from vamp_recon.instruments.mri.espirit import calibration_region, espirit
from vamp_recon.operators import matrix as matrix_module
from vamp_recon.operators.misaligned import moved
from vamp_recon.operators.wrappers import Filtered, OnComplexSignals, OnRealSignals, Scaled, Weighted

sides, seeds = st.integers(1, 23), st.integers(0, 2**32)


def written_out(operator):
    units = np.eye(np.prod(operator.signal_shape), dtype=complex if operator.is_complex else float)
    return np.array([operator.forward(unit.reshape(operator.signal_shape)).ravel() for unit in units]).T


def assert_consistent(operator, rng, tolerance=1e-9):
    x, y = (noise(rng, shape, operator.is_complex) for shape in (operator.signal_shape, operator.measurement_shape))
    kept, there = x.copy(), operator.forward(x)
    scale = np.linalg.norm(there) + np.linalg.norm(operator.adjoint(y))
    assert abs(np.vdot(y, there) - np.vdot(operator.adjoint(y), x)) <= 10 * tolerance * scale
    twice = operator.adjoint(there)
    assert np.linalg.norm(operator.normal(x) - twice) <= 10 * tolerance * np.linalg.norm(twice)
    assert np.array_equal(x, kept)
    if operator.gram_eigenvalues() is not None:
        matrix = written_out(operator)
        gram = matrix @ matrix.conj().T
        assert np.allclose(np.sort(operator.gram_eigenvalues(), axis=None), np.linalg.eigvalsh(gram))
        assert np.allclose(operator.solve_gram(y, 0.3).ravel(), np.linalg.solve(gram + 0.3 * np.eye(y.size), y.ravel()))


@pytest.mark.parametrize("dtype", ["f8", "c16", "f4", "u1", "?"])
@pytest.mark.parametrize("transposed", [False, True])
def test_dense_matrix_in_many_blocks(rng, monkeypatch, dtype, transposed):
    monkeypatch.setattr(matrix_module, "_BLOCK_BYTES", 500)
    matrix = noise(rng, (41, 35), dtype == "c16") if dtype[0] in "fc" else rng.integers(0, 2, (41, 35))
    matrix, x = matrix.astype(dtype), noise(rng, (5, 7), dtype == "c16")
    operator = vr.DenseMatrix(matrix.T.copy() if transposed else matrix, (5, 7), transposed, transposed)
    assert np.allclose(operator.forward(x), matrix @ x.ravel("F" if transposed else "C"), atol=1e-4)
    assert_consistent(operator, rng, 1e-5)
    alone = operator.normal(x)
    with threads.budget(3):
        assert np.array_equal(operator.normal(x), alone)


def test_sparse_matrix(rng):
    matrix = scipy.sparse.random(30, 42, 0.2, "csr", rng=1) * (1 + 2j)
    operator = vr.SparseMatrix(matrix, (6, 7))
    assert np.allclose(written_out(operator), matrix.toarray())
    assert_consistent(operator, rng)


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("name", ["dct", "dft", "hadamard"])
def test_transform(rng, name, repeats):
    whole = {"dct": scipy.fft.dct(np.eye(128), axis=0, norm="ortho"), "dft": scipy.linalg.dft(128, "sqrtn")}
    whole["hadamard"] = scipy.linalg.hadamard(128) / np.sqrt(128)
    rows, order = rng.choice(128, 50, replace=repeats), rng.permutation(128)
    signs, gains, x = rng.choice([-1, 1], 128), rng.random(50), noise(rng, (8, 16), name == "dft")
    operator = vr.Transform(name, (8, 16), rows, order, signs, gains)
    assert np.allclose(operator.forward(x), gains * (whole[name] @ (signs * x.ravel()[order]))[rows])
    assert_consistent(operator, rng)


@settings(max_examples=30)
@given(sides, sides, st.integers(0, 3), st.booleans(), seeds)
def test_mri(rows, columns, coils, whole_lines, seed):
    rng = np.random.default_rng(seed)
    mask = np.broadcast_to(rng.random((rows, 1 if whole_lines else columns)) < 0.5, (rows, columns)).copy()
    mask[0] = True
    maps, x = noise(rng, (coils, rows, columns), True) if coils else None, noise(rng, (rows, columns), True)
    operator = vr.Mri(mask, maps)
    assert np.allclose(operator.unpack(operator.forward(x)), mask * centred(scipy.fft.fft2, maps * x if coils else x))
    assert_consistent(operator, rng)


@pytest.mark.parametrize("shape", [(16, 16), (15, 22), (21, 13)])
def test_nufft_agrees_with_mri_on_the_grid_and_with_the_sum_off_it(rng, shape):
    maps, x = noise(rng, (3, *shape), True), noise(rng, shape, True)
    grid = np.stack(np.indices(shape), -1) - np.array(shape) // 2
    on_grid = vr.Nufft(grid, shape, maps)
    assert np.allclose(on_grid.unpack(on_grid.forward(x)), centred(scipy.fft.fft2, maps * x), atol=1e-5)
    coords = (rng.random((70, 2)) - 0.5) * shape
    waves = np.exp(-2j * np.pi * (coords / shape) @ grid.reshape(-1, 2).T) / np.sqrt(x.size)
    assert np.allclose(vr.Nufft(coords, shape).forward(x)[0], waves @ x.ravel(), atol=1e-5)
    assert_consistent(vr.Nufft(coords, shape, maps), rng, 1e-6)


@pytest.mark.parametrize("side", [256, 1024])
def test_nufft_in_single_precision_at_real_sizes(rng, side):
    operator = vr.Nufft((rng.random((500, 2)) - 0.5) * side, (side, side))
    x = noise(rng, (side, side), True)
    assert np.allclose(operator.forward(x.astype("c8")), operator.forward(x), atol=3e-3)


@settings(max_examples=40)
@given(st.integers(6, 15), st.integers(6, 15), st.integers(1, 6), st.integers(1, 6), st.booleans(), seeds)
def test_convolution(rows, columns, height, width, is_complex, seed):
    rng = np.random.default_rng(seed)
    kernel, x = noise(rng, (height, width), is_complex), noise(rng, (rows, columns), is_complex)
    periodic, valid = (vr.Convolution(kernel, x.shape, boundary) for boundary in ("periodic", "valid"))
    assert np.allclose(periodic.forward(x), scipy.ndimage.convolve(x, kernel, mode="wrap"))
    assert np.allclose(valid.forward(x), scipy.signal.convolve(x, kernel, "valid"))
    assert_consistent(periodic, rng)
    assert_consistent(valid, rng)


def test_convolution_blurs_each_colour_alone(rng):
    kernel, x = rng.random((3, 5)), rng.random((12, 14, 3))
    blurred = vr.Convolution(kernel, x.shape, "periodic").forward(x)
    assert np.allclose(blurred[..., 1], scipy.ndimage.convolve(x[..., 1], kernel, mode="wrap"))


@settings(max_examples=60)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 90), st.floats(0, 1), seeds)
def test_radon_adjoint_at_any_size_and_axis(rows, columns, detectors, place, seed):
    rng = np.random.default_rng(seed)
    angles = np.append(rng.uniform(-7, 7, 6), np.arange(8) * np.pi / 4)
    assert_consistent(vr.Radon(angles, detectors, place * (detectors - 1), (rows, columns)), rng, 1e-5)


def test_radon_adjoint_holds_where_offsets_round_up():
    assert vr.adjoint_mismatch(vr.Radon(np.linspace(0, np.pi, 46), 640)) < 2e-5


@pytest.mark.parametrize("angle", [np.nan, np.inf])
def test_radon_refuses_an_angle_that_would_point_outside_its_arrays(angle):
    with pytest.raises(vr.InputError, match="angles"):
        vr.Radon(np.array([0.0, angle]), 16)


def test_radon_gives_the_line_integrals_of_an_off_centre_gaussian():
    angles, (i, j) = np.linspace(0, 2 * np.pi, 23), np.indices((61, 80))
    blob = np.exp(-((i - 20) ** 2 + (j - 50) ** 2) / (2 * 4.0**2))
    lands = 44.3 + (50 - 79 / 2) * np.cos(angles) + (60 / 2 - 20) * np.sin(angles)
    expected = 4 * np.sqrt(2 * np.pi) * np.exp(-((np.arange(99) - lands[:, None]) ** 2) / (2 * 4.0**2))
    assert np.allclose(vr.Radon(angles, 99, 44.3, blob.shape).forward(blob), expected, atol=0.1)


@pytest.mark.parametrize("shape", [(40, 57), (300, 150)])
def test_radon_follows_josephs_interpolation_to_a_32nd_of_a_pixel(rng, shape):
    x, angles, detectors = noise(rng, shape), rng.uniform(-0.78, 0.78, 5), np.arange(200) - 91.3
    ups, across = ((np.arange(-1, length + 1) - (length - 1) / 2) for length in shape)
    rows = list(zip(-ups[1:-1], np.pad(x, ((0, 0), (1, 1))), strict=True))
    exact = [
        sum(np.interp((detectors - up * np.sin(angle)) / np.cos(angle), across, row) for up, row in rows)
        / np.cos(angle)
        for angle in angles
    ]
    turned = vr.Radon(angles + np.pi / 2, 200, 91.3, shape[::-1]).forward(np.rot90(x))
    for ours in vr.Radon(angles, 200, 91.3, shape).forward(x), turned:
        assert np.linalg.norm(ours - exact) < 0.04 * np.linalg.norm(exact)  # white noise is the worst case


@pytest.mark.parametrize(
    ("kind", "shape"), [("radon", (20, 20)), ("radon", (3, 20, 20)), ("fan", (20, 20)), ("cone", (8, 12, 12))]
)
def test_views_that_are_left_out_change_none_of_the_others(rng, kind, shape):
    scanner, x = instrument(rng, kind, shape, 0.5), noise(rng, shape)
    wanted = scanner.from_stack((np.arange(len(scanner.angles)) % 3 > 0)[None, :, None])
    assert np.allclose(scanner.only(wanted).forward(x), scanner.forward(x) * wanted, atol=1e-4)
    assert_consistent(scanner.only(wanted), rng, 1e-4)


def test_wrappers(rng):
    real, complex_ = vr.Mask(rng.random((5, 6)) < 0.5), instrument(rng, "mri", (8, 9), 0.5, coils=2)
    assert_consistent(Weighted(real, rng.random(real.measurement_shape)), rng)
    assert_consistent(Scaled(real, 3.0), rng)
    assert_consistent(OnComplexSignals(real), rng)
    assert_consistent(OnRealSignals(complex_), rng, 1e-6)
    radon, rows = vr.Radon(np.arange(9.0), 12), np.broadcast_to(rng.random((9, 1)) < 0.7, (9, 12))
    assert_consistent(Filtered(radon, lambda values: StripeFilter((0.25, 0.5, 1, 1, 1), 0)(values, rows)), rng, 1e-5)


@pytest.mark.parametrize("scanner", [vr.Radon(np.arange(5.0), 9, slices=7), vr.Cone(np.arange(5.0), (7, 9), 40, 80, 2)])
def test_projections_that_are_moved(rng, scanner):
    assert_consistent(moved(scanner, 3 * noise(rng, (7, 5, 1)), 3 * noise(rng, (1, 5, 9))), rng, 1e-4)
    x = noise(rng, scanner.signal_shape)
    still, shifted = (scanner.as_stack(each.forward(x)) for each in (scanner, moved(scanner, 2.0, -1.0)))
    assert np.allclose(shifted[:-1, :, 2:], still[1:, :, :-2], atol=1e-4)


def test_a_users_operator_must_pass_the_adjoint_test(rng):
    matrix = noise(rng, (20, 30), True)
    assert np.allclose(written_out(vr.UserOperator(aslinearoperator(matrix))), matrix)
    for wrong in (matrix.T, 1.05 * matrix.conj().T):
        with pytest.raises(vr.InputError, match="adjoint test"):
            vr.UserOperator(LinearOperator(matrix.shape, matrix.dot, wrong.dot, dtype=complex))


def test_espirit_finds_the_maps_up_to_a_phase(rng):
    operator = instrument(rng, "mri", (64, 57), 0.4, coils=6)
    body = np.hypot(*(np.indices((64, 57)) - np.array([32, 28])[:, None, None])) < 22
    kspace = centred(scipy.fft.fft2, operator.maps * (0.5 + picture(64, 57)) * body)
    (maps,) = espirit([calibration_region(kspace, np.ones((64, 57), bool))], (64, 57))
    assert abs(np.sum(maps.conj() * operator.maps, axis=0))[body].min() > 0.995
    assert not maps[:, 0, 0].any()


def test_an_operator_with_its_own_dims_stays_row_major(rng):
    linear, x = aslinearoperator(noise(rng, (5, 12))), noise(rng, (3, 4))
    assert np.allclose(vr.UserOperator(linear, (3, 4), column_major=True).forward(x), linear @ x.ravel("F"))
    linear.dims = (3, 4)
    assert np.allclose(vr.UserOperator(linear, column_major=True).forward(x), linear @ x.ravel())
