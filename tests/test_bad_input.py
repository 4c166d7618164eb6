"""Any file gives a result or a clear refusal."""

import resource

import h5py
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import cli, gaussian_fields, noise, save, with_operator

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
RNG = np.random.default_rng(0)
PEAK = np.pad([[100.0 + 0j]], ((8, 7), (6, 5))) + noise(RNG, (16, 12), True)
CSR = {"data": [1.0, 2, 3], "indices": [0, 2, 1], "indptr": [0, 2, 3], "shape": [2, 3]}
GOOD = {
    "matrix": gaussian_fields(RNG, 8, 12)[0],
    "sparse": {"y": [1.0, 2], "operator": {"kind": "matrix", "matrix": CSR}},
    "transform": {
        "y": [1.0, 2, 3],
        "operator": {"kind": "transform", "transform": "dct", "shape": [8], "rows": [0, 3, 7]},
    },
    "mri": {"y": [PEAK] * 2, "operator": {"kind": "mri", "maps": np.ones((2, 16, 12)), "mask": np.ones((16, 12))}},
    "nufft": {"y": PEAK[0], "operator": {"kind": "nufft", "coords": RNG.uniform(-4, 4, (12, 2)), "shape": [8, 8]}},
    "radon": {"y": abs(PEAK), "operator": {"kind": "radon", "angles": np.arange(16) * 11, "angle_unit": "degrees"}},
    "convolution": {
        "y": PEAK.real,
        "operator": {"kind": "convolution", "kernel": np.ones((3, 2)), "boundary": "valid"},
    },
    "mask": {"y": PEAK.real, "operator": {"kind": "mask", "mask": PEAK.imag > 0}},
}


def holding(value, shape, *places):
    values = np.ones(shape)
    for place in places:
        values[place] = value
    return values


@pytest.mark.parametrize(
    ("kind", "top", "operator", "message"),
    [
        ("matrix", {"y": holding(np.nan, 8, 3, 5)}, {}, r"/y holds 2 NaN .* at \[3\]"),
        ("matrix", {}, {"matrix": holding(np.inf, (8, 12), (2, 7))}, r"matrix holds 1 NaN or infinite .* \[2, 7\]"),
        ("matrix", {"y": np.ones(7)}, {}, r"\(7,\).*\(8,\)"),
        ("matrix", {"y": np.ones(12)}, {}, "transpose it"),
        ("matrix", {"y": "text"}, {}, "/y must hold numbers"),
        ("matrix", {"noise_var": -1}, {}, "noise_var"),
        ("matrix", {"noise_var": np.ones(5)}, {}, "noise_var has shape"),
        ("matrix", {"x_true": np.ones(5)}, {}, "x_true"),
        ("matrix", {"format_version": 4}, {}, "upgrade"),
        ("matrix", {}, {"shape": [5, 5]}, "shape .* holds 25"),
        ("matrix", {"format_version": "one"}, {}, "format_version"),
        ("matrix", {}, {"order": "Z"}, "use F"),
        ("matrix", {}, {"axes": "y,x"}, "needs 1 different"),
        ("matrix", {}, {"spacing": [0.0]}, "positive step"),
        ("matrix", {}, {"kind": "os:system"}, "use one of matrix"),
        ("sparse", {}, {"matrix": CSR | {"indices": [1, 3, 2]}}, "1-based"),
        ("sparse", {}, {"matrix": CSR | {"indptr": [0, 9, 3]}}, "indptr must rise"),
        ("transform", {}, {"rows": [1, 4, 8]}, "1-based"),
        ("transform", {}, {"rows": [0, 1.5, 2]}, "whole numbers"),
        ("transform", {}, {"permutation": [0] * 8}, "repeats"),
        ("transform", {}, {"shape": [10**6, 10**6]}, "the limit is"),
        ("mri", {}, {"mask": np.zeros((16, 12))}, "mask is empty"),
        ("mri", {}, {"mask": np.full((16, 12), 0.5)}, "only 0 and 1"),
        ("mri", {}, {"maps": np.ones((16, 12, 2))}, r"\(16, 12, 2\).*\(2, 16, 12\)"),
        ("mri", {"y": np.ones((16, 12, 2))}, {"maps": None, "mask": None}, "coil axis looks last"),
        ("mri", {"y": [np.fft.ifftshift(PEAK + 900 * (abs(PEAK) > 50))] * 2}, {}, "fftshift"),
        ("mri", {}, {"maps": None, "mask": np.eye(16, 12)}, "no fully sampled"),
        ("nufft", {}, {"coords": RNG.uniform(-0.5, 0.5, (12, 2))}, "cycles per field of view"),
        ("radon", {}, {"angle_unit": None}, "angle_unit"),
        ("radon", {}, {"angle_unit": "radians"}, "look like degrees"),
        ("radon", {}, {"angles": np.linspace(0, 3, 16)}, "look like radians"),
        ("radon", {}, {"centre": -5}, "centre"),
        ("convolution", {}, {"boundary": "same"}, "periodic or valid"),
        ("convolution", {}, {"kernel": np.zeros((3, 2))}, "every signal to 0"),
    ],
)
def test_a_refusal_names_the_cause(kind, top, operator, message):
    with (
        pytest.raises(vr.InputError, match=message),
        vr.ProblemFile(save("a.h5", with_operator(GOOD[kind] | top, **operator))) as file,
    ):
        vr.reconstruct(file.problem())


