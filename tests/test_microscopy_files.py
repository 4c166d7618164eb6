"""The axes and the pixel size of OME, ImageJ and MRC files, on the way in and out."""

import mrcfile
import numpy as np
import pytest
import tifffile
from phantoms import blobs
from scipy import ndimage
from support import cli, imported, nmse_db, read, solved_file

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
SIZES = {"PhysicalSizeX": 0.13, "PhysicalSizeY": 0.13, "PhysicalSizeZ": 0.3}


def gaussian(steps, reach):
    """A PSF that is 0.2 µm wide and 0.4 µm deep, on a grid of these steps."""
    places = np.ix_(*(np.arange(-reach, reach + 1) * step for step in steps))
    kernel = np.exp(
        -sum((place / width) ** 2 for place, width in zip(places, (0.4, 0.2, 0.2)[-len(steps) :], strict=True)) / 2
    )
    return (kernel / kernel.sum()).astype("f4")


def write_psf(steps, reach=6):
    axes = "ZYX"[-len(steps) :]
    sizes = {f"PhysicalSize{axis}": step for axis, step in zip(axes, steps, strict=True)}
    tifffile.imwrite("psf.ome.tif", gaussian(steps, reach), metadata={"axes": axes, **sizes})
    return "psf.ome.tif"


def counts(rng, leading):
    """Each plane is brighter than the one before."""
    levels = 200 * (1 + np.arange(np.prod(leading))).reshape(*leading, 1, 1)
    return rng.poisson(levels * np.pad(ndimage.gaussian_filter(blobs(rng, 20, 24), 1.5), 6)).astype("u2")


@pytest.mark.parametrize(
    ("axes", "leading", "depth"),
    [("T", (5,), 0), ("C", (2,), 0), ("TZC", (2, 5, 3), 0), ("ZCT", (5, 2, 2), 1), ("TZC", (2, 5, 2), 1)],
)
@pytest.mark.parametrize("writer", ["ome", "imagej"])
def test_times_and_channels_are_items_and_come_out_as_they_went_in(rng, axes, leading, depth, writer):
    stack = counts(rng, leading)
    if writer == "ome":
        tifffile.imwrite("s.tif", stack, ome=True, photometric="minisblack", metadata={"axes": f"{axes}YX", **SIZES})
    else:
        ordered = "".join(axis for axis in "TZC" if axis in axes)
        moved = stack.transpose(*map(axes.index, ordered), -2, -1)
        tifffile.imwrite(
            "s.tif",
            moved,
            imagej=True,
            resolution=(1 / 0.13,) * 2,
            metadata={"axes": f"{ordered}YX", "unit": "micron", "spacing": 0.3},
        )
    psf = write_psf((0.3, 0.13, 0.13)[1 - depth :], 3)
    cli("run", "s.tif", "--psf", psf, "-o", "out.h5", "--algorithm", "linear", "--export", "x.ome.tif")
    with tifffile.TiffFile("x.ome.tif") as file:
        found, names, pixels = (
            file.asarray(),
            file.series[0].axes,
            tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"],
        )
    assert sorted(names) == sorted(f"{axes}YX") and pixels["PhysicalSizeX"] == pytest.approx(0.13)
    assert pixels.get("PhysicalSizeZ") == (0.3 if "Z" in axes else None)
    summed = (*[axes.find("Z")] * depth, -2, -1)
    ratios = found.transpose(*map(names.index, axes), -2, -1).sum(summed) / stack.sum(summed)
    assert ratios / np.median(ratios) == pytest.approx(np.ones_like(ratios), abs=0.03)


@pytest.mark.parametrize("steps", [(0.13, 0.13), (0.3, 0.13, 0.13)])
def test_each_channel_has_its_own_background(rng, steps):
    stack = counts(rng, (2, 2, 3)) + np.array([100, 400], "u2")[:, None, None, None]
    tifffile.imwrite("s.ome.tif", stack, photometric="minisblack", metadata={"axes": "TCZYX", **SIZES})
    imported("s.ome.tif", psf=write_psf(steps, 3))
    with vr.ProblemFile("a.h5") as file:
        offsets = np.reshape([file.problem(item).photons.offset for item in range(file.items)], (2, 2, -1))
    assert abs(offsets - [[100], [400]]).max() < 1


def test_positions_are_items_and_series_again(rng):
    with tifffile.TiffWriter("s.ome.tif") as file:
        for position in (stack := counts(rng, (3, 2))):
            file.write(position, metadata={"axes": "TYX", **SIZES})
    cli("run", "s.ome.tif", "--psf", write_psf((0.13, 0.13)), "-o", "out.h5", "--export", "x.ome.tif")
    with tifffile.TiffFile("x.ome.tif") as file:
        assert [each.axes for each in file.series] == ["TYX"] * 3
        assert np.array([each.asarray().sum((1, 2)) for each in file.series]) == pytest.approx(
            stack.sum((2, 3)), rel=0.05
        )


