"""Run whole commands on chosen CPUs, and collect rows of figures."""

import json
import os
import subprocess
import sys
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import vamp_recon as vr
from vamp_recon.arrays import Array
from vamp_recon.files.result_file import ResultFile

TOOL = [sys.executable, "-m", "vamp_recon"]
# Peak memory is inherited across exec, so a small process starts the one that is measured.
_LAUNCHER = """
import os, resource, subprocess, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
began = time.perf_counter()
subprocess.run(sys.argv[2:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Missing(Exception):
    """A peer or a data set is not there."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: float

    def cells(self) -> list[str]:
        return [f"{self.seconds:.1f}", f"{self.peak_bytes / 2**20:.0f}"]


def measure(command: Sequence[object], cpus: int = 1, repeats: int = 1) -> Cost:
    """The quickest of `repeats` runs."""
    environment = os.environ | {name: str(cpus) for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")}
    costs = []
    for _ in range(repeats):
        words = [sys.executable, "-c", _LAUNCHER, str(cpus), *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, env=environment)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr}")
        costs.append(Cost(*map(float, done.stdout.split())))
    return min(costs, key=lambda cost: cost.seconds)


def quickest(work: Callable[[], object], repeats: int) -> float:
    """Seconds, in this process."""
    return min(timeit.repeat(work, number=1, repeat=repeats))


def tool(*words: object) -> Any:
    """Run vamp-recon, and return what it prints as JSON, if anything."""
    done = subprocess.run([*TOOL, *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"vamp-recon {words} failed:\n{done.stderr}")
    return json.loads(done.stdout or "null")


def data_folder() -> Path:
    if not os.environ.get("VAMP_RECON_DATA"):
        raise Missing("the data folder VAMP_RECON_DATA")
    return Path(os.environ["VAMP_RECON_DATA"]).resolve()


def log_of(path: Path) -> dict[str, Array]:
    with ResultFile(path) as file:
        return file.log


@dataclass
class Bench:
    """A scratch folder, and the two tables that the cases fill."""

    folder: Path
    quality: list[list[str]] = field(default_factory=list)
    ratios: list[list[str]] = field(default_factory=list)

    @property
    def result(self) -> Path:
        return self.folder / "result.h5"

    def simulate(self, *words: object) -> Path:
        tool("simulate", *words, "-o", self.folder / "problem.h5", "--force")
        return self.folder / "problem.h5"

    def run(self, problem: Path, *options: object, cpus: int = 1, repeats: int = 1) -> tuple[Array, Cost]:
        cost = measure([*TOOL, "run", problem, "-o", self.result, "--force", *options], cpus, repeats)
        with ResultFile(self.result) as file:
            return file.result().x, cost

    def warm_call(self, problem: Path) -> float:
        """Seconds of `reconstruct` on one thread, in a process that has run it before."""
        with vr.ProblemFile(problem) as file:
            return quickest(lambda: vr.reconstruct(file.problem(), threads=1), 2)

    def ratio(self, what: str, value: float) -> None:
        self.ratios.append([what, f"{value:.3g}" if value < 1000 else f"{value:,.0f}"])
