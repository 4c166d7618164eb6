"""Files as people save them read as the clean one does."""

import os
import tracemalloc

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from support import ROOT, cli, gaussian_fields, nmse_db, noise, read, save, with_operator

import vamp_recon as vr
from vamp_recon.containers.source import open_source
from vamp_recon.operators import matrix as matrix_module

pytestmark = pytest.mark.usefixtures("folder")


def meaning(path, **options):
    """All that a file says, as numbers."""
    with vr.ProblemFile(path, vr.ReadOptions(**options)) as file:
        problem = file.problem()
        x = noise(np.random.default_rng(1), file.signal_shape, problem.operator.is_complex)
        measurements = problem.operator.layout.pack(problem.y), problem.operator.forward(x)
        return (
            file.is_batch,
            file.signal_shape,
            problem.nonnegative,
            problem.noise_var,
            np.concatenate(measurements, None),
        )


def assert_same(path, clean, **options):
    (*facts, numbers), (*clean_facts, clean_numbers) = meaning(path, **options), meaning(save("clean.h5", clean))
    assert facts == clean_facts and np.allclose(numbers, clean_numbers, rtol=1e-12)


@pytest.fixture
def clean(rng):
    operator = {"kind": "transform", "transform": "dct", "shape": [6, 8], "rows": rng.permutation(48)[:20]}
    return {"y": np.round(50 * noise(rng, 20)), "noise_var": 0.25, "nonnegative": True, "operator": operator}


@pytest.mark.parametrize(
    "text",
    [
        b"transform",
        np.bytes_("TRANSFORM  "),
        np.array([b"Transform"], "S16"),
        np.array([[" transform\n"]], h5py.string_dtype()),
        np.array(list("transform"), "S1"),
        np.frombuffer(b"transform\0\0", "u1"),
    ],
)
def test_text_in_any_form(clean, text):
    assert_same(save("a.h5", with_operator(clean, kind=text)), clean)


@pytest.mark.parametrize(
    "change",
    [
        lambda value: np.atleast_2d(value),
        lambda value: np.atleast_2d(value).T,
        lambda value: np.asarray(value, float),
        lambda value: np.asarray(value, ">f8"),
        lambda value: np.asarray(value, ">i2") if np.ndim(value) else value,
    ],
)
def test_numbers_in_any_form(clean, change):
    def changed(fields):
        return {name: each if isinstance(each, str | dict) else change(each) for name, each in fields.items()}

    assert_same(save("a.h5", changed(clean) | {"operator": changed(clean["operator"])}), clean)


def test_fields_as_attributes_in_any_case(clean):
    with h5py.File("a.h5", "w") as file:
        file.attrs.update({name.upper(): value for name, value in clean.items() if name != "operator"})
        file.create_group("Operator").attrs.update(clean["operator"])
    assert_same("a.h5", clean)


@pytest.mark.parametrize("compression", [hdf5plugin.Zstd(), hdf5plugin.Blosc(), {"compression": "gzip"}])
def test_compression(rng, compression):
    fields, x = gaussian_fields(rng)
    with h5py.File(save("a.h5", with_operator(fields, matrix=None)), "a") as file:
        file.create_dataset("operator/matrix", data=fields["operator"]["matrix"], **compression)
    cli("run", "a.h5", "-o", "out.h5")
    assert nmse_db(read("out.h5"), x) < -40


def test_npz_nested_or_flat(clean):
    top = {name: value for name, value in clean.items() if name != "operator"}
    np.savez("nested.npz", **top, **{f"operator/{name}": value for name, value in clean["operator"].items()})
    np.savez_compressed("flat.npz", **top, **clean["operator"])
    assert_same("nested.npz", clean)
    assert_same("flat.npz", clean)


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csc_array])
def test_mat_files_are_column_major(rng, store):
    matrix, y = noise(rng, (9, 12), True), noise(rng, 9, True)
    scipy.io.savemat("a.mat", {"y": y, "operator": {"kind": "matrix", "matrix": store(matrix), "shape": [3.0, 4.0]}})
    row_major = matrix.reshape(9, 4, 3).transpose(0, 2, 1).reshape(9, 12)
    assert_same("a.mat", {"y": y, "operator": {"kind": "matrix", "matrix": row_major, "shape": [3, 4]}})


def test_reversed_axes_with_no_mark_need_the_option(rng):
    maps, mask = noise(rng, (3, 10, 12), True), rng.random((10, 12)) < 0.6
    clean = {"y": noise(rng, (3, 10, 12), True), "operator": {"kind": "mri", "maps": maps, "mask": mask}}
    save("a.h5", {"y": clean["y"].T, "operator": {"kind": "mri", "maps": maps.T, "mask": mask.T.astype(float)}})
    with pytest.raises(vr.InputError, match="--column-major"):
        meaning("a.h5")
    assert_same("a.h5", clean, column_major=True)


@pytest.mark.parametrize("name", ["dense.mat", "mri.mat", "dense_octave.h5", "sparse_octave.h5"])
def test_problems_from_matlab_and_octave(data, name):
    with vr.ProblemFile(data / "writers" / f"problem_{name}") as file:
        assert nmse_db(vr.reconstruct(file.problem()).x, np.load(data / "writers" / "problem_truth.npy")) < -40


