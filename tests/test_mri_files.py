"""What raw MRI files say of their geometry, and the coil maps that the images of one slice share."""

from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
from phantoms import blobs, coil_maps, kspace_of, lines
from raw_mri import rows_of, write_raw
from support import cli, imported, nmse_db, noise, read, save, solved_file

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
HEAD = blobs(np.random.default_rng(2), 32, 32) + 2 * (np.hypot(*(np.indices((32, 32)) - [[[10]], [[20]]])) < 2)


def noisy(rng, kspace):
    return (kspace + 0.002 * noise(rng, kspace.shape, True)).astype("c8")


def brightest(path):
    """In NIfTI's millimetres."""
    image = nibabel.load(path)
    values = image.get_fdata()
    return (image.affine @ [*np.mean(np.nonzero(values > 0.75 * values.max()), axis=1), 1])[:3]


@pytest.mark.parametrize(("vendor", "sign"), [("SIEMENS", 1), ("Philips", -1)])
def test_a_bright_spot_reaches_nifti_at_its_place_in_the_patient(rng, vendor, sign):
    axes, place = np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]), np.array([6, -8, 4])  # left, back and up
    steps = [(np.arange(16) - 8) / 32 * (axis @ place) for axis in axes[::-1]]
    kspace = noisy(rng, np.exp(sign * 2j * np.pi * sum(np.ix_(*steps)))[None])
    readouts = [row for z in range(16) for row in rows_of(kspace[:, z], [1] * 16, kspace_encode_step_2=z, axes=axes)]
    source = write_raw(readouts, (16, 16, 16), vendor=vendor)
    cli("run", source, "-o", "out.h5", "--algorithm", "linear", "--export", "x.nii", "--export", "x.mrc")
    assert brightest("x.nii") == pytest.approx(place * [-1, -1, 1], abs=0.01)
    assert np.array_equal(mrcfile.read("x.mrc"), abs(read("out.h5")))  # these axes are right-handed as they are


def test_a_real_supine_phantom_has_its_air_at_the_front(data):
    import twixtools

    scan = twixtools.read_twix(str(data / "vendors" / "siemens_gre.dat"), verbose=False)[-1]
    blocks = [each for each in scan["mdb"] if each.is_image_scan()]
    phase, readout, normal = twixtools.geometry.quat_to_rotmat(*blocks[0].mdh.SliceData.Quaternion).T
    readouts = [(each.data, {"kspace_encode_step_1": each.cLin, "axes": (readout, phase, normal)}) for each in blocks]
    source = write_raw(readouts, (160, 320), vendor="SIEMENS", encoded_mm=(200, 400), recon=((160, 160), (200, 200)))
    cli("run", source, "-o", "out.h5", "--export", "x.nii")
    image = nibabel.as_closest_canonical(nibabel.load("x.nii")).get_fdata().squeeze()
    widths = np.sum(image > 0.4 * np.quantile(image, 0.9), axis=0)
    back, front = widths[widths > 5][[3, -6]]
    assert front > back + 10


def off_grid(rng, x, kx, ky):
    grid = np.arange(len(x)) - len(x) // 2
    down, across = (np.exp(-2j * np.pi * each[..., None] * grid / len(x)) for each in (ky, kx))
    return noisy(rng, np.einsum("sri,ij,srj->sr", down, x, across, optimize=True)[:, None] / len(x))


@pytest.mark.parametrize(
    ("encoded", "encoded_mm", "side", "units"),
    [
        ((32, 32), (64, 64), 64, (1 / 32, 1 / 32)),  # interpolated
        ((32, 32), (64, 64), 64, (1, 1)),
        ((32, 64), (64, 128), 32, (1 / 32, 1 / 32)),  # the readout is oversampled
        ((32, 64), (64, 128), 32, (2, 1)),
        ((64, 64), (128, 128), 32, (2, 2)),
        ((50, 64), (64, 128), 32, (np.pi / 16, np.pi / 16)),  # y counts the spokes
    ],
)
def test_a_trajectory_refers_to_the_encoded_matrix(rng, encoded, encoded_mm, side, units):
    kx, ky = (np.outer(each(np.arange(50) * np.pi / 50), np.arange(-32, 32) / 2) for each in (np.cos, np.sin))
    readouts = [
        (samples, {"traj": (np.c_[kx[at], ky[at]] * units).astype("f4"), "kspace_encode_step_1": at})
        for at, samples in enumerate(off_grid(rng, HEAD, kx, ky))
    ]
    imported(write_raw(readouts, encoded, "radial", encoded_mm=encoded_mm, recon=((side, side), (64, 64))))
    assert np.allclose(read("a.h5", "operator/coords"), np.stack([ky, kx], -1), atol=1e-4)
    assert read("a.h5", "operator/spacing").tolist() == [64 / side] * 2


def test_a_siemens_spiral_as_its_converter_stores_it(rng):
    k = 16 * np.linspace(0, 1, 400) * np.exp(2j * np.pi * (3 * np.linspace(0, 1, 400) + np.arange(8)[:, None] / 8))
    samples = off_grid(rng, HEAD, -k.real, -k.imag)  # that vendor's sign
    readouts = [
        (each, {"traj": np.c_[-arm.real, -arm.imag].astype("f4") / 32}) for each, arm in zip(samples, k, strict=True)
    ]
    assert "negated" in imported(write_raw(readouts, HEAD.shape, "spiral", vendor="Siemens"))
    assert nmse_db(abs(solved_file(algorithm="linear").x), HEAD) < -12