def test_nan_where_nothing_was_measured_is_ignored():
    fields = GOOD["mask"]
    with vr.ProblemFile(
        save("a.h5", fields | {"y": np.where(fields["operator"]["mask"], fields["y"], np.nan)})
    ) as file:
        assert np.isfinite(vr.reconstruct(file.problem()).x).all()


@pytest.mark.parametrize("chunks", [None, (4,)])
def test_data_that_was_never_written(chunks):
    with h5py.File(save("a.h5", GOOD["matrix"] | {"y": None}), "a") as file:
        y = file.create_dataset("y", (8,), float, chunks=chunks)
        if chunks:
            y[:4] = 1
    assert "written" in cli("run", "a.h5", "-o", "out.h5", status=2).stderr


def test_nothing_is_unpickled(folder):
    class Trap:
        def __reduce__(self):
            return open, ("sprung", "w")

    np.savez("a.npz", y=np.ones(3), operator=np.array(Trap(), object))
    assert "pickled" in cli("run", "a.npz", "-o", "out.h5", status=2).stderr and not (folder / "sprung").exists()


@pytest.mark.parametrize("option", ["--cg-drop", "--tol", "--noise-var", "--holdout", "--save-every", "--max-memory"])
def test_nan_as_an_option(option):
    assert option in cli("run", save("a.h5", GOOD["matrix"]), "-o", "out.h5", option, "nan", status=2).stderr


def test_too_large_for_a_memory_cap(folder):
    save("a.h5", with_operator(GOOD["transform"], shape=[2**27]))
    done = cli(
        "run",
        "a.h5",
        "-o",
        "out.h5",
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert "this job may use 2 GiB" in done.stderr and [path.name for path in folder.iterdir()] == ["a.h5"]


def result_or_refusal(path):
    try:
        with vr.ProblemFile(path) as file:
            result = vr.reconstruct(file.problem(), vr.Settings(max_iter=4), file.truth(), threads=1)
    except vr.InputError as error:
        assert str(error)
    else:
        assert result.x.shape == file.signal_shape and np.isfinite(result.x).all()


FIELDS = "y noise_var nonnegative real x_true kind matrix shape transform rows permutation signs gains mask maps coords"
FIELDS = [*FIELDS.split(), "angles", "angle_unit", "centre", "kernel", "boundary", "order"]
SHAPES = st.sampled_from([(), (0,), (1,), (2,), (3,), (8,), (16,), (1, 8), (8, 12), (16, 12), (12, 2), (2, 16, 12)])
NUMBERS = st.sampled_from([0, 1, -1, 2, 7, 0.5, 1e-20, 1e20, np.nan, np.inf])
VALUES = st.one_of(
    st.sampled_from([None, {}, "", "mri", "mask", "radians", "dft", "periodic", "F"]),
    arrays.arrays(st.sampled_from(["f4", ">f8", "c16"]), SHAPES, elements=NUMBERS.map(np.float32).map(float)),
    arrays.arrays(st.sampled_from(["u1", "i8", "?", "S3"]), SHAPES, elements=None).map(
        lambda values: values % 40 if values.dtype.kind in "iu" else values
    ),
)
FUZZ = settings(max_examples=600, suppress_health_check=list(HealthCheck))


@FUZZ
@given(st.sampled_from(list(GOOD)), st.dictionaries(st.sampled_from(FIELDS), VALUES, min_size=1, max_size=2))
def test_any_fields(kind, changes):
    top = {name: value for name, value in changes.items() if name in FIELDS[:5]}
    operator = {name: value for name, value in changes.items() if name not in top}
    result_or_refusal(save("a.h5", with_operator(GOOD[kind] | top, **operator)))


@settings(FUZZ, max_examples=150)
@given(st.sampled_from(["h5", "npz", "mat"]), st.floats(0, 1, exclude_max=True))
def test_a_file_cut_off_anywhere(folder, suffix, share):
    import scipy.io

    path, flat = folder / f"a.{suffix}", {"y": GOOD["matrix"]["y"], **GOOD["matrix"]["operator"]}
    {"h5": save, "npz": lambda path, fields: np.savez(path, **fields), "mat": scipy.io.savemat}[suffix](path, flat)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(vr.InputError, match=path.name):
        vr.ProblemFile(path)
