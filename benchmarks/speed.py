"""Speed, as ratios within one run."""

import time
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.sparse

import vamp_recon as vr
from benchmarks.harness import TOOL, Bench, Missing, data_folder, log_of, measure, quickest
from vamp_recon import threads
from vamp_recon.arrays import decibels, energy
from vamp_recon.containers.images import read_image, resized
from vamp_recon.denoisers.bm3d_package import package_bm3d
from vamp_recon.files.result_file import ResultFile

IMAGES = ("boat", "barbara", "house", "peppers", "cameraman")
_INSTRUMENTS = {
    **dict.fromkeys(("transform", "mri", "radon", "convolution"), "512,512"),
    **dict.fromkeys(("nufft", "fan"), "256,256"),
    "cone": "64,64,64",
}


def bm3d(bench: Bench) -> None:
    if find_spec("bm3d") is None:
        raise Missing("bm3d")
    rng, behind, package_seconds = np.random.default_rng(0), [], []
    for index, name in enumerate(IMAGES * 2):
        x, sigma = (
            resized(read_image(data_folder() / "images" / f"{name}.png"), (256, 256)),
            (0.04, 0.1, 0.2)[index % 3],
        )
        noisy, began = x + sigma * rng.standard_normal(x.shape), time.perf_counter()
        theirs = package_bm3d(noisy, sigma)
        package_seconds.append(time.perf_counter() - began)
        behind.append(decibels(energy(vr.bm3d(noisy, sigma) - x) / energy(theirs - x)))
    package = min(package_seconds)
    bench.ratio("our BM3D behind the `bm3d` package, dB", float(np.mean(behind)))

    problem = bench.simulate("transform")
    bench.run(problem, "--denoisers", "bm3d", "--algorithm", "multid-amp", "--tol", 0, "--max-iter", 20)
    iteration = float(np.median(np.diff(log_of(bench.result)["seconds"])))  # AMP probes in every iteration
    bench.ratio("two calls of the package, over a BM3D iteration with its probe", 2 * package / iteration)
    bench.ratio(
        "a whole default 256² run, over one call of the package", bench.run(problem, repeats=3)[1].seconds / package
    )