@pytest.mark.parametrize("kind", ["array", "complex", "sparse"])
def test_matlab_v73_reads_as_scipy_reads_v7(data, kind):
    root = open_source(data / "writers" / f"matlab73_{kind}.mat").root
    for name, value in scipy.io.loadmat(data / "writers" / f"matlab7_{kind}.mat").items():
        if not name.startswith("__") and name in root.names() and 0 not in value.shape:
            field = root.field(name)
            if field.is_text:
                assert field.text() == value[0]
            else:
                assert np.array_equal(field.numbers(), value.toarray() if scipy.sparse.issparse(value) else value)


def test_octave_values(data):
    root = open_source(data / "writers" / "octave_hdf5.h5").root
    assert root.field("A").read().tolist() == [[1, 2, 3], [4, 5, 6]] and root.optional("E") is None
    assert root.field("ang").vector().tolist() == [0, 45, 90, 135] and root.group("op").field("kind").text() == "ct"
    assert root.field("y").vector().tolist() == [1 + 2j, 3 - 4j] and root.get("Sc").shape == (2, 4)


def test_each_item_of_an_mri_batch_has_its_own_maps_and_mask(rng):
    maps, masks = noise(rng, (3, 2, 8, 9), True), rng.random((3, 8, 9)) < 0.5
    save("a.h5", {"y": noise(rng, (3, 2, 8, 9), True), "operator": {"kind": "mri", "maps": maps, "mask": masks}})
    with vr.ProblemFile("a.h5") as file:
        operators = [file.problem(item).operator for item in range(file.items)]
    assert np.array_equal([each.maps for each in operators], maps) and np.array_equal(
        [each.mask for each in operators], masks
    )


def linked(how, fields, target):
    with h5py.File(save("in/a.h5", fields | {"y": None}), "a") as file:
        if how == "raw":
            fields["y"].tofile(f"in/{target}")
            file.create_dataset("y", fields["y"].shape, float, external=[(target, 0, fields["y"].nbytes)])
            return
        save(f"in/{target}", {"values": fields["y"]})
        if how == "virtual":
            layout = h5py.VirtualLayout(fields["y"].shape, float)
            layout[:] = h5py.VirtualSource(target, "values", fields["y"].shape)
            file.create_virtual_dataset("y", layout)
        else:
            file["far"], file["y"] = h5py.ExternalLink(target, "/"), h5py.SoftLink("/far/values")


@pytest.mark.parametrize("how", ["link", "virtual", "raw"])
def test_links_stay_in_the_folder_and_must_lead_somewhere(clean, how):
    os.mkdir("in")
    linked(how, clean, "near.h5")
    assert_same("in/a.h5", clean)
    os.remove("in/near.h5")
    with pytest.raises(vr.InputError, match=r"near\.h5, which is missing"):
        meaning("in/a.h5")
    linked(how, clean, "../far.h5")
    with pytest.raises(vr.InputError, match="--follow-links"):
        meaning("in/a.h5")
    assert_same("in/a.h5", clean, follow_links=True)


@pytest.mark.parametrize("chunks", [None, (7, 500)])
def test_a_matrix_is_held_once_or_streamed_with_the_same_bits(rng, monkeypatch, chunks):
    monkeypatch.setattr(matrix_module, "_BLOCK_BYTES", 2**17)
    monkeypatch.setattr("vamp_recon.instruments.generic.stored_matrix._SLAB_BYTES", 2**17)
    fields, _ = gaussian_fields(rng, 800, 2000)
    matrix = fields["operator"]["matrix"].astype("f4")
    with h5py.File(save("a.h5", with_operator(fields, matrix=None)), "a") as file:
        file.create_dataset("operator/matrix", data=matrix, chunks=chunks)

    def estimate_and_peak(limit):
        tracemalloc.start()
        with vr.ProblemFile("a.h5", vr.ReadOptions(max_memory=limit)) as file:
            x = vr.reconstruct(file.problem(), vr.Settings(algorithm="multid-amp"), threads=1).x
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return x, peak / matrix.nbytes

    estimate_and_peak(None)  # so that imports are not counted
    (held, held_peak), (streamed, streamed_peak) = estimate_and_peak(None), estimate_and_peak(2**20)
    assert np.array_equal(held, streamed) and 1 < held_peak < 1.2 and streamed_peak < 0.2


def test_version_1_files_open_whole():
    with vr.ProblemFile(ROOT / "tests/fixtures/problem_v1.h5") as file:
        problem, truth = file.problem(), file.truth()
    with vr.ResultFile(ROOT / "tests/fixtures/result_v1.h5") as file:
        result, settings = file.result(), file.settings
    assert (truth.shape, problem.y.shape, result.status, settings["seed"]) == ((256,), (128,), "converged", 0)
    assert result.noise_var == problem.noise_var and result.log["nmse_db"][-1] == pytest.approx(
        nmse_db(result.x, truth)
    )
    schedule = ROOT / "tests/fixtures/schedule_v1.json"
    cli("run", ROOT / "tests/fixtures/problem_v1.h5", "-o", "out.h5", "--denoisers", "bg,gm", "--schedule", schedule)
    assert nmse_db(read("out.h5"), result.x) < -40


def test_nufft_points_as_matlab_columns(rng):
    coords, maps, y = rng.uniform(-4, 4, (30, 2)), noise(rng, (2, 8, 8), True), noise(rng, (2, 30), True)
    clean = {"y": y, "operator": {"kind": "nufft", "coords": coords, "shape": [8, 8], "maps": maps}}
    assert_same(save("a.h5", with_operator(clean, coords=coords[:, None])), clean)
