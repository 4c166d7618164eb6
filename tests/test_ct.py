"""CT's geometry against closed forms, its faults, and its raw files."""

from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from phantoms import ball_integrals, disc_image, disc_sinogram, exchange, random_discs
from support import cli, nmse_db, noise, read, save

import vamp_recon as vr
from vamp_recon.files.importing import import_problem
from vamp_recon.instruments.prepare import Preparer
from vamp_recon.instruments.request import Request

pytestmark = pytest.mark.usefixtures("folder")
DEGREES = np.arange(0, 180, 3.0)
DISCS = random_discs(np.random.default_rng(1), 28)
SINOGRAM, IMAGE = disc_sinogram(DISCS, np.deg2rad(DEGREES), 64, 32.7), disc_image(DISCS, 64)
BALLS = np.array([[0, 0, 0, 5.5, 0.1], [2, -1.5, 2, 1.5, 0.2]])
LINEAR = vr.Settings("linear")


def ball_volume(side, voxel):
    fine = (np.arange(3 * side) - (3 * side - 1) / 2) * voxel / 3
    z, y, x = np.meshgrid(fine, -fine, fine, indexing="ij")
    volume = sum(value * ((x - a) ** 2 + (y - b) ** 2 + (z - c) ** 2 < radius**2) for a, b, c, radius, value in BALLS)
    return volume.reshape(side, 3, side, 3, side, 3).mean(axis=(1, 3, 5))


def ball_views(angles, side=32):
    across = (np.arange(2 * side) - (2 * side - 1) / 2) / 2
    return ball_integrals(BALLS, angles, across, across, 40, 80).reshape(-1, side, 2, side, 2).mean(axis=(2, 4))


def imported(fields):
    """The problem, and all that was said of it."""
    import_problem(Request(str(save("raw.h5", {"exchange": fields})), {}), Path("a.h5"), True)
    said = read("a.h5", "import_notes")
    with vr.ProblemFile("a.h5") as file:
        return file.problem(), said


@settings(max_examples=25)
@given(st.tuples(*[st.integers(1, 20)] * 5), st.floats(0, 1), st.floats(0.3, 2), st.integers(0, 99))
def test_fan_and_cone_have_matched_adjoints(sizes, place, voxel, seed):
    angles, centre = np.random.default_rng(seed).uniform(-7, 7, 5), place * (sizes[1] - 1)
    assert vr.adjoint_mismatch(vr.Cone(angles, sizes[:2], 35, 50, 1.3, centre, 3 * place, voxel, sizes[2:])) < 1e-4
    assert vr.adjoint_mismatch(vr.Fan(angles, sizes[1], 35, 50, 1.3, centre, voxel, sizes[3:])) < 1e-4


def test_fan_and_cone_give_the_chords_of_discs_and_balls():
    angles = np.linspace(0, 6, 17)
    fan = vr.Fan(angles, 90, 70, 120, 1.5, 47.2, 1.0, (64, 64))
    assert nmse_db(fan.forward(IMAGE), disc_sinogram(DISCS, angles, 90, 47.2, 70, 120, 1.5)) < -38
    assert nmse_db(vr.Cone(angles, (32, 32), 40, 80, 1.0).forward(ball_volume(32, 0.5)), ball_views(angles)) < -30


@pytest.mark.parametrize(("span", "source"), [(180, 1e6), (360, 1e6), (360, 90), (230, 90)])
def test_the_linear_image_is_filtered_back_projection_in_true_units(span, source):
    angles, zoom = np.deg2rad(np.arange(span)), 1 if source > 1e3 else 2
    y = disc_sinogram(DISCS, angles, 64, None, source, zoom * source, zoom)
    operator = vr.Radon(angles, 64) if zoom == 1 else vr.Fan(angles, 64, source, 2 * source, 2)
    result = vr.reconstruct(vr.Problem(operator, y), LINEAR)
    assert nmse_db(result.x, IMAGE) < -20 and set(result.log["denoiser"]) == {"fbp"}


def test_few_cone_beam_views_beat_feldkamp(rng):
    angles = np.arange(15) * 2 * np.pi / 15
    y, x = ball_views(angles) + 0.02 * noise(rng, (15, 32, 32)), ball_volume(32, 0.5)
    problem = vr.Problem(vr.Cone(angles, (32, 32), 40, 80, 1.0), y, nonnegative=True)
    linear, default = (nmse_db(vr.reconstruct(problem, each).x, x) for each in (LINEAR, None))
    assert default < linear - 5 and linear < -8


