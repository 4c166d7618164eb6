"""A scan that contradicts its model says so."""

import numpy as np
import pytest
from phantoms import blobs, coil_maps, disc_image, disc_sinogram, kspace_of, lines, random_discs
from scipy import ndimage
from support import cli, nmse_db, noise, picture, read, save, solved_file

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
ANGLES, FULL = np.arange(80) * np.pi / 80, np.arange(101) * 2 * np.pi / 101


@pytest.fixture
def discs(rng):
    """Well off the axis: a round, centred sample looks the same from any angle."""
    return random_discs(rng, 18) * [1, 1, 1, 2] + [9, -6, 0, 0]


@pytest.mark.parametrize(
    ("true", "said"),
    [(2 * ANGLES, "twice as far"), (ANGLES[np.argsort(np.arange(80).astype(str))], "sorted as text")],
)
def test_a_slip_in_the_angles_is_named(rng, discs, true, said):
    y = disc_sinogram(discs, true, 64) + 0.005 * noise(rng, (80, 64))
    save("a.h5", {"y": y, "operator": {"kind": "radon", "angles": ANGLES, "angle_unit": "radians"}})
    assert said in cli("run", "a.h5", "-o", "b.h5", "--corrections", "none", status=3).stderr
    assert read("b.h5", "status") == "misfit" and read("b.h5", "misfit") > 25 and np.isfinite(read("b.h5")).all()


def test_a_fan_that_turns_the_other_way_is_named(rng, discs):
    y = disc_sinogram(discs, -FULL, 64, None, 60, 120, 2) + 0.002 * noise(rng, (101, 64))
    result = vr.reconstruct(vr.Problem(vr.Fan(FULL, 64, 60, 120, 2), y), vr.Settings(corrections=("none",)))
    assert result.status == "misfit" and "the other way" in result.message


def test_mirrored_maps_are_named(rng):
    maps, mask = coil_maps((48, 48), 6), np.tile(lines(48, 2)[:, None], 48)
    y = (kspace_of(blobs(rng, 48, 48) * maps) + 0.004 * noise(rng, maps.shape, True)) * mask
    result = vr.reconstruct(vr.Problem(vr.Mri(mask, maps[:, ::-1]), y))
    assert result.status == "misfit" and "mirrored along y" in result.message


def test_motion_enters_the_estimated_error(rng):
    maps, mask, x = coil_maps((64, 64), 8), np.tile(lines(64, 2, 16)[:, None], 64), blobs(rng, 64, 64)
    y = kspace_of(x * maps) * np.exp(0.25j * noise(rng, (64, 1)) * (abs(np.arange(64) - 32) > 2)[:, None])
    result = vr.reconstruct(vr.Problem(vr.Mri(mask, maps), (y + 0.003 * noise(rng, y.shape, True)) * mask))
    assert abs(result.estimated_nmse_db - nmse_db(result.x, x)) < 4


def test_an_interior_scan_admits_what_it_cannot_see(rng):
    discs = random_discs(rng, 100)
    result = vr.reconstruct(
        vr.Problem(vr.Radon(ANGLES, 64), disc_sinogram(discs, ANGLES, 64) + 0.005 * noise(rng, (80, 64)))
    )
    assert result.estimated_nmse_db > nmse_db(result.x, disc_image(discs, 64) * (result.x != 0)) - 7


def test_a_psf_that_is_too_wide_is_not_trusted(rng):
    x, (narrow, wide) = picture(80, 80), (ndimage.gaussian_filter(np.pad([[1.0]], 9), each) for each in (1, 2.2))
    y = ndimage.convolve(x, narrow, mode="wrap") + 0.004 * noise(rng, x.shape)
    right, wrong = (vr.reconstruct(vr.Problem(vr.Convolution(each, x.shape, "periodic"), y)) for each in (narrow, wide))
    assert (
        (right.status, wrong.status) == ("converged", "misfit") and 0.5 < right.misfit < 1.3 and "PSF" in wrong.message
    )


@pytest.mark.parametrize("sigma", [0, 1e-4, 0.02, 0.3])
def test_no_noise_level_makes_a_clean_scan_a_misfit(rng, discs, sigma):
    y = disc_sinogram(discs, ANGLES, 64) + sigma * ndimage.gaussian_filter1d(noise(rng, (80, 64)), 0.8)
    assert vr.reconstruct(vr.Problem(vr.Radon(ANGLES, 64), y)).status == "converged"


def test_fitted_shifts_do_not_hide_a_full_turn_that_is_given_as_half(rng):
    def status():
        y = disc_sinogram(random_discs(rng, 28) * [1, 1, 1, 2], 2 * ANGLES, 64) + 0.003 * noise(rng, (80, 64))
        return vr.reconstruct(vr.Problem(vr.Radon(ANGLES, 64), y)).status

    assert [status() for _ in range(5)].count("misfit") >= 2


@pytest.mark.parametrize("kind", ["blurred", "photons"])
def test_noise_that_is_not_white_is_no_misfit(rng, discs, kind):
    y = 2 * disc_sinogram(discs, ANGLES, 64)
    noisy = y + 0.15 * ndimage.convolve1d(noise(rng, y.shape), [0.25, 0.5, 0.25])
    y = noisy if kind == "blurred" else -np.log(rng.poisson(500 * np.exp(-y)).clip(1) / 500)
    result = vr.reconstruct(vr.Problem(vr.Radon(ANGLES, 64), y))
    assert result.status == "converged" and not any("fit the model" in note for note in result.notes)


def test_a_receiver_s_filter_is_no_motion(rng):
    x, edge = blobs(rng, 64, 64), np.where(abs(np.arange(64) - 31.5) > 27, 0.5, 1)
    y = (
        (kspace_of(x * coil_maps((64, 64), 6)) + 0.02 * noise(rng, (6, 64, 64), True))
        * edge
        * lines(64, 2, 20)[:, None]
    )
    result = solved_file(save("a.h5", {"y": y.astype("c8"), "operator": {"kind": "mri"}}))
    assert result.estimated_nmse_db < nmse_db(abs(result.x), x) + 5
