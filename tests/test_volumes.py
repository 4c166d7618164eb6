"""Volumes, their slabs, and photon counts under a blur."""

import re
import signal

import numpy as np
import pytest
import tifffile
from phantoms import blobs, coil_maps, kspace_of
from scipy import ndimage
from support import cli, dask_cluster, nmse_db, noise, read, save, solved_file, start, typical, wait_for

import vamp_recon as vr

pytestmark = pytest.mark.usefixtures("folder")
PSF = ndimage.gaussian_filter(np.pad([[[1.0]]], 4), (1.3, 1, 1))
KINDS = ["radon", "cone", "mri", "convolution"]


def volume_problem(rng, kind, x=None):
    x, angles = blobs(rng, 36, 32, 32) if x is None else x, np.arange(15) * 2 * np.pi / 15
    orbit = {"angles": angles, "angle_unit": "radians"}
    if kind == "radon":
        y, operator = vr.Radon(angles, 32, slices=36).forward(x), orbit
    elif kind == "cone":
        operator = orbit | {"source_distance": 150, "detector_distance": 300, "pitch": 2}
        y = vr.Cone(angles, (36, 32), 150, 300, 2).forward(x)
    elif kind == "mri":
        mask = rng.random((36, 32, 1)) < 0.35
        mask[12:24, 10:22] = True
        y, operator = kspace_of(coil_maps(x.shape) * x, 3), {"mask": mask}
    else:
        y, operator = ndimage.convolve(x, PSF, mode="constant"), {"kernel": PSF, "boundary": "open"}
    y = y + 0.05 * y.std() * noise(rng, y.shape, kind == "mri")
    fields = {"y": y, "nonnegative": kind != "mri", "operator": {"kind": kind, "axes": "z,y,x", **operator}}
    return save("a.h5", fields), x


@pytest.mark.parametrize("kind", KINDS)
def test_slabs_leave_no_seam(rng, kind):
    problem, x = volume_problem(rng, kind)
    cli("run", problem, "-o", "whole.h5")
    assert "3 slabs" in cli("run", problem, "-o", "slabs.h5", "--slab", 12).stderr
    others = (0, 1) if kind == "mri" else (1, 2)
    whole, slabs = (np.sum((abs(read(path)) - x) ** 2, others) for path in ("whole.h5", "slabs.h5"))
    assert np.all(slabs < 1.5 * whole + 0.2 * whole.mean()) and slabs.sum() < 1.25 * whole.sum() < 0.04 * np.sum(x**2)


@pytest.mark.parametrize("kind", KINDS)
def test_slabs_choose_where_the_sample_is_and_record_it(rng, kind):
    x = (
        np.pad(blobs(rng, 36, 32, 9), ((0, 0), (0, 0), (0, 23)))
        if kind == "mri"
        else np.pad(blobs(rng, 10, 32, 32), ((0, 26), (0, 0), (0, 0)))
    )
    problem, x = volume_problem(rng, kind, x)
    cli("run", problem, "-o", "whole.h5")
    assert "mostly error" not in cli("run", problem, "-o", "slabs.h5", "--slab", 7).stderr
    assert nmse_db(abs(read("slabs.h5")), x) < nmse_db(abs(read("whole.h5")), x) + 2.7
    chosen = read("slabs.h5", "candidates/outcome") == "chosen"
    assert read("slabs.h5", "candidates/item")[chosen].tolist() == read("slabs.h5", "item").tolist()
    assert set(read("slabs.h5", "candidates/prior")[chosen]) == {read("slabs.h5", "log/denoiser")[-1]}


def test_slabs_share_one_camera(rng):
    x = np.pad(300 * blobs(rng, 14, 32, 32), ((0, 22), (0, 0), (0, 0)))
    y = 100 + 2 * rng.poisson(ndimage.convolve(x, PSF, mode="constant")) + 2 * noise(rng, x.shape)
    operator = {"kind": "convolution", "kernel": PSF, "boundary": "open"}
    save("a.h5", {"y": y, "nonnegative": True, "noise_model": "photons", "operator": operator})
    cli("run", "a.h5", "-o", "out.h5", "--slab", 9)
    (note,) = (line for line in read("out.h5", "notes").splitlines() if "gain" in line)
    assert note.startswith("slabs 0-3: ") and float(note.split()[7]) == pytest.approx(2, rel=0.3)
    assert nmse_db(read("out.h5"), 2 * x) < -10