@pytest.mark.parametrize("seed", range(12))
def test_a_clean_scan_raises_no_alarm(seed):
    rng, columns, centre = np.random.default_rng(seed), 64 + 16 * (seed % 3), 31.5 + 8 * (seed % 3) + seed / 5
    degrees = np.linspace(0, 180 * (1 + seed % 2), 60 + 10 * seed, endpoint=False)
    sinogram = disc_sinogram(random_discs(rng, 0.42 * columns), np.deg2rad(degrees), columns, centre)
    problem, said = imported(exchange(rng, np.stack([sinogram] * 3, 1), degrees, 500 * 3 ** (seed % 4)))
    assert problem.operator.centre == pytest.approx(centre, abs=0.2) and len(said.splitlines()) == 1
    assert all(note.endswith("(rings)") for note in Preparer(vr.Settings())(problem).notes)


def _zingers(fields):
    fields["data"][[5, 20, 41], 0, [20, 33, 45]] = 60_000


def _blank(fields):
    fields["data"][17] = 0


def _lit_dark(fields):
    fields["data_dark"][1] = fields["data_white"][0]


def _shaded_flat(fields):
    fields["data_white"][3] = fields["data"][0]


def _fading(fields):
    fields["data"] = (fields["data"] - 100) * np.linspace(1, 0.8, 60)[:, None, None] + 100


def _dead_column(fields):
    fields["data"][..., 24] = 20_000


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_zingers, "[5, 20], [20, 33]"),
        (_blank, "view 17"),
        (_lit_dark, "dark frame(s) 1"),
        (_shaded_flat, "flat frame(s) 3"),
        (_fading, "(beam)"),
        (_dead_column, "column(s): 24"),
    ],
)
def test_a_fault_is_named_and_does_no_harm(rng, spoil, words):
    with_air = np.pad(SINOGRAM, ((0, 0), (4, 4)))  # which a fading beam is told by
    spoil(fields := exchange(rng, with_air[:, None], DEGREES))
    problem, said = imported(fields)
    result = vr.reconstruct(problem)
    assert words in " ".join((said, *result.notes)) and nmse_db(result.x, np.pad(IMAGE, 4)) < -22.5
    assert result.x.sum() == pytest.approx(IMAGE.sum(), rel=0.01)


def test_a_tilted_axis_is_straightened(rng):
    rows = [disc_sinogram(DISCS, np.deg2rad(DEGREES), 64, centre) for centre in np.linspace(31.7, 33.7, 41)]
    problem, said = imported(exchange(rng, np.stack(rows, 1), DEGREES))
    assert "leans by 2." in said and nmse_db(problem.y[[0, 20, 40]], np.stack([SINOGRAM] * 3)) < -35


def test_rays_without_a_photon_are_used(rng):
    fields = exchange(rng, 2 * SINOGRAM[:, None], DEGREES, photons=40)
    assert (fields["data"] == 100).mean() > 0.02
    x = vr.reconstruct(imported(fields)[0]).x
    assert nmse_db(x, 2 * IMAGE) < -12 and x.sum() == pytest.approx(2 * IMAGE.sum(), rel=0.05)


def test_an_interior_scan_keeps_its_attenuation_and_an_offset_scan_its_field(rng):
    angles = np.deg2rad(DEGREES)
    y = disc_sinogram(DISCS, angles, 36) + 0.003 * noise(rng, (60, 36))
    x = vr.reconstruct(vr.Problem(vr.Radon(angles, 36), y, nonnegative=True)).x
    assert x[8:28, 8:28].mean() == pytest.approx(IMAGE[22:42, 22:42].mean(), rel=0.15) and x[0, 0] == 0
    offset = vr.Radon(np.arange(91) * 2 * np.pi / 91, 38, 5.5)
    y = disc_sinogram(DISCS, offset.angles, 38, 5.5) + 0.003 * noise(rng, (91, 38))
    assert nmse_db(vr.reconstruct(vr.Problem(offset, y, nonnegative=True)).x, IMAGE) < -20