def test_time_is_never_taken_for_depth_unless_the_user_says_so(rng):
    tifffile.imwrite("s.ome.tif", counts(rng, (5,)), metadata={"axes": "TYX"})
    with pytest.raises(vr.InputError, match="no depth"):
        imported("s.ome.tif", psf=write_psf((0.3, 0.13, 0.13)))
    imported("s.ome.tif", psf="psf.ome.tif", axes=("z", "y", "x"))
    assert read("a.h5", "operator/axes") == "z,y,x"


def test_a_finer_psf_is_resampled_and_a_coarser_one_refused(rng):
    tifffile.imwrite("s.ome.tif", counts(rng, (5,)), metadata={"axes": "ZYX", **SIZES})
    assert "from 0.05 to 0.13" in imported("s.ome.tif", psf=write_psf((0.1, 0.05, 0.05), 16))
    assert nmse_db(read("a.h5", "operator/kernel"), gaussian((0.3, 0.13, 0.13), 6)[1:-1]) < -28
    with pytest.raises(vr.InputError, match=r"0\.2 µm along y"):
        imported("s.ome.tif", psf=write_psf((0.3, 0.2, 0.2)))


def test_an_mrc_stack_comes_out_the_same_way_up_and_the_same_size(rng):
    with mrcfile.new("s.mrc", stack := counts(rng, (5,))) as file:
        file.voxel_size = 1300, 1300, 3000
    exports = "--export", "x.mrc", "--export", "x.tif"
    cli("run", "s.mrc", "--psf", write_psf((0.13, 0.13)), "--algorithm", "linear", "-o", "out.h5", *exports)
    with mrcfile.open("x.mrc") as file, tifffile.TiffFile("x.tif") as pages:
        assert np.array_equal(file.data, read("out.h5")) and nmse_db(file.data, 1.0 * stack) < nmse_db(
            file.data[:, ::-1], 1.0 * stack
        )
        assert file.voxel_size.item() == (1300, 1300, 3000)
        assert pages.pages[0].get_resolution("MICROMETER") == pytest.approx((1 / 0.13,) * 2)


def test_an_ome_data_set_in_several_files(rng):
    stack, names = counts(rng, (2,)), ["0.ome.tif", "1.ome.tif"]
    planes = "".join(
        f'<TiffData FirstT="{at}" PlaneCount="1"><UUID FileName="{name}">urn:uuid:{at}</UUID></TiffData>'
        for at, name in enumerate(names)
    )
    for at, name in enumerate(names):
        header = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{at}"><Image ID="Image:0"><Pixels DimensionOrder="XYZCT" '
            f'Type="uint16" SizeX="36" SizeY="32" SizeZ="1" SizeC="1" SizeT="2">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(name, stack[at], ome=False, metadata=None, description=header)
    for source in names[0], "?.ome.tif":
        imported(source, psf=write_psf((0.13, 0.13)))
        assert np.array_equal(read("a.h5", "y"), stack) and names[1] in read("a.h5", "imported_from")


def test_one_camera_serves_bright_and_empty_frames(rng):
    x = 400 * ndimage.gaussian_filter(blobs(rng, 64, 64), 1.5) * np.array([0, 1, 0.01, 1])[:, None, None]
    frames = 100 + 3 * rng.poisson(x) + rng.normal(0, 2, x.shape)
    tifffile.imwrite("s.ome.tif", frames.astype("f4"), photometric="minisblack", metadata={"axes": "TYX"})
    imported("s.ome.tif", psf=write_psf((0.13, 0.13)), offset=100)
    (note,) = {solved_file(item=item, max_iter=1).notes[0] for item in range(4)}
    assert float(note.split()[5]) == pytest.approx(3, rel=0.15) and note.endswith("offset as 100")


@pytest.mark.parametrize("background", [0, 0.02])
def test_a_psf_loses_its_background_and_keeps_its_tail(rng, background):
    radii = np.hypot(*(np.indices((21, 21)) - 10))
    psf = np.exp(-(radii**2) / 8) if background else (1 + radii**2 / 6) ** -1.5
    np.save("psf.npy", psf + background * (1 + 0.01 * rng.standard_normal(psf.shape)))
    np.save("s.npy", counts(rng, ()))
    imported("s.npy", psf="psf.npy")
    assert read("a.h5", "operator/kernel").max() == pytest.approx(1 / psf.sum(), rel=0.01)
