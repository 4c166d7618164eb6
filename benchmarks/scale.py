"""Memory and time on large problems."""

import numpy as np

import vamp_recon as vr
from benchmarks.harness import TOOL, Bench, log_of, measure
from vamp_recon.containers.images import read_image, resized

_GB = 1e9


def long_signal(bench: Bench) -> None:
    sizes = 400_000, 4_000_000
    small, big = (bench.run(bench.simulate("cg-vamp", "--shape", size, "--condition", 100))[1] for size in sizes)
    bench.ratio("4 million unknowns: peak memory, in signal-sized float64 arrays", big.peak_bytes / 8 / sizes[1])
    bench.ratio("its time / that of 400,000 unknowns", big.seconds / small.seconds)


def large_image(bench: Bench) -> None:
    def cost_of(side: int) -> tuple[float, float]:
        cost = bench.run(bench.simulate("transform", "--shape", f"{side},{side}"), "--max-iter", 8, "--tol", 0)[1]
        return cost.seconds, cost.peak_bytes

    small, big = cost_of(648), cost_of(2048)
    bench.ratio("2048² image: peak memory, GB", big[1] / _GB)
    bench.ratio("its time for 8 iterations / that of 648², a tenth of the pixels", big[0] / small[0])


def large_ct(bench: Bench) -> None:
    radius, degrees = np.hypot(*(np.indices((2048, 2048)) - 1023.5)), np.arange(900) / 5
    y = vr.Radon(np.deg2rad(degrees), 2048).forward(
        (resized(read_image(None), radius.shape) * (radius < 900)).astype("f4")
    )
    y += np.random.default_rng(0).standard_normal(y.shape, np.float32)
    fields = {"y": y, "nonnegative": True, "operator": {"kind": "radon", "angles": degrees, "angle_unit": "degrees"}}
    vr.write_problem(bench.folder / "problem.h5", fields, force=True)
    cost = bench.run(bench.folder / "problem.h5", "--max-iter", 4, "--cg-max-iter", 2, cpus=2)[1]
    bench.ratio("CT of 2048 detectors and 900 views: peak memory, GB", cost.peak_bytes / _GB)


def large_cone(bench: Bench) -> None:
    """A ball, which looks the same in every view."""
    across, angles = np.hypot(*(np.indices((512, 512)) - 255.5)), np.arange(9) * 2 * np.pi / 9
    view = np.sqrt(np.maximum(230**2 - across**2 / (1 + (across / 5000) ** 2), 0)) / 200
    y = (view + 0.02 * np.random.default_rng(0).standard_normal((9, 512, 512))).astype("f4")
    lengths = {"source_distance": 5000, "detector_distance": 10_000, "pitch": 2}
    operator = {"kind": "cone", "angles": angles, "angle_unit": "radians", **lengths}
    vr.write_problem(bench.folder / "problem.h5", {"y": y, "nonnegative": True, "operator": operator}, force=True)
    words = "run", bench.folder / "problem.h5", "-o", bench.result, "--force", "--denoisers", "tv", "--max-iter", 3
    cost = measure([*TOOL, *words, "--cg-max-iter", 2])
    bench.ratio("512³ cone beam, 9 views, 3 iterations of `tv`: peak memory, GB", cost.peak_bytes / _GB)
    bench.ratio("its seconds", cost.seconds)


def many_slabs(bench: Bench) -> None:
    short, tall = (
        bench.run(bench.simulate("radon", "--shape", f"{planes},96,96"), "--slab", 20, "--denoisers", "tv")[1]
        for planes in (60, 600)
    )
    bench.ratio("parallel beam in slabs: time for 600 planes / for 60", tall.seconds / short.seconds)
    bench.ratio("the same for peak memory", tall.peak_bytes / short.peak_bytes)


def large_matrix(bench: Bench) -> None:
    problem, size = bench.simulate("multid-amp"), 13107 * 65536 * 4
    x, held = bench.run(problem, "--algorithm", "multid-amp")
    iterations = len(log_of(bench.result)["item"])
    streamed_x, streamed = bench.run(problem, "--algorithm", "multid-amp", "--max-memory", "1G")
    what = f"13,107 × 65,536 float32 matrix, {iterations} iterations: peak memory over its size"
    bench.ratio(what, held.peak_bytes / size)
    bench.ratio("the same under `--max-memory 1G`", streamed.peak_bytes / size)
    bench.ratio("values that differ when it is streamed", np.sum(x != streamed_x))


def long_batch(bench: Bench) -> None:
    def peak(items: int) -> float:
        operator = {"kind": "mask", "mask": np.ones(2**14)}
        y = np.random.default_rng(0).standard_t(2, (items, 2**14))
        vr.write_problem(bench.folder / "problem.h5", {"y": y, "noise_var": 1.0, "operator": operator}, force=True)
        return bench.run(bench.folder / "problem.h5", "--denoisers", "bg")[1].peak_bytes

    bench.ratio("peak memory of 2,000 items (250 MiB of y) over 4", peak(2000) / peak(4))
