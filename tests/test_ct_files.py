"""What raw CT files say of their geometry. The scans are traced in each format's own frame, and owe nothing to ours."""

from pathlib import Path

import h5py
import mrcfile
import nibabel
import numpy as np
import pytest
import scipy.io
import tifffile
from phantoms import disc_image, disc_sinogram, exchange, random_discs
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support import ROOT, cli, imported, nmse_db, read, save, solved_file

import vamp_recon as vr
from vamp_recon.instruments.ct.angle_lists import angles_in

pytestmark = pytest.mark.usefixtures("folder")
DEGREES = np.arange(0, 180, 3.0)
DISCS = random_discs(np.random.default_rng(1), 20)
SINOGRAM = disc_sinogram(DISCS, np.deg2rad(DEGREES), 48, 25.5)
# Four balls of rising density, whose order has a hand.
PLACES, RADIUS = np.array([[-7.0, -5, -6], [8, -3, -4], [-2, 8, 1], [1, -2, 8]]), 3.2
HAND = np.linalg.det(PLACES[1:] - PLACES[0])


def traced(places, sources, targets):
    rays = (targets - sources) / np.linalg.norm(targets - sources, axis=-1, keepdims=True)
    misses = (np.sum(np.cross(place - sources, rays) ** 2, axis=-1) for place in places)
    return sum(0.04 * (2 + at) * np.sqrt(np.maximum(RADIUS**2 - miss, 0)) for at, miss in enumerate(misses))


def assert_balls(volume, affine=None):
    """They are sharp, as far apart as the true ones, and of the same hand, in a right-handed (x, y, z)."""
    smooth = ndimage.gaussian_filter(volume, 1)
    labels, count = ndimage.label(smooth > 0.3 * smooth.max())
    order = sorted(range(1, count + 1), key=lambda label: smooth[labels == label].max())
    assert count == 4
    found = (
        np.array(ndimage.center_of_mass(smooth, labels, order)) @ (np.eye(4) if affine is None else affine)[:3, :3].T
    )
    distances = [np.linalg.norm(each[:, None] - each, axis=-1) for each in (found, PLACES)]
    assert abs(distances[0] - distances[1]).max() < 0.3
    assert np.linalg.det(found[1:] - found[0]) == pytest.approx(HAND, rel=0.06)
    assert smooth.max() == pytest.approx(0.1, rel=0.15)


def nikon(rng, folder=".", mm=1.0, **settings):
    """As CIL has it: the beam runs along y, z is up, and the first pixel is the one of highest x and z."""
    get, (rows, columns) = settings.get, np.indices((44, 48))
    targets = np.stack(
        [
            (23.5 - columns) * 2 - get("DetectorOffsetX", 0),
            0 * rows + 60,
            (21.5 - rows) * 2 + get("DetectorOffsetY", 0),
        ],
        -1,
    )
    roll = Rotation.from_euler("y", get("ObjectRoll", 0), degrees=True)
    Path(folder).mkdir(exist_ok=True)
    for at in range(72):
        places = (roll * Rotation.from_euler("z", 180 - 20 - 5 * at, degrees=True)).apply(PLACES) - [
            get("ObjectOffsetX", 0),
            0,
            0,
        ]
        view = traced(places, np.array([0, -60, 0]), targets)
        tifffile.imwrite(f"{folder}/part_{at + 1:04}.tif", rng.poisson(50_000 * np.exp(-view)).astype("u2"))
    lengths = {"SrcToObject": 60, "SrcToDetector": 120, "DetectorPixelSizeX": 2, "DetectorPixelSizeY": 2}
    values = {name: length / mm for name, length in lengths.items()} | {"AngularStep": 5, "InitialAngle": 20}
    values |= {"Name": "part", "Projections": 72, "WhiteLevel": 50_000, **settings}
    Path("part.xtekct").write_text("\r\n".join(["[XTekCT]", *(f"{name}={value}" for name, value in values.items())]))
    return "part.xtekct"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"DetectorOffsetY": 9, "DetectorOffsetX": -5},
        {"ObjectOffsetX": 5, "ObjectRoll": 4},
        {"Units": "um", "mm": 1e-3, "InputFolderName": "views", "folder": "views"},
    ],
)
def test_a_nikon_scan_keeps_its_hand_and_its_size_in_nifti_and_mrc(rng, settings):
    words = "-o", "out.h5", "--algorithm", "linear", "--export", "x.nii", "--export", "x.mrc"
    said = cli("run", nikon(rng, **settings), *words).stderr
    assert "Warning" not in said and "where the file has" not in said
    assert_balls(nibabel.load("x.nii").get_fdata(), nibabel.load("x.nii").affine)
    assert_balls(mrcfile.read("x.mrc").T)


