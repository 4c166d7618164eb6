import csv
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.fft
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image
from support import centred, cli, instrument, nmse_db, noise, picture, read, save, spikes

import vamp_recon as vr
from vamp_recon.instruments.ct.centre import parallel_axis

pytestmark = pytest.mark.usefixtures("folder")
OBJECT = picture(64, 64) * (np.hypot(*(np.indices((64, 64)) - 34)) < 22) / 30
DEGREES = np.arange(0, 180, 2.0)
SINOGRAM = vr.Radon(np.deg2rad(DEGREES), 80, 42.3, OBJECT.shape).forward(OBJECT)


def frames(rng):
    """Projections, flats and darks of three rows, with a dead detector."""
    gain = np.broadcast_to(rng.uniform(2e4, 3e4, 80) * (np.arange(80) != 5), (3, 80))
    counts = 100 + gain * np.exp(-SINOGRAM[:, None] * np.array([1, 0.5, 0.25])[:, None])
    return [np.round(each).astype("u2") for each in (counts, [100 + gain] * 2, np.full((2, 3, 80), 100))]


def assert_scan(path, sinogram):
    assert np.allclose(read(path, "y"), sinogram, atol=2e-3) and read(path, "nonnegative")
    assert read(path, "operator/centre") == pytest.approx(42.3, abs=0.2)


def test_data_exchange(rng):
    save(
        "raw.h5",
        {"exchange": dict(zip(("data", "data_white", "data_dark", "theta"), (*frames(rng), DEGREES), strict=True))},
    )
    cli("import", "raw.h5", "-o", "a.h5", "--views", "::3", "--slices", "1:")
    assert_scan("a.h5", [SINOGRAM[::3] / 2, SINOGRAM[::3] / 4])
    assert np.allclose(read("a.h5", "operator/angles"), np.deg2rad(DEGREES[::3]))
    assert "--maps does not apply" in cli("import", "raw.h5", "-o", "b.h5", "--maps", "raw.h5", status=2).stderr


def test_nxtomo(rng):
    counts, flats, darks = frames(rng)
    detector = {"data": np.concatenate([darks, flats, counts, darks]), "image_key": [2, 2, 1, 1, *[0] * 90, 3, 3]}
    save(
        "raw.nx",
        {"entry": {"instrument": {"detector": detector}, "sample": {"rotation_angle": np.pad(DEGREES, (4, 2))}}},
    )
    cli("import", "raw.nx", "-o", "a.h5", "--slices", "0")
    assert_scan("a.h5", SINOGRAM)


@pytest.mark.parametrize("values", [SINOGRAM, 5e4 * np.exp(-SINOGRAM)])
def test_a_tiff_of_integrals_or_of_counts(values):
    tifffile.imwrite("sinogram.tif", values.astype("f4"))
    Path("angles.txt").write_text("\ufeff# degrees\r\n" + "\r\n".join(map(str, DEGREES)))
    cli("import", "sinogram.tif", "-o", "a.h5", "--angles", "angles.txt", "--angle-unit", "degrees")
    assert_scan("a.h5", SINOGRAM)


@pytest.mark.parametrize("degrees", [np.arange(0, 360, 3.0), np.linspace(0, 180, 61), np.arange(0, 180, 15.0)])
@pytest.mark.parametrize("centre", [33.0, 47.6])
def test_the_axis_is_found(rng, degrees, centre):
    y = vr.Radon(np.deg2rad(degrees), 80, centre, OBJECT.shape).forward(OBJECT) + 0.05
    axis = parallel_axis(y + 0.002 * noise(rng, y.shape), np.deg2rad(degrees))
    assert axis.centre == pytest.approx(centre, abs=0.25)