def test_a_folder_of_projections_becomes_a_volume_per_unit_length(rng):
    fields = exchange(rng, np.stack([SINOGRAM] * 4, 1), DEGREES)
    for name in "data", "data_white", "data_dark":
        Path(name).mkdir()
        for index, frame in enumerate(fields[name]):
            tifffile.imwrite(f"{name}/frame{index}.tif", frame, photometric="minisblack")
    options = "--flats", "data_white/*.tif", "--darks", "data_dark", "--angles", "0:180", "--pitch", 0.5
    exports = (word for name in ("x.mrc", "x.ome.tif", "x{}.tif") for word in ("--export", name))
    cli("run", "data", *options, "-o", "out.h5", *exports)
    x = read("out.h5")
    assert nmse_db(x, np.stack([2 * IMAGE] * 4)) < -23.5
    with mrcfile.open("x.mrc") as file:
        assert np.array_equal(abs(file.data), x) or np.array_equal(file.data[:, ::-1], x)
        assert file.voxel_size.x == file.voxel_size.z != 1
    with tifffile.TiffFile("x.ome.tif") as file:
        assert np.array_equal(file.asarray(), x) and 'PhysicalSizeX="0.5"' in file.ome_metadata
    assert np.array_equal(tifffile.imread("x0003.tif"), x[3])
    cli("import", "data", *options, "--bin", 2, "--columns", "2:62", "-o", "binned.h5")
    assert read("binned.h5", "y").shape == (2, 60, 30) and read("binned.h5", "operator/pitch") == 1
    assert read("binned.h5", "operator/centre") == pytest.approx((32.7 - 2.5) / 2, abs=0.1)


def test_a_tilt_series_with_its_angles_beside_it():
    with mrcfile.new("series.mrc", np.stack([SINOGRAM[10:50]] * 2, 1).astype("f4")) as file:
        file.voxel_size = 20
    np.savetxt("series.tlt", DEGREES[10:50] - 90)
    cli("import", "series.mrc", "--values", "integrals", "-o", "a.h5")
    assert np.allclose(read("a.h5", "y"), SINOGRAM[10:50], atol=1e-5) and read("a.h5", "operator/pitch") == 2
    assert np.allclose(read("a.h5", "operator/angles"), np.deg2rad(DEGREES[10:50] - 90))


def test_a_virtual_dataset_whose_source_has_moved_with_it(rng):
    fields, layout = exchange(rng, SINOGRAM[:, None], DEGREES), h5py.VirtualLayout((60, 1, 64), "u2")
    save("frames.h5", {"data": fields.pop("data")})
    layout[:] = h5py.VirtualSource("/beamline/visit/frames.h5", "data", layout.shape)
    with h5py.File(save("raw.h5", {"exchange": fields}), "a") as file:
        file["exchange"].create_virtual_dataset("data", layout)
    cli("import", "raw.h5", "-o", "a.h5")
    assert nmse_db(read("a.h5", "y"), SINOGRAM) < -35
    Path("frames.h5").unlink()
    assert "frames.h5" in cli("import", "raw.h5", "-o", "b.h5", status=2).stderr


def test_angles_that_are_all_zero_are_refused(rng):
    with pytest.raises(vr.InputError, match="angle"):
        imported(exchange(rng, SINOGRAM[:, None], 0 * DEGREES))


def test_counts_below_the_dark_level_or_missing_leave_finite_line_integrals(rng):
    fields = exchange(rng, SINOGRAM[:, None], DEGREES)
    clean = imported(fields)[0].y.squeeze()
    fields["data"] = fields["data"].astype("f4")
    fields["data"][7, 0, 30], fields["data"][20, 0, 25] = fields["data_dark"].min() - 50, np.nan
    Path("a.h5").unlink()
    problem, said = imported(fields)
    y = problem.y.squeeze()
    assert "1 count(s) below the dark level" in said and np.isfinite(y).all() and y[7, 30] > clean.max() + 2
    assert y[20, 25] == pytest.approx(clean[20, [24, 26]].mean(), abs=1e-3)


def test_fine_structure_in_a_quiet_sinogram_is_no_zinger():
    with vr.ProblemFile(Path(__file__).parents[1] / "sample_data" / "ct.h5") as file:
        assert not Preparer(vr.Settings())(file.problem()).notes


def test_the_axis_is_reported_as_centre_takes_it_and_a_wrong_one_is_doubted(rng):
    source = save("raw.h5", {"exchange": exchange(rng, np.stack([SINOGRAM] * 2, 1), DEGREES)})
    words = "import", source, "-o", "a.h5", "--force", "--bin", 2, "--columns", "2:64"
    found = float(cli(*words).stderr.partition("at column ")[2].partition(";")[0])
    assert found == pytest.approx(32.7, abs=0.2) and "Warning" not in cli(*words, "--centre", found).stderr
    assert "but the data show 32." in cli(*words, "--centre", read("a.h5", "operator/centre")).stderr