def test_some_rows_of_a_cone_give_the_slices_that_they_see(rng):
    imported(nikon(rng))
    whole = solved_file(algorithm="linear").x
    imported("part.xtekct", slices=slice(4, 22))
    assert nmse_db(solved_file(algorithm="linear").x[4:-4], whole[8:18]) < -30


@pytest.mark.parametrize(
    "settings",
    [
        {"ObjectTilt": 30},
        {"DetectorPixelSizeY": 3},
        {"Units": "cubits"},
        {"InputFolderName": "gone"},
        {"DetectorPixelsX": 96},
    ],
)
def test_what_a_nikon_file_says_and_cannot_be_followed_is_refused_by_name(rng, settings):
    with pytest.raises(vr.InputError, match=next(iter(settings))):
        imported(nikon(rng, **settings))


def test_a_folder_with_two_nikon_settings_asks_which(rng):
    Path("other.xtekct").write_text(Path(nikon(rng)).read_text())
    with pytest.raises(vr.InputError, match=r"other\.xtekct, part\.xtekct"):
        imported(".", angles="0:360")


def test_nikon_s_own_list_of_angles_is_not_passed_over(rng):
    source, even = nikon(rng), 5.0 * np.arange(72)
    np.savetxt("part.ang", (340 - even + rng.normal(0, 0.02, 72)) % 360, header="Proj Angle(deg)")
    imported(source)
    np.savetxt("part.ang", even + 10 * (even > 100), header="Proj Angle(deg)")
    with pytest.raises(vr.InputError, match=r"part\.ang lists other angles"):
        imported(source)


def tilt_series(degrees, axis_angle):
    """As IMOD has it: x and y run along the columns and the rows, and the axis is turned anticlockwise from y."""
    rows, columns = np.indices((44, 48))
    sources, turn = (
        np.stack([columns - 23.5, rows - 21.5, 0 * rows + 99], -1),
        Rotation.from_euler("z", axis_angle, degrees=True),
    )
    turns = (turn * Rotation.from_euler("y", each, degrees=True) for each in degrees)
    np.savetxt("series.tlt", degrees)
    return np.array([traced(each.apply(PLACES), sources, sources * [1, 1, -1]) for each in turns], "f4")


@pytest.mark.parametrize(
    ("axis_angle", "is_labelled"),
    [(0, False), (85, True), (-95, True), (-12, True), (170, True), (-80, False), (20, False)],
)
def test_a_tilt_series_is_turned_as_its_label_says_or_its_frames_show(axis_angle, is_labelled):
    with mrcfile.new("series.mrc", tilt_series(np.arange(-90, 91, 3.0), axis_angle)) as file:
        file.voxel_size = 10
        if is_labelled:
            file.add_label(f"    Tilt axis angle = {axis_angle:.1f}, binning = 1  spot = 6  camera = 0")
    cli("run", "series.mrc", "-o", "out.h5", "--algorithm", "linear", "--export", "x.mrc", "--export", "x.nii")
    assert_balls(mrcfile.read("x.mrc").T)
    assert_balls(nibabel.load("x.nii").get_fdata(), nibabel.load("x.nii").affine * 1e6)


def test_an_aligned_stack_is_not_turned_again():
    with mrcfile.new("series.mrc", frames := tilt_series(np.arange(-60, 61, 3.0), 0)) as file:
        file.add_label("Tilt axis angle = 85.0, binning = 1")
        file.add_label("NEWSTACK: Images copied, transformed")
    imported("series.mrc")
    assert np.array_equal(read("a.h5", "y"), frames.swapaxes(0, 1))


def test_the_real_needle_lies_nearly_flat(data):
    assert float(imported(data / "needle.mrc").partition("leans by ")[2].partition("°")[0]) == pytest.approx(
        80, abs=1.5
    )