def test_slabs_give_the_same_bits_in_shards_and_on_dask_with_a_worker_killed(rng, folder):
    words = "run", volume_problem(rng, "cone")[0], "--slab", 5, "-o"
    cli(*words, "plain.h5")
    for shard in 0, 1:
        cli(*words, f"{shard}.h5", "--shard", f"{shard}/2")
    cli("merge", "1.h5", "0.h5", "-o", "merged.h5")
    with dask_cluster(2) as (address, cluster):
        job = start(*words, "dask.h5", "--scheduler", address)
        wait_for(lambda: list((folder / "dask.h5.checkpoint").glob("done-*")))
        cluster[1].send_signal(signal.SIGKILL)
        assert job.poll() is None and job.wait(120) == 0
    assert np.array_equal(read("merged.h5"), read("plain.h5")) and np.array_equal(read("dask.h5"), read("plain.h5"))


def test_slabs_under_plain_cg_vamp_end_on_the_full_denoiser():
    cli("simulate", "cone", "--shape", "16,20,20", "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5", "--slab", 8, "--cg-drop", 0.9, "--max-iter", 12)
    assert read("out.h5", "log/denoiser")[-1] == "bm4d"


def test_a_volume_beats_its_slices_solved_alone(rng):
    problem, x = volume_problem(rng, "radon")
    with vr.ProblemFile(problem) as file:
        whole = file.problem()
    alone = vr.reconstruct(vr.Problem(vr.Radon(whole.operator.angles, 32), whole.y[18], nonnegative=True))
    assert nmse_db(vr.reconstruct(whole).x[18], x[18]) < nmse_db(alone.x, x[18]) - 1


def test_simulated_volumes_are_drawn_as_sections():
    cli("simulate", "cone", "--shape", "16,20,20", "-o", "a.h5")
    cli("run", "a.h5", "-o", "out.h5")
    cli("plot", "out.h5", "-o", "page.png")
    assert nmse_db(read("out.h5"), read("a.h5", "x_true")) < -12


@pytest.mark.parametrize("boundary", ["open", "periodic"])
def test_photons_on_a_ground_of_exactly_zero(rng, boundary):
    x, kernel = 1000 * np.pad(blobs(rng, 20, 24), 10), ndimage.gaussian_filter(np.pad([[1.0]], 6), 2.5)
    fields = {"y": rng.poisson(ndimage.convolve(x, kernel)).astype("f4"), "nonnegative": True, "noise_model": "photons"}
    result = solved_file(
        save("a.h5", fields | {"operator": {"kind": "convolution", "kernel": kernel, "boundary": boundary}})
    )
    assert result.log["denoiser"][-1] == "rl" and nmse_db(result.x, x) < -7


def test_the_camera_is_learned_and_the_borders_do_not_wrap(rng):
    x = np.pad(150 * blobs(rng, 96, 96), ((0, 30), (0, 0)))[30:]
    kernel = PSF[4] / PSF[4].sum()
    tifffile.imwrite("image.tif", (200 + 3 * rng.poisson(ndimage.convolve(x, kernel, mode="nearest"))).astype("u2"))
    tifffile.imwrite("psf.tif", (1000 * kernel).astype("f4"))
    said = cli("run", "image.tif", "--psf", "psf.tif", "-o", "out.h5").stderr
    gain, offset = map(float, re.search(r"gain as (\S+) a photon, and its offset as (\S+)", said).groups())
    assert 2 < gain < 4 and 199 < offset < 201
    assert nmse_db(read("out.h5"), 3 * x) < -12 and read("out.h5")[-3:].max() < 0.02 * 3 * x.max()


@pytest.mark.parametrize(("kind", "behind"), [("points", 2), ("bars", -7)])
def test_sparse_photons_beside_richardson_lucy_at_its_best(rng, kind, behind):
    kernel = PSF[:, 4] / PSF[:, 4].sum()
    operator = {"kind": "convolution", "kernel": kernel, "boundary": "periodic"}

    def loss():
        x = np.pad(np.tile([[150.0], [0], [0], [0], [0], [0], [0], [0]], (4, 40)), ((16, 16), (12, 12))) + 0.3
        if kind == "points":
            points = 2000 * (rng.random((64, 64)) < 0.01) * rng.random((64, 64))
            x = ndimage.gaussian_filter(points, 0.8, mode="wrap") + 0.3
        y = rng.poisson(ndimage.convolve(x, kernel, mode="wrap"))
        estimate, best = np.ones(x.shape), 0
        for _ in range(100):
            estimate *= ndimage.convolve(y / ndimage.convolve(estimate, kernel, mode="wrap"), kernel, mode="wrap")
            best = min(best, nmse_db(estimate, x))
        save("a.h5", {"y": y, "nonnegative": True, "noise_model": "photons", "operator": operator})
        return nmse_db(solved_file().x, x) - best

    assert typical(loss) < behind
