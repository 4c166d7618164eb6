"""Real CT scans, beside svmbir, ASTRA and mbirjax."""

from dataclasses import dataclass
from functools import partial

import h5py
import numpy as np
import scipy.io
import tifffile

import vamp_recon as vr
from benchmarks.contest import Contest, python_peer
from benchmarks.harness import Bench, data_folder, log_of, quickest
from vamp_recon import threads
from vamp_recon.arrays import Array, decibels, energy, power
from vamp_recon.containers.images import read_image, resized


@dataclass(frozen=True)
class _Unseen:
    scanner: vr.Operator
    y: Array

    def error(self, x: Array) -> float:
        return float((energy(self.scanner.forward(x) - self.y) / energy(self.y)) ** 0.5)


def _pose(bench: Bench, kind: str, y: Array, **geometry: Array | float) -> None:
    operator = {"kind": kind, "angle_unit": "radians", **geometry}
    vr.write_problem(bench.folder / "problem.h5", {"y": y, "nonnegative": True, "operator": operator}, force=True)
    np.savez(bench.folder / "peer.npz", y=y, **geometry)  # type: ignore[arg-type]


def _parallel(bench: Bench, name: str, y: Array, angles: Array, centre: float, step: int, *sharpness: float) -> None:
    kept = np.s_[::step]
    unseen = _Unseen(vr.Radon(np.delete(angles, kept), y.shape[1], centre), np.delete(y, kept, axis=0))
    _pose(bench, "radon", y[kept], angles=angles[kept], centre=centre)
    contest = Contest(bench, f"{name}, {len(y[kept])} views: error on the others", unseen.error, lower_is_better=True)
    ours = contest.ours(bench.folder / "problem.h5")
    if costs := contest.peer("svmbir", partial(python_peer, bench, "svmbir"), sharpness, has_default=False):
        bench.ratio(f"the {name} / one warm run of tuned svmbir", ours.seconds / costs["best"].seconds)
        bench.ratio(
            "the same through the Python API", bench.warm_call(bench.folder / "problem.h5") / costs["best"].seconds
        )


def tooth(bench: Bench) -> None:
    with h5py.File(data_folder() / "tooth.h5") as file:
        counts, flat, dark = (file["exchange"][name][:, 0] for name in ("data", "data_white", "data_dark"))
        angles = np.deg2rad(file["exchange/theta"][()])
    _parallel(
        bench, "tooth", -np.log((counts - dark.mean(0)) / (flat - dark.mean(0)).mean(0)), angles, 295.8, 4, 2, 3, 4
    )


def ct_scans(bench: Bench) -> None:
    porous, wood = np.load(data_folder() / "porous.npz"), tifffile.imread(data_folder() / "wood.tif")
    _parallel(bench, "porous sample", porous["sinograms"][0], porous["radians"], 133.47, 3, 0, 1, 2, 3)
    _parallel(bench, "wood", wood[:313], np.arange(313) * 2 * np.pi / 625, 252.52, 10, 1, 2, 3, 4)


def fan(bench: Bench) -> None:
    scan = scipy.io.loadmat(data_folder() / "htc2022_07a_full.mat", simplify_cells=True)["CtDataFull"]
    y, angles, kept = scan["sinogram"][:720].reshape(720, 280, 2).mean(2), np.arange(720) * np.pi / 360, np.s_[::16]
    lengths = {"source_distance": 410.66, "detector_distance": 553.74, "pitch": 0.4}
    others, scanner = (vr.Fan(each, 280, 410.66, 553.74, 0.4) for each in (np.delete(angles, kept), angles[kept]))
    _pose(bench, "fan", y[kept], angles=angles[kept], **lengths)
    score = _Unseen(others, np.delete(y, kept, axis=0)).error
    contest = Contest(bench, "disc in fan beam, 45 views: error on the others", score, lower_is_better=True)
    contest.ours(bench.folder / "problem.h5")
    if not contest.peer("ASTRA's SIRT", partial(python_peer, bench, "astra"), (100, 300, 600), has_default=False):
        return
    from benchmarks.peers import fanflat

    x, theirs = np.load(bench.folder / "peer.npy"), fanflat(np.load(bench.folder / "peer.npz"))
    y = scanner.forward(x)
    bench.ratio(
        "`fan` against ASTRA's `line_fanflat`: relative difference", (power(theirs.FP(x) - y) / power(y)) ** 0.5
    )
    with threads.budget(1):
        ours = quickest(lambda: scanner.adjoint(scanner.forward(x)), 5)
    bench.ratio("`fan` there and back / ASTRA's", ours / quickest(lambda: theirs.BP(theirs.FP(x)), 5))


def cone(bench: Bench) -> None:
    """A real micro-CT volume, projected on a grid three times as fine, at 2,000 photons a ray."""
    fine, angles = (
        np.load(data_folder() / "volumes.npz")["iguana"] * np.float32(0.08 / 255),
        np.arange(24) * np.pi / 12.5,
    )
    x = fine.reshape(85, 3, 72, 3, 72, 3).mean(axis=(1, 3, 5))
    clean = vr.Cone(angles, (104, 88), 200, 400, 2, voxel=1 / 3, shape=fine.shape).forward(fine)
    y = np.log(2000 / np.maximum(np.random.default_rng(7).poisson(2000 * np.exp(-clean)), 0.5)).astype(np.float32)
    _pose(bench, "cone", y, angles=angles, shape=np.array(x.shape), source_distance=200, detector_distance=400, pitch=2)
    contest = Contest(bench, "iguana in cone beam, 24 views: PSNR, dB", lambda z: decibels(x.max() ** 2 / power(z - x)))
    ours = contest.ours(bench.folder / "problem.h5")
    if costs := contest.peer("mbirjax", partial(python_peer, bench, "mbirjax"), (-1.5, -0.5, 0.5), has_default=False):
        bench.ratio("the iguana / 30 iterations of mbirjax", ours.seconds / costs["best"].seconds)


def large_slice(bench: Bench) -> None:
    x = (resized(read_image(None), (1024, 1024)) * (np.hypot(*(np.indices((1024, 1024)) - 511.5)) < 480)).astype("f4")
    scanner = vr.Radon(np.arange(225) * np.pi / 225, 1024)
    y = scanner.forward(x) + np.random.default_rng(7).standard_normal((225, 1024), np.float32)
    _pose(bench, "radon", y, angles=scanner.angles)
    contest = Contest(bench, "a 1024² picture, 225 views: NMSE, dB", lambda z: decibels(power(z - x) / power(x)), True)
    ours = contest.ours(bench.folder / "problem.h5")
    calls = log_of(bench.result)["operator_calls"][-1]
    if first := contest.first_release(bench.folder / "problem.h5"):
        bench.ratio("a 1024² slice of 225 views: release 0.1.0 / ours", first.seconds / ours.seconds)
    bench.ratio("its operator calls", calls)
    with threads.budget(1):
        there, back = quickest(lambda: scanner.forward(x), 5), quickest(lambda: scanner.adjoint(y), 5)
    bench.ratio("its back-projection / its projection", back / there)