def test_a_tilt_series_from_release_0_2_keeps_its_hand_and_opens_whole():
    result = ROOT / "tests/fixtures/result_v2.h5"
    cli("export", result, "-o", "x.mrc")
    assert np.array_equal(mrcfile.read("x.mrc"), read(result))
    cli("run", ROOT / "tests/fixtures/problem_v2.h5", "-o", "out.h5", "--config", result, "--export", "y.mrc")
    assert nmse_db(mrcfile.read("y.mrc"), read(result)) < -60


@pytest.mark.parametrize("form", ["shifted", "unsigned", "old", "signed"])
def test_mrc_bytes_are_read_as_their_writer_meant(form):
    values = np.stack([SINOGRAM] * 2, 1) / SINOGRAM.max() * 250 // 1 - 125 * (form == "signed")
    with mrcfile.new("series.mrc", (values - 128 * (form == "shifted")).astype(int).astype("i1")) as file:
        file.header.dmin, file.header.dmax = values.min(), values.max()
    with open("series.mrc", "r+b") as file:
        file.seek(208 if form == "old" else 152)  # "MAP " and the machine stamp; or IMOD's stamp and flags
        file.write(np.array([1146047817 * (form in ("shifted", "unsigned")), form == "shifted"], "<i4").tobytes())
    imported("series.mrc", angles="0:180", values="integrals")
    assert np.array_equal(read("a.h5", "y"), values.swapaxes(0, 1))


def nxtomo(rng, change):
    import pint
    from nxtomo import NXtomo

    scan, units = NXtomo(), pint.get_application_registry()
    fields = exchange(rng, np.stack([SINOGRAM] * 3, 1), DEGREES)
    scan.instrument.detector.data = np.concatenate([fields["data_white"][:2], fields["data"]])
    scan.instrument.detector.image_key_control = [1, 1] + [0] * 60
    scan.instrument.detector.x_pixel_size = scan.instrument.detector.y_pixel_size = 50 * units.um
    scan.sample.rotation_angle = np.r_[0, 0, DEGREES] * units.degree
    change(scan, units)
    scan.save("raw.nx", "entry")
    return "raw.nx"


def test_a_cone_in_nxtomo_takes_the_detector_s_own_pixel_size(rng):
    def magnified(scan, units):
        scan.sample.x_pixel_size = scan.sample.y_pixel_size = 25 * units.um

    imported(nxtomo(rng, magnified), source_distance=300, detector_distance=600)
    assert read("a.h5", "operator/pitch") == pytest.approx(0.05)


def test_projections_that_are_stored_upside_down_are_read_upright(rng):
    views = np.stack([SINOGRAM, 2 * SINOGRAM], 1).astype("f4")
    tifffile.imwrite("s.tif", views[:, ::-1], photometric="minisblack", extratags=[(274, "H", 1, 4, False)])
    assert "Orientation" in imported("s.tif", angles="0:180", axes=("view", "row", "column"))
    assert np.allclose(read("a.h5", "y"), views.swapaxes(0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("stated", "words"), [(25.5, "took the file's"), (2.0, "took the file's"), (np.nan, "found"), (31.0, "file has")]
)
def test_nxtomo_s_axis_is_a_column_an_offset_or_absent(rng, stated, words):
    said = imported(
        nxtomo(rng, lambda scan, _: setattr(scan.instrument.detector, "x_rotation_axis_pixel_position", stated))
    )
    assert words in said and read("a.h5", "operator/centre") == pytest.approx(25.5, abs=0.1)


def test_nxtomo_s_oblong_pixels_space_the_slices(rng):
    imported(nxtomo(rng, lambda scan, units: setattr(scan.instrument.detector, "y_pixel_size", 0.2 * units.mm)))
    assert read("a.h5", "operator/spacing") == pytest.approx([0.2, 0.05, 0.05])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda scan, units: setattr(scan.sample, "y_translation", np.linspace(0, 1, 62) * units.mm), "translation"),
        (lambda scan, units: setattr(scan.instrument.source, "distance", -4 * units.mm), "cone"),
    ],
)
def test_an_nxtomo_scan_that_is_not_a_parallel_circle_is_refused_by_name(rng, change, words):
    with pytest.raises(vr.InputError, match=words):
        imported(nxtomo(rng, change))