def bm4d(bench: Bench) -> None:
    if find_spec("bm4d") is None:
        raise Missing("bm4d")
    import bm4d as package

    volumes, rng, behind, gains = np.load(data_folder() / "volumes.npz"), np.random.default_rng(0), [], []
    (profile := package.BM4DProfile()).num_threads = 1
    for name, sigma in ("head", 0.05), ("iguana", 0.1):
        x = volumes[name][tuple(slice(n // 2 - 24, n // 2 + 24) for n in volumes[name].shape)] / 255
        noisy, began = x + sigma * rng.standard_normal(x.shape), time.perf_counter()
        theirs, seconds = package.bm4d(noisy, sigma, profile), time.perf_counter() - began
        with threads.budget(1):
            gains.append(seconds / quickest(partial(vr.bm4d, noisy, sigma), 3))
        behind.append(decibels(energy(vr.bm4d(noisy, sigma) - x) / energy(theirs - x)))
    bench.ratio("our BM4D behind the `bm4d` package, dB", float(np.mean(behind)))
    bench.ratio("the package's time / ours", min(gains))


def ladder(bench: Bench) -> None:
    """Timed in this process, so that after the first run nothing is left to import or load."""
    gains = []
    for name in IMAGES:
        path = bench.simulate("transform", "--image", data_folder() / "images" / f"{name}.png", "--shape", "256,256")
        with vr.ProblemFile(path) as file:
            settings = vr.Settings(denoisers=("bm3d",)), vr.Settings(denoisers=("bm3d-fast", "bm3d"))
            logs = [vr.reconstruct(file.problem(), each, file.truth(), threads=1).log for each in settings * 3]
        goal = logs[0]["nmse_db"][-1] + 0.2
        times = [np.min(log["seconds"], where=log["nmse_db"] <= goal, initial=np.inf) for log in logs]
        gains.append(min(times[::2]) / min(times[1::2]))
    bench.ratio("time to within 0.2 dB of the end: `bm3d` alone / `bm3d-fast,bm3d`", float(np.median(gains)))


def dense(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((4096, 65536), np.float32)
    operator, x, y = vr.DenseMatrix(matrix), np.ones(65536, np.float32), np.ones(4096, np.float32)
    with threads.budget(1):
        reading = quickest(matrix.max, 5)
        slower = max(quickest(lambda: operator.forward(x), 5), quickest(lambda: operator.adjoint(y), 5))
    bench.ratio("the slower dense operator call, over reading the 1 GiB matrix once", slower / reading)


def parallel(bench: Bench) -> None:
    if threads.available() < 2:
        raise Missing("a second CPU")
    differing = 0
    for kind, shape in _INSTRUMENTS.items():
        problem, runs = bench.simulate(kind, "--shape", shape), []
        for cpus in (1, 2) * 3:
            x, seconds = bench.run(problem, cpus=cpus)[0], log_of(bench.result)["seconds"]
            runs.append((x, seconds[-1] - seconds[0]))
        bench.ratio(
            f"`{kind}` at {shape.replace(',', '×')}: iterations on one thread / on two",
            min(run[1] for run in runs[::2]) / min(run[1] for run in runs[1::2]),
        )
        differing += np.sum(runs[0][0] != runs[1][0])
    bench.ratio("values that differ between one thread and two", differing)

    np.save(bench.folder / "image.npy", resized(read_image(None), (192, 192)))
    problem = bench.simulate("transform", *["--image", bench.folder / "image.npy"] * 40)
    alone, pooled = (bench.run(problem, "--workers", count, cpus=count)[1].seconds for count in (1, 2))
    with ResultFile(bench.result) as file:
        bench.ratio(f"throughput of two workers over one, {len(file.items)} items", alone / pooled)


def commands(bench: Bench) -> None:
    """Where overheads rule."""

    def timed(what: str, *words: object) -> None:
        bench.ratio(f"{what}, seconds", measure([*TOOL, *words], repeats=2).seconds)

    folder, rng, output = bench.folder, np.random.default_rng(0), ("-o", bench.result, "--force")
    timed("`--help`", "--help")
    timed("`import` of the tooth", "import", data_folder() / "tooth.h5", "-o", folder / "tooth.h5", "--force")
    timed("`check` of it", "check", folder / "tooth.h5")
    timed("`--algorithm linear` of it", "run", folder / "tooth.h5", "--algorithm", "linear", *output)
    timed("`export` of that to TIFF", "export", bench.result, "-o", folder / "x.tif", "--force")
    timed("32 coils at 256²", "run", bench.simulate("mri", "--coils", 32), *output)
    timed("radial MRI, 8 coils at 256²", "run", bench.simulate("nufft"), *output)
    matrix = scipy.sparse.random_array((20_000, 50_000), density=1e-3, rng=rng, data_sampler=rng.standard_normal)
    y = matrix @ (rng.standard_normal(50_000) * (rng.random(50_000) < 0.05)) + 0.01 * rng.standard_normal(20_000)
    stored = {name: getattr(matrix.tocsr(), name) for name in ("data", "indices", "indptr", "shape")}
    vr.write_problem(folder / "a.h5", {"y": y, "operator": {"kind": "matrix", "matrix": stored}}, force=True)
    timed("a sparse 20,000 × 50,000 matrix", "run", folder / "a.h5", *output)


def small_items(bench: Bench) -> None:
    rng, problem = np.random.default_rng(0), bench.folder / "problem.h5"
    matrix, x = rng.standard_normal((60, 100)), rng.standard_normal((2000, 100)) * (rng.random((2000, 100)) < 0.1)
    y = x @ matrix.T + 0.1 * rng.standard_normal((2000, 60))
    vr.write_problem(problem, {"y": y, "noise_var": 0.01, "operator": {"kind": "matrix", "matrix": matrix}}, force=True)
    shards = [bench.folder / f"{index}.h5" for index in range(2)]
    costs = [measure([*TOOL, "run", problem, "-o", path, "--shard", f"{path.stem}/2"]) for path in shards]
    bench.ratio("2,000 items of 60 × 100, seconds", sum(cost.seconds for cost in costs))
    bench.ratio("`merge` of them, seconds", measure([*TOOL, "merge", *shards, "-o", bench.result, "--force"]).seconds)
