"""Memory and time on large problems."""

from math import log

import numpy as np

import vamp_recon as vr
from benchmarks.harness import Bench, log_of
from vamp_recon.containers.images import read_image, resized

_GB = 1e9


def long_signal(bench: Bench) -> None:
    sizes = 400_000, 4_000_000
    small, big = (bench.run(bench.simulate("cg-vamp", "--shape", size, "--condition", 100))[1] for size in sizes)
    growth = sizes[1] * log(sizes[1]) / (sizes[0] * log(sizes[0]))
    bench.ratio(
        "4 million unknowns: peak memory, in signal-sized float64 arrays", big.peak_bytes / 8 / sizes[1], most=40
    )
    bench.ratio(
        "their time over a tenth as many's; the target is N log N", big.seconds / small.seconds, most=round(growth, 1)
    )


def large_image(bench: Bench) -> None:
    def cost_of(side: int) -> tuple[float, float]:
        cost = bench.run(bench.simulate("transform", "--shape", f"{side},{side}"), "--max-iter", 8, "--tol", 0)[1]
        return cost.seconds, cost.peak_bytes

    small, big = cost_of(648), cost_of(2048)
    bench.ratio("2048² image: peak memory, GB", big[1] / _GB, most=2)
    bench.ratio("its time for 8 iterations, over 648²; the target is N log N", big[0] / small[0], most=11.8)


def large_ct(bench: Bench) -> None:
    radius, degrees = np.hypot(*(np.indices((2048, 2048)) - 1023.5)), np.arange(900) / 5
    y = vr.Radon(np.deg2rad(degrees), 2048).forward(
        (resized(read_image(None), radius.shape) * (radius < 900)).astype("f4")
    )
    y += np.random.default_rng(0).standard_normal(y.shape, np.float32)
    fields = {"y": y, "nonnegative": True, "operator": {"kind": "radon", "angles": degrees, "angle_unit": "degrees"}}
    vr.write_problem(bench.folder / "problem.h5", fields, force=True)
    cost = bench.run(bench.folder / "problem.h5", "--max-iter", 4, "--cg-max-iter", 2, cpus=2)[1]
    bench.ratio("CT of 2048 detectors and 900 views: peak memory, GB", cost.peak_bytes / _GB, most=2)


def large_matrix(bench: Bench) -> None:
    problem, size = bench.simulate("multid-amp"), 13107 * 65536 * 4
    x, held = bench.run(problem, "--algorithm", "multid-amp")
    iterations = len(log_of(bench.result)["item"])
    streamed_x, streamed = bench.run(problem, "--algorithm", "multid-amp", "--max-memory", "1G")
    what = f"13,107 × 65,536 float32 matrix, {iterations} iterations: peak memory over its size"
    bench.ratio(what, held.peak_bytes / size, most=1.2)
    bench.ratio("the same under `--max-memory 1G`", streamed.peak_bytes / size, most=round(2**30 / size, 2))
    bench.ratio("values that differ when it is streamed", np.sum(x != streamed_x), most=0)


def long_batch(bench: Bench) -> None:
    def peak(items: int) -> float:
        operator = {"kind": "mask", "mask": np.ones(2**14)}
        y = np.random.default_rng(0).standard_t(2, (items, 2**14))
        vr.write_problem(bench.folder / "problem.h5", {"y": y, "noise_var": 1.0, "operator": operator}, force=True)
        return bench.run(bench.folder / "problem.h5", "--denoisers", "bg")[1].peak_bytes

    bench.ratio("peak memory of 2,000 items (250 MiB of y) over 4", peak(2000) / peak(4), most=1.5)