def test_data_exchange_gives_its_resolution_in_microns(rng):
    objective = {"detection_system": {"objective": {"resolution": [0.65]}}}
    save("raw.h5", {"exchange": exchange(rng, SINOGRAM[:, None], DEGREES), "measurement": {"instrument": objective}})
    imported("raw.h5")
    assert read("a.h5", "operator/pitch") == pytest.approx(0.65e-3)
    with h5py.File("raw.h5", "a") as file:
        file["measurement/instrument/detection_system/objective/resolution"].attrs["units"] = "nm"
    imported("raw.h5")
    assert read("a.h5", "operator/pitch") == pytest.approx(0.65e-6)


def test_a_finnish_volume_has_its_columns_first():
    views = np.stack([SINOGRAM * (1 + row) for row in range(5)], 1).astype("f4")
    parameters = {
        "distanceSourceOrigin": 9e3,
        "distanceSourceDetector": 9e3,
        "pixelSizePost": 0.1,
        "distanceUnit": "cm",
    }
    scipy.io.savemat(
        "scan.mat", {"CtData": {"sinogram": views.transpose(2, 0, 1), "parameters": parameters | {"angles": DEGREES}}}
    )
    imported("scan.mat", lean=0)
    assert np.array_equal(read("a.h5", "y"), views) and read("a.h5", "operator/pitch") == 1


@pytest.mark.parametrize(
    "options", [{}, {"centre": 31.5}, {"slices": slice(24, 40)}, {"slices": slice(21, 44, 3)}, {"bin": 2}]
)
@pytest.mark.parametrize("lean", [2, -9, 25])
def test_a_leaning_axis_is_turned_upright(lean, options):
    def layers(degrees):
        (rows, columns), turn = np.indices((64, 64)) - 31.5, np.deg2rad(degrees)
        across, up = columns * np.cos(turn) - rows * np.sin(turn), columns * np.sin(turn) + rows * np.cos(turn)
        return (2 + np.sin(up / 2)) * np.exp(-(((across - 4 * np.cos(np.deg2rad(DEGREES))[:, None, None]) / 6) ** 2))

    np.save("s.npy", layers(lean))
    said = imported("s.npy", angles="0:180", axes=("view", "row", "column"), **options)
    assert float(said.partition("leans by ")[2].partition("°")[0]) == pytest.approx(lean, abs=0.2)
    upright, y = layers(0).swapaxes(0, 1)[options.get("slices", ...)], read("a.h5", "y")
    if "bin" in options:
        upright = upright.reshape(32, 2, 60, 32, 2).mean(axis=(1, 4))
    middle = slice(len(y) // 4, -len(y) // 4)
    assert nmse_db(y[middle], upright[middle]) < -35


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ([f"img_{at}" for at in np.r_[:20, 26:60]], "jump from img_19.tif to img_26.tif"),
        ([*(f"img_{at:03}" for at in range(59)), "img_180deg"], "img_180deg.tif"),
        ([f"tilt_{at}" for at in range(-30, 30)], "not named as one series"),
        ([f"p_{at:04}_{at * 2654435761 % 2**32:08x}" for at in range(60)], None),
        ([f"scan2_{3 * at + 7}" for at in range(60)], None),
        ([f"{at:04}_{at * at + 100}ms_{at * 0.75:.2f}" for at in range(60)], None),
    ],
)
def test_even_angles_need_evenly_numbered_files(names, words):
    Path("scan").mkdir()
    for name, view in zip(names, SINOGRAM.astype("f4"), strict=False):
        tifffile.imwrite(f"scan/{name}.tif", np.stack([view] * 2))
    if words is None:
        imported("scan", angles="0:180")
        assert np.allclose(read("a.h5", "y"), SINOGRAM, atol=1e-5)
        return
    with pytest.raises(vr.InputError, match=words):
        imported("scan", angles="0:180")
    np.savetxt("angles.txt", DEGREES[: len(names)])
    imported("scan", angles="angles.txt", angle_unit="degrees")


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"imagej": True, "truncate": True}, {"ome": True}, {"compression": "zlib"}, None]
)
@pytest.mark.parametrize("share", [0.001, 0.6, 0.97])
def test_a_tiff_that_is_cut_short_is_refused(options, share):
    stack = np.stack([SINOGRAM] * 5, 1).astype("f4")
    for part in stack if options is None else [stack]:
        tifffile.imwrite("s.tif", part, **({"append": True, "metadata": None} if options is None else options))
    imported("s.tif", angles="0:180", axes=("view", "row", "column"))
    assert np.array_equal(read("a.h5", "y"), stack.swapaxes(0, 1))
    Path("s.tif").write_bytes((whole := Path("s.tif").read_bytes())[: int(share * len(whole))])
    with pytest.raises(vr.InputError, match="cut short"):
        imported("s.tif", angles="0:180", axes=("view", "row", "column"))


