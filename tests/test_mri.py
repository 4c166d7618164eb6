"""MRI from k-space alone, and from raw files that the ISMRMRD library writes."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import scipy.io
from phantoms import blobs, coil_maps, kspace_of, lines
from raw_mri import rows_of, write_raw
from scipy import ndimage
from support import cli, nmse_db, noise, picture, read, save, typical

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
HEAD = blobs(np.random.default_rng(2), 40, 48)


def scanned(rng, x, coils=4, sigma=0.003):
    kspace = kspace_of(coil_maps(x.shape, coils) * x, x.ndim)
    return (kspace + sigma * noise(rng, kspace.shape, True)).astype("c8")


def solved(y, settings=None, **operator):
    with vr.ProblemFile(save("a.h5", {"y": y, "operator": {"kind": "mri", **operator}})) as file:
        return vr.reconstruct(file.problem(), settings)


@pytest.mark.parametrize("coils", [1, 4])
def test_random_lines_leave_no_ghosts(rng, coils):
    x, kept = blobs(rng, 96, 96), lines(96, 96, 16) | (rng.random(96) < 0.3)
    y = (scanned(rng, x, coils) if coils > 1 else kspace_of(x) + 0.003 * noise(rng, x.shape, True)) * kept
    assert nmse_db(abs(solved(y).x), x) < min(nmse_db(abs(solved(y, vr.Settings("linear")).x), x) - 6, -26)


def test_a_smooth_phase_fills_in_partial_fourier(rng):
    x = picture(96, 96) * (blobs(rng, 96, 96) > 0)
    y = (kspace_of(x * np.exp(2j * np.linspace(0, 1, 96) ** 2)) + 0.002 * noise(rng, x.shape, True)) * (
        np.arange(96) < 60
    )
    result = solved(y)
    assert "+phase" in result.log["denoiser"][-1]
    assert nmse_db(abs(result.x), x) < nmse_db(abs(solved(y, vr.Settings("linear")).x), x) - 4


def test_a_second_set_of_maps_is_used_only_where_the_field_folds_over(rng):
    x = blobs(rng, 96, 120)
    coils = coil_maps(x.shape, 8) * x
    folded = coils[..., 20:100].copy()
    folded[..., :20] += coils[..., 100:]
    folded[..., -20:] += coils[..., :20]
    for images in folded, coils:
        y = (kspace_of(images) + 0.002 * noise(rng, images.shape, True)) * lines(images.shape[-1], 2, 24)
        result = solved(y, vr.Settings(save_maps=True))
        assert (result.maps.ndim == 4) == any("second set" in note for note in result.notes) == (images is folded)
        assert nmse_db(abs(result.x), np.linalg.norm(images, axis=0)) < -24


@pytest.mark.parametrize(("coils", "sigma"), [(4, 0.1), (8, 0.2)])
def test_heavy_noise_is_not_taken_for_fold_over(rng, coils, sigma):
    y = scanned(rng, HEAD, coils, sigma) * lines(48, 2, 24)
    found, given = solved(y), solved(y, maps=coil_maps(HEAD.shape, coils))
    assert not any("second set" in note for note in found.notes)
    assert nmse_db(abs(found.x), HEAD) < nmse_db(abs(given.x), HEAD) + 4  # noise in the maps costs about 2


def test_many_coils_are_compressed_at_little_cost(rng):
    y = scanned(rng, HEAD, 24, 0.02) * lines(48, 3)
    few, many = (solved(y, vr.Settings(denoisers=("tv",), corrections=(each,))) for each in ("auto", "none"))
    assert "compressed the 24 coils" in " ".join(few.notes)
    assert nmse_db(abs(few.x), HEAD) < nmse_db(abs(many.x), HEAD) + 0.3


def test_interleaved_slices_reach_nifti_in_their_places(rng):
    readouts = [
        row
        for index, z in enumerate([1, 2, 0])
        for row in rows_of(scanned(rng, (1 + z) * HEAD), lines(40, 2), slice=index, position=(4, -6, 10 + 7 * z))
    ]
    cli("run", write_raw(readouts, HEAD.shape), "-o", "out.h5", "--export", "x.nii.gz")
    image = nibabel.load("x.nii.gz")
    assert nmse_db(image.get_fdata(), HEAD.T[..., None] * [1, 2, 3]) < -25
    assert np.allclose(image.affine @ [24, 20, 2, 1], [-4, 6, 24, 1]) and nibabel.aff2axcodes(image.affine) == (*"LPS",)


def test_a_raw_volume(rng):
    x = blobs(rng, 20, 24, 28)
    kspace, kept = scanned(rng, x), (rng.random((20, 24)) < 0.4) | np.outer(lines(20, 20), lines(24, 24))
    readouts = [row for z in range(20) for row in rows_of(kspace[:, z], kept[z], kspace_encode_step_2=z)]
    cli("run", write_raw(readouts, x.shape), "-o", "out.h5", "--export", "x.nii")
    assert nmse_db(abs(read("out.h5")), x) < -22 and nibabel.load("x.nii").header.get_zooms() == (2, 2, 2)


def test_a_cine_scan_is_solved_as_a_series_from_ismrmrd_and_from_bart(rng):
    x = np.stack([HEAD + 0.3 * (np.hypot(*(np.indices(HEAD.shape) - 20)) < 3 + frame / 2) for frame in range(6)])
    kept = (np.arange(40) % 3 == np.arange(6)[:, None] % 3) | (abs(np.arange(40) - 20) < 2)
    kspace = np.stack([scanned(rng, frame) for frame in x]) * kept[:, None, :, None]
    readouts = [row for frame in range(6) for row in rows_of(kspace[frame], kept[frame], phase=frame)]
    cli("run", write_raw(readouts, HEAD.shape), "-o", "out.h5")
    assert nmse_db(abs(read("out.h5")), x) < -25
    kspace.transpose(2, 3, 1, 0).ravel("F").tofile("k.cfl")
    Path("k.hdr").write_text("# Dimensions\n40 48 1 4 1 1 1 1 1 1 6\n")
    cli("import", "k.cfl", "-o", "a.h5")
    assert np.array_equal(read("a.h5", "y"), kspace) and read("a.h5", "operator/axes") == "t,y,x"


def test_a_series_that_moves_and_changes_contrast_beats_either_half_of_its_prior(rng):
    def gain():
        still, vessels = blobs(rng, 48, 48), ndimage.gaussian_filter(noise(rng, (48, 48)), 2) > 0.15
        x = np.stack([ndimage.shift(still * (1 + vessels * t / 10), (2 * np.sin(t), 0)) for t in range(10)])
        mask = np.repeat((rng.random((10, 48, 1)) < 0.25) | lines(48, 48, 4)[:, None], 48, axis=2)
        operator = vr.Mri(mask, space=vr.Space(x.shape, ("t", "y", "x")))
        y = operator.forward(x.astype(complex))
        problem = vr.Problem(operator, operator.unpack(y + 0.02 * noise(rng, y.shape, True)))
        ladders = None, ("bm4d-fast+dark+phase",), ("bm3d-fast+time+dark+phase",)
        default, *halves = (nmse_db(vr.reconstruct(problem, vr.Settings(denoisers=each)).x, x) for each in ladders)
        return min(halves) - default

    assert typical(gain) > 0


@pytest.mark.parametrize("unit", [1, 1 / 32])
def test_a_radial_scan_with_its_trajectory_in_the_file(rng, unit):
    x, grid, turns = blobs(rng, 32, 32), np.arange(32) - 16, np.arange(40) * np.pi / 40
    kx, ky = (np.outer(each(turns), np.arange(-32, 32) / 2) for each in (np.cos, np.sin))
    down, across = (np.exp(-2j * np.pi * each[..., None] * grid / 32) for each in (ky, kx))
    samples = np.einsum("sri,cij,srj->scr", down, coil_maps(x.shape) * x, across, optimize=True) / 32
    samples = (samples + 0.003 * noise(rng, samples.shape, True)).astype("c8")
    readouts = [(samples[at], {"traj": (unit * np.c_[kx[at], ky[at]]).astype("f4")}) for at in range(40)]
    cli("run", write_raw(readouts, x.shape, "radial"), "-o", "out.h5")
    assert nmse_db(abs(read("out.h5")), x) < -20


@pytest.mark.parametrize(
    ("header", "name"),
    [
        (("epi", ""), "EPI"),
        (
            (
                "cartesian",
                "<parallelImaging><multiband><multiband_factor>3</multiband_factor></multiband></parallelImaging>",
            ),
            "multiband",
        ),
    ],
)
def test_what_cannot_be_reconstructed_is_refused_by_name(rng, header, name):
    source = write_raw(rows_of(scanned(rng, HEAD), lines(40, 1)), HEAD.shape, *header)
    assert name in cli("run", source, "-o", "out.h5", status=2).stderr


def test_plain_kspace_needs_its_axes_unless_they_are_plain(rng):
    scipy.io.savemat("k.mat", {"raw": (kspace := scanned(rng, HEAD)).transpose(1, 2, 0)})
    assert "--axes" in cli("import", "k.mat", "-o", "a.h5", status=2).stderr
    cli("import", "k.mat", "--axes", "y,x,coil", "-o", "a.h5")
    assert np.array_equal(read("a.h5", "y"), kspace)
