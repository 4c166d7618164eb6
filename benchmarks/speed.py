"""Speed, as ratios within one run."""

import time
from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

import vamp_recon as vr
from benchmarks.harness import TOOL, Bench, Missing, data_folder, log_of, measure
from vamp_recon import threads
from vamp_recon.arrays import decibels, energy
from vamp_recon.containers.images import read_image, resized
from vamp_recon.denoisers.bm3d_package import package_bm3d
from vamp_recon.files.result_file import ResultFile

IMAGES = ("boat", "barbara", "house", "peppers", "cameraman")


def _quickest(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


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
    bench.ratio("our BM3D behind the `bm3d` package, dB", float(np.mean(behind)), most=0.1)

    problem = bench.simulate("transform")
    bench.run(problem, "--denoisers", "bm3d", "--algorithm", "multid-amp", "--tol", 0, "--max-iter", 20)
    iteration = float(np.median(np.diff(log_of(bench.result)["seconds"])))  # AMP probes in every iteration
    bench.ratio("two calls of the package, over a BM3D iteration with its probe", 2 * package / iteration, least=30)
    bench.ratio(
        "a whole default 256² run, over one call of the package",
        bench.run(problem, repeats=3)[1].seconds / package,
        most=1,
    )


def ladder(bench: Bench) -> None:
    """Timed in this process, so that after the first run nothing is left to import or load."""
    gains = []
    for name in IMAGES:
        path = bench.simulate("transform", "--image", data_folder() / "images" / f"{name}.png", "--shape", "256,256")
        with vr.ProblemFile(path) as file:
            settings = vr.Settings(denoisers=("bm3d",)), vr.Settings()
            logs = [vr.reconstruct(file.problem(), each, file.truth(), threads=1).log for each in settings * 4]
        goal = logs[0]["nmse_db"][-1] + 0.2
        times = [np.min(log["seconds"], where=log["nmse_db"] <= goal, initial=np.inf) for log in logs]
        gains.append(min(times[::2]) / min(times[1::2]))
    bench.ratio(
        "time to within 0.2 dB of the end: `bm3d` alone, over the default ladder", float(np.median(gains)), least=2
    )


def dense(bench: Bench) -> None:
    matrix = np.random.default_rng(0).standard_normal((4096, 65536), np.float32)
    operator, x, y = vr.DenseMatrix(matrix), np.ones(65536, np.float32), np.ones(4096, np.float32)
    with threads.budget(1):
        reading = _quickest(matrix.max, 5)
        slower = max(_quickest(lambda: operator.forward(x), 5), _quickest(lambda: operator.adjoint(y), 5))
    bench.ratio("the slower dense operator call, over reading the 1 GiB matrix once", slower / reading, most=1.3)


def parallel(bench: Bench) -> None:
    if threads.available() < 2:
        raise Missing("a second CPU")
    problem, runs = bench.simulate("transform", "--shape", "512,512"), []
    for cpus in (1, 2) * 6:
        x, cost = bench.run(problem, cpus=cpus)
        seconds = log_of(bench.result)["seconds"]
        runs.append((x, cost.seconds, seconds[-1] - seconds[0]))
    one, two = (np.min([run[1:] for run in runs[start::2]], axis=0) for start in (0, 1))
    bench.ratio("512², iterations on one thread over two", one[1] / two[1], least=1.6)
    bench.ratio("the same with start-up", one[0] / two[0], least=1.6)
    bench.ratio("values that differ between one thread and two", np.sum(runs[0][0] != runs[1][0]), most=0)

    np.save(bench.folder / "image.npy", resized(read_image(None), (192, 192)))
    problem = bench.simulate("transform", *["--image", bench.folder / "image.npy"] * 80)
    alone, pooled = (bench.run(problem, "--workers", count, cpus=count)[1].seconds for count in (1, 2))
    with ResultFile(bench.result) as file:
        bench.ratio(f"throughput of two workers over one, {len(file.items)} items", alone / pooled, least=1.7)


def start_up(bench: Bench) -> None:
    bench.ratio("`--help`, seconds", measure([*TOOL, "--help"], repeats=5).seconds, most=0.3)