ANGLES = np.arange(12) * 7.5
TABLES = {
    "one a line": "".join(f"{angle}\n" for angle in ANGLES),
    "on one line": ", ".join(map(str, ANGLES)),
    "printed": str(ANGLES).replace("45.", "\n45."),
    "decimal commas": "".join(f"{angle}\r\n".replace(".", ",") for angle in ANGLES),
    "decimal commas where needed": "".join(f"{angle:g}\n".replace(".", ",") for angle in ANGLES),
    "an index": "".join(f"{at},{angle}\n" for at, angle in enumerate(ANGLES)),
    "a spreadsheet": "Scan 3;\n\nNr;Winkel\n"
    + "".join(f"{at};{angle}\n".replace(".", ",") for at, angle in enumerate(ANGLES))
    + ";\n",
    "tabs": "time\tangle\tcurrent\n" + "".join(f"{at * 0.3:.1f}\t{angle}\t200\n" for at, angle in enumerate(ANGLES)),
    "whole numbers": "counts,frame,angle\n" + "".join(f"9,{at + 10},{angle}\n" for at, angle in enumerate(ANGLES)),
    "files first": "file,angle\n" + "".join(f"p_{at}.tif,{angle}\n" for at, angle in enumerate(ANGLES)),
    "a unit after a comma": "angle, degrees\n" + "".join(f"{angle}\n".replace(".", ",") for angle in ANGLES),
    "a column of text": "n,angle,file\n" + "".join(f"{at},{angle},p{at}.tif\n" for at, angle in enumerate(ANGLES)),
    "Nikon's .ang": "Proj Angle(deg)\n" + "".join(f"{at}: {angle:.3f}\n" for at, angle in enumerate(ANGLES, 1)),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_list_of_angles_as_people_save_it(form):
    Path("angles.tsv").write_text(TABLES[form])
    assert np.array_equal(angles_in(Path("angles.tsv"))[0], ANGLES)


def test_whole_angles_after_an_index_are_told_from_decimal_commas():
    for text, expected in (("{0},{1}\n", 15 * np.arange(12)), ("{0},00\n", np.arange(12))):
        Path("a.csv").write_text("".join(text.format(at, 15 * at) for at in range(12)))
        assert np.array_equal(angles_in(Path("a.csv"))[0], expected)
    Path("a.csv").write_text("angle,counts\n" + "".join(f"{3 * at},900\n" for at in range(12)))
    assert np.array_equal(angles_in(Path("a.csv"))[0], 3 * np.arange(12))
    for text, words in (("{0},{1}\n", "decimal comma"), ("{1} 0.{0} 7\n", "several columns")):
        Path("a.csv").write_text("".join(text.format(at, 100 + at) for at in range(12)))
        with pytest.raises(vr.InputError, match=words):
            angles_in(Path("a.csv"))


def test_an_index_is_not_taken_for_angles_that_are_missing():
    Path("a.csv").write_text("index,angle\n" + "".join(f"{at},\n" for at in range(12)))
    with pytest.raises(vr.InputError, match="2 headings"):
        angles_in(Path("a.csv"))


def test_radians_of_a_later_turn_and_a_sinogram_with_its_views_last():
    np.save("s.npy", SINOGRAM.T)
    np.savetxt("a.txt", np.deg2rad(DEGREES) + 92 * np.pi)
    imported("s.npy", angles="a.txt", angle_unit="radians")
    assert nmse_db(solved_file(algorithm="linear").x, disc_image(DISCS, 48)) < -18
    with pytest.raises(vr.InputError, match="look like radians"):
        imported("s.npy", angles="a.txt", angle_unit="degrees")