def test_fastmri_with_an_oversampled_readout(rng):
    x, mask = OBJECT * 30, (np.arange(64) % 2 == 0) | (abs(np.arange(64) - 32) < 9)
    coils = np.pad(instrument(rng, "mri", x.shape, 1, coils=4).maps * x, ((0, 0), (32, 32), (0, 0)))
    spaces = "".join(
        f"<{name}><fieldOfView_mm><x>{mm}</x></fieldOfView_mm></{name}>"
        for name, mm in (("encodedSpace", 400), ("reconSpace", 200))
    )
    header = f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>{spaces}</encoding></ismrmrdHeader>'
    save(
        "raw.h5",
        {"kspace": [(centred(scipy.fft.fft2, coils) * mask).astype("c8")] * 2, "mask": mask, "ismrmrd_header": header},
    )
    cli("import", "raw.h5", "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5")
    assert nmse_db(abs(read("out.h5")), np.stack([x, x])) < -25


@pytest.mark.parametrize("form", ["npy", "csc", "coo", "mat"])
def test_y_and_a_matrix(rng, form):
    matrix, x = noise(rng, (150, 120)), picture(10, 12)
    if form == "mat":
        scipy.io.savemat("both.mat", {"A": matrix, "y": matrix @ x.ravel("F")}, oned_as="column")
        words = ["both.mat"]
    else:
        np.save("y.npy", matrix @ x.ravel())
        np.save("A.npy", matrix)
        scipy.sparse.save_npz("A.npz", scipy.sparse.csc_array(matrix).asformat("coo" if form == "coo" else "csc"))
        words = ["y.npy", "--matrix", "A.npy" if form == "npy" else "A.npz"]
    cli("import", *words, "-o", "a.h5", "--shape", "10,12")
    cli("run", "a.h5", "-o", "out.h5")
    assert nmse_db(read("out.h5"), x) < -40


def test_an_import_that_would_not_run_writes_nothing():
    np.save("y.npy", np.ones(5))
    np.save("A.npy", np.ones((6, 7)))
    assert "(6,)" in cli("import", "y.npy", "--matrix", "A.npy", "-o", "a.h5", status=2).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["A.npy", "y.npy"]


def likeness(a, b):
    return np.corrcoef(abs(a).ravel(), abs(b).ravel())[0, 1]


def test_the_ismrmrd_phantom_is_the_right_way_up(data):
    source = data / "writers" / "ismrmrd_shepp32.h5"
    cli("import", source, "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5")
    phantom = read(source, "dataset/phantom")["real"][0]
    assert read("a.h5", "noise_var") > 0 and len(read("out.h5")) == 2
    for x in read("out.h5"):
        assert likeness(x, phantom) > max(0.97, likeness(x[::-1], phantom), likeness(x[:, ::-1], phantom))


def test_bart_files_round_trip(data):
    kspace, maps = (
        np.fromfile(data / "writers" / f"bart_{name}32.cfl", "c8").reshape(4, 32, 32).swapaxes(1, 2)
        for name in ("ksp", "sens")
    )
    cli("import", data / "writers" / "bart_ksp32", "--maps", data / "writers" / "bart_sens32.cfl", "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5")
    cli("export", "out.h5", "-o", "x.cfl")
    combined = np.sum(maps.conj() * centred(scipy.fft.ifft2, kspace), axis=0) / np.sum(abs(maps) ** 2, axis=0)
    assert nmse_db(np.fromfile("x.cfl", "c8").reshape(32, 32, order="F"), combined) < -15
    assert Path("x.hdr").read_text().split()[2:5] == ["32", "32", "1"]


def test_real_ct_files_import(data):
    cli("import", data / "tooth.h5", "-o", "tooth.h5")
    cli("import", data / "writers" / "nxtomo_lib.nx", "-o", "nx.h5")
    assert read("tooth.h5", "operator/centre") == pytest.approx(295.8, abs=0.3) and read("nx.h5", "y").shape == (
        2,
        9,
        16,
    )


def test_radial_maps_are_estimated():
    np.save("x.npy", OBJECT * 30)
    cli("simulate", "nufft", "--image", "x.npy", "--sampling", 0.5, "-o", "whole.h5")
    np.savez("raw.npz", kspace=read("whole.h5", "y"), coords=read("whole.h5", "operator/coords"), shape=(64, 64))
    cli("import", "raw.npz", "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5")
    assert nmse_db(abs(read("out.h5")), OBJECT * 30) < -20