@pytest.mark.parametrize(
    ("shape", "more", "given", "words"),
    [
        ((60_000, 32), {}, {}, "encoded matrix"),
        ((32, 32), {"recon": ((60_000, 32), (64, 64))}, {}, "reconSpace"),
        ((32, 32), {}, {"kspace_encode_step_2": 1}, "kspace_encode_step_2"),
    ],
)
def test_a_header_that_cannot_be_right_is_refused(rng, shape, more, given, words):
    kspace = noisy(rng, kspace_of(HEAD)[None])
    with pytest.raises(vr.InputError, match=words):
        imported(write_raw(rows_of(kspace, [1] * 32) + rows_of(kspace, [1], **given), shape, **more))


def test_mri_that_is_not_placed_in_a_patient_gets_no_labels(rng):
    lengths = "<fieldOfView_mm><x>96</x><y>64</y><z>5</z></fieldOfView_mm>"
    header = f"<h><encoding><encodedSpace>{lengths}</encodedSpace><reconSpace>{lengths}</reconSpace></encoding></h>"
    save("raw.h5", {"kspace": noisy(rng, kspace_of(np.stack([HEAD] * 2))), "ismrmrd_header": header})
    cli("run", "raw.h5", "-o", "out.h5", "--algorithm", "linear", "--export", "x.nii")
    header = nibabel.load("x.nii").header
    assert header["qform_code"] == header["sform_code"] == 0 and header.get_zooms() == (2, 3, 5)


def write_cfl(name, values):
    Path(f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, values.shape))}\n")
    Path(f"{name}.cfl").write_bytes(values.astype("c8").tobytes("F"))


@pytest.mark.parametrize("space", [(1, 24, 32), (24, 1, 32), (24, 32, 1)])
def test_bart_gets_its_image_on_the_axes_of_its_kspace(rng, space):
    write_cfl("k", noisy(rng, kspace_of(HEAD[4:28])).reshape(space))
    cli("run", "k.cfl", "-o", "out.h5", "--algorithm", "linear", "--export", "x.cfl")
    assert tuple(map(int, Path("x.hdr").read_text().split()[2:5])) == space
    assert nmse_db(np.fromfile("x.cfl", "c8").reshape(24, 32, order="F"), HEAD[4:28]) < -30


@pytest.mark.parametrize("form", ["contrast", "set", "repetition", "interleaved", "bart", "array", "radial"])
def test_the_images_of_a_slice_keep_the_phase_between_them(rng, form):
    ramp = np.linspace(-1, 1, 32)
    echoes = np.array([HEAD * np.exp(echo * (1.5j - 1) * ramp) for echo in range(3)])
    coils = coil_maps(HEAD.shape) ** 3 * echoes[:, None]
    kspace = noisy(rng, kspace_of(coils))
    if form == "bart":
        write_cfl("k", kspace.transpose(2, 3, 1, 0)[:, :, None, :, None])
        imported("k.cfl")
    elif form == "array":
        np.save("k.npy", np.stack([kspace, kspace[..., ::-1, :, :]], 1))
        imported("k.npy", axes=("echo", "item", "coil", "y", "x"))
        assert read("a.h5", "operator/slice_index").tolist() == [0, 1] * 3 and read("a.h5", "geometry/slices") == 2
    elif form == "radial":
        kx, ky = (np.outer(each(np.arange(50) * np.pi / 50), np.arange(-32, 32) / 2) for each in (np.cos, np.sin))
        samples = [[off_grid(rng, coil, kx, ky)[:, 0] for coil in echo] for echo in coils]
        np.savez("k.npz", kspace=samples, coords=np.stack([ky, kx], -1), shape=HEAD.shape)
        imported("k.npz", axes=("echo", "coil", "y", "x"))
    else:
        counter = "contrast" if form == "interleaved" else form
        extra = "<parallelImaging><calibrationMode>interleaved</calibrationMode></parallelImaging>" * (form != counter)
        readouts = [row for at in range(3) for row in rows_of(kspace[at], lines(32, 1), **{counter: at})]
        imported(write_raw(readouts, HEAD.shape, extra=extra))
    first, last = (solved_file(item=item).x for item in (0, 4 if form == "array" else 2))
    off = np.angle(last * first.conj() * echoes[2].conj(), deg=True)[HEAD > 0.1]
    assert np.sqrt(np.mean(off**2)) < 4


@pytest.mark.parametrize(("axis", "slices"), [(5, [0, 0]), (13, [0, 1]), (14, [0, 0]), (15, [0, 1])])
def test_bart_s_slices_and_batches_have_maps_of_their_own(rng, axis, slices):
    kspace = noisy(rng, kspace_of(coil_maps(HEAD.shape) * HEAD)).transpose(1, 2, 0)[:, :, None]
    write_cfl("k", np.stack([kspace.reshape(kspace.shape + (1,) * (axis - 4))] * 2, -1))
    imported("k.cfl")
    assert read("a.h5", "operator/slice_index").tolist() == slices


@pytest.mark.parametrize("shape", [(20, 16, 3), (3, 16, 20)])
def test_a_3d_trajectory_is_refused_by_name(rng, shape):
    np.savez("k.npz", kspace=noise(rng, (2, 20, 16), True), coords=rng.uniform(-8, 8, shape), shape=(16, 16, 16))
    with pytest.raises(vr.InputError, match="3-D non-Cartesian"):
        imported("k.npz")


@pytest.mark.parametrize(("name", "words"), [("a.dat", "Siemens"), ("a.txrm", "Zeiss"), ("a.czi", "CZI")])
@pytest.mark.parametrize("command", ["run", "import"])
def test_a_vendor_format_that_is_not_read_is_refused_by_name(rng, name, words, command):
    Path(name).write_bytes(rng.bytes(2000))
    said = cli(command, name, "-o", "out.h5", status=2).stderr
    assert words in said and "import` reads" not in said
