"""Axes, corrections and constraints, as a problem states them."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from support import cli, instrument, measured, noise, picture, read, save

import vamp_recon as vr
from vamp_recon.containers.source import open_source
from vamp_recon.instruments.mri import coils
from vamp_recon.operators.wrappers import Weighted

pytestmark = pytest.mark.usefixtures("folder")


def test_declared_axes_and_spacing_reach_the_result(rng):
    mask = rng.random((4, 20, 22)) < 0.6
    fields = {"y": picture(20, 22) * mask, "operator": {"kind": "mask", "mask": mask}}
    with vr.ProblemFile(save("guessed.h5", fields)) as file:
        assert file.space.axes == ("c", "y", "x")
    fields["operator"] |= {"axes": "t,y,x", "spacing": [0.1, 2, 2]}
    cli("run", save("a.h5", fields), "-o", "out.h5", "--max-iter", 2)
    with vr.ResultFile("out.h5") as file:
        assert file.space == vr.Space((4, 20, 22), ("t", "y", "x"), (0.1, 2, 2))


def faulty_scan(rng):
    operator = vr.Radon(np.arange(30) * np.pi / 30, 48, shape=(24, 24))
    y = measured(rng, operator, picture(24, 24), 40).y + 1
    fields = {"kind": "radon", "angles": np.arange(30) * 6, "angle_unit": "degrees", "shape": (24, 24)}
    return {"y": y, "nonnegative": True, "operator": fields}


def test_corrections_are_listed_and_can_be_chosen(rng):
    fields = faulty_scan(rng)
    save("a.h5", fields | {"y": [fields["y"] - 1, fields["y"]]})
    for choice, is_applied in (("auto", True), ("air", True), ("columns", False), ("none", False)):
        done = cli("run", "a.h5", "-o", "out.h5", "--force", "--max-iter", 2, "--corrections", choice, "--json")
        notes = [note for note in json.loads(done.stdout)["notes"] if note.endswith("(air)")]
        assert len(notes) == is_applied and all(note.startswith("item 1: ") for note in notes)
    assert "it has " in cli("run", "a.h5", "-o", "b.h5", "--corrections", "whiten", status=2).stderr


def test_the_holdout_is_scored_against_y_as_measured(rng):
    fields = faulty_scan(rng)
    cli("run", save("a.h5", fields), "-o", "out.h5", "--holdout", 0.2)
    offset_share = 1 / np.sqrt(np.mean(fields["y"] ** 2))
    assert read("out.h5", "log/holdout_error")[-1] == pytest.approx(offset_share, rel=0.2)


def test_a_constant_obeys_nonnegative(rng):
    matrix = noise(rng, (20, 8))
    assert vr.reconstruct(vr.Problem(vr.DenseMatrix(matrix), -matrix.sum(1), nonnegative=True)).x.min() >= 0


def test_a_noise_var_that_fits_slices_and_coils_alike_broadcasts_as_numpy_would(rng):
    fields = {"y": noise(rng, (4, 4, 8, 8), True), "operator": {"kind": "mri", "maps": np.ones((4, 8, 8))}}
    for shape, expected in (((4, 1, 1), [1, 2, 3, 4]), ((4, 1, 1, 1), [3]), ((4,), [3])):
        with vr.ProblemFile(save("a.h5", fields | {"noise_var": np.arange(1.0, 5).reshape(shape)})) as file:
            assert file.problem(2).noise_var.ravel().tolist() == expected


@pytest.mark.parametrize(("word", "order"), [("Fortran", "F"), ("f", "F"), ("row-major", "C")])
def test_order_in_words(rng, word, order):
    matrix, x = noise(rng, (5, 6)), noise(rng, (2, 3))
    operator = {"kind": "matrix", "matrix": matrix, "shape": (2, 3), "order": word}
    with vr.ProblemFile(save("a.h5", {"y": np.ones(5), "operator": operator})) as file:
        assert np.allclose(file.problem().operator.forward(x), matrix @ x.ravel(order))


def test_a_batch_of_slices_is_whitened_once(rng, monkeypatch):
    operator = instrument(rng, "mri", (48, 48), 0.5, coils=3)
    sigmas = np.array([0.05, 0.05, 0.3])[:, None]
    clean = operator.forward(picture(48, 48) + 0j)
    y = [operator.unpack(clean + sigmas * noise(rng, clean.shape, True)) for _ in range(3)]
    fits, fit = [], coils.uneven_noise
    monkeypatch.setattr(coils, "uneven_noise", lambda *given: fits.append(given) or fit(*given))
    reconstruct = vr.Reconstructor(vr.Settings(max_iter=1))
    with vr.ProblemFile(
        save("a.h5", {"y": y, "operator": {"kind": "mri", "maps": operator.maps, "mask": operator.mask}})
    ) as file:
        assert all("whitened" in reconstruct(file.problem(item), item=item).notes[0] for item in range(3))
    assert len(fits) == 1


@pytest.mark.parametrize("kind", ["mri", "nufft"])
@pytest.mark.parametrize("rows", [1, 2])
def test_weights_keep_the_quick_normal_right(rng, kind, rows):
    operator = instrument(rng, kind, (12, 14), 0.5, coils=2)
    weighted, x = Weighted(operator, rng.random((rows, operator.measurement_shape[1]))), noise(rng, (12, 14), True)
    assert np.allclose(weighted.normal(x), weighted.adjoint(weighted.forward(x)), atol=1e-5)


def test_an_operator_that_is_linear_only_over_the_reals(rng):
    class Conjugating:
        shape, dtype, clinear = (6, 6), np.dtype(complex), False
        matvec = rmatvec = staticmethod(np.conj)

    assert vr.adjoint_mismatch(vr.UserOperator(Conjugating())) < 1e-9


def test_matlab_doubles_that_were_stored_as_bytes_are_doubles_again():
    scipy.io.savemat("a.mat", {"rows": np.array([[1, 200]], np.uint8)})
    with open("a.mat", "r+b") as file:
        file.seek(128 + 16)  # the array's class, after the header and two tags
        file.write(bytes([6]))  # mxDOUBLE_CLASS
    assert open_source(Path("a.mat")).root.field("rows").read().dtype == float