def test_each_export_reads_back_the_right_way_round(rng):
    y = np.stack([picture(12, 20), picture(12, 20)[::-1]]) * np.exp(0.5j)
    cli(
        "run",
        save("a.h5", {"y": y, "noise_var": 1e-6, "operator": {"kind": "mask", "mask": np.ones((12, 20))}}),
        "-o",
        "out.h5",
    )
    for name in ("x.npy", "x.mat", "x.cfl", "x.tif"):
        cli("export", "out.h5", "-o", name)
    assert "--item" in cli("export", "out.h5", "-o", "x.png", status=2).stderr
    cli("export", "out.h5", "-o", "x.png", "--item", 1)
    x = read("out.h5")
    assert np.array_equal(np.load("x.npy"), x) and np.array_equal(scipy.io.loadmat("x.mat")["x"], x)
    assert np.allclose(np.fromfile("x.cfl", "c8").reshape(12, 20, 2, order="F"), np.moveaxis(x, 0, -1))
    assert np.allclose(tifffile.imread("x.tif"), abs(x)) and likeness(np.asarray(Image.open("x.png")), x[1]) > 0.999
    assert "--force" in cli("export", "out.h5", "-o", "x.npy", status=2).stderr


def test_text_in_the_csv_stays_text(rng):
    cli(
        "run",
        save("a.h5", {"y": spikes(rng, 50), "noise_var": 0.01, "operator": {"kind": "mask", "mask": np.ones(50)}}),
        "-o",
        "out.h5",
    )
    with h5py.File("out.h5", "a") as file:
        file["log/denoiser"][0] = '=1+1,"x".py:f'
    cli("export", "out.h5", "-o", "log.csv")
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert rows[0]["denoiser"] == '\'=1+1,"x".py:f'
    assert [float(row["var_to_denoiser"]) for row in rows] == read("out.h5", "log/var_to_denoiser").tolist()


@pytest.mark.parametrize("space", [(12, 16, 1), (1, 12, 16), (12, 1, 16)])
def test_a_bart_pattern_of_lines_follows_the_kspace_axes(rng, space):
    lines = np.arange(16) % 3 > 0
    pattern = lines.reshape([16 if length == 16 else 1 for length in space])
    for name, values in ("k", noise(rng, space, True)), ("pattern", pattern):
        Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, values.shape))}\n")
        Path(f"{name}.cfl").write_bytes(values.astype("c8").tobytes("F"))
    cli("import", "k", "--mask", "pattern", "-o", "a.h5")
    with vr.ProblemFile("a.h5") as file:
        assert np.array_equal(file.problem().operator.mask, np.tile(lines, (12, 1)))


def test_a_mask_for_each_slice_is_not_taken_for_one_for_each_coil(rng):
    kspace, masks = noise(rng, (2, 2, 16, 16), True), rng.random((2, 16, 16)) < 0.5
    masks[:, 4:12, 4:12] = True
    np.savez("raw.npz", kspace=kspace, mask=masks)
    assert "--axes" in cli("import", "raw.npz", "-o", "a.h5", status=2).stderr
    cli("import", "raw.npz", "-o", "a.h5", "--axes", "item,coil,y,x")
    assert np.array_equal(read("a.h5", "y"), kspace) and np.array_equal(read("a.h5", "operator/mask"), masks)


@pytest.mark.parametrize("options", [{"imagej": True, "truncate": True}, {"compression": "lzw"}, None])
def test_every_slice_of_a_tiff_stack(options):
    stack = np.stack([SINOGRAM] * 5).astype("f4")
    for part in [stack] if options else stack:
        tifffile.imwrite("stack.tif", part, **(options or {"append": True}))
    np.save("angles.npy", DEGREES)
    cli("import", "stack.tif", "-o", "a.h5", "--angles", "angles.npy", "--angle-unit", "degrees")
    assert np.array_equal(read("a.h5", "y"), stack)
