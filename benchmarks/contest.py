"""Quality, time and memory beside each peer, at its default and at its best weight."""

import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.harness import TOOL, Bench, Cost, Missing, measure
from vamp_recon.arrays import Array
from vamp_recon.files.result_file import ResultFile

_FIRST_RELEASE = "c55dfd9"

Peer = Callable[[Any], tuple[Array, Cost]]


def python_peer(bench: Bench, name: str, weight: float | None) -> tuple[Array, Cost]:
    if find_spec(name) is None:
        raise Missing(name)
    words = [name, bench.folder / "peer.npz", bench.folder / "peer.npy", *([] if weight is None else [weight])]
    cost = measure([sys.executable, Path(__file__).with_name("peers.py"), *words])
    return np.load(bench.folder / "peer.npy"), cost


class Contest:
    """One problem and one score, where higher is better unless `lower_is_better`."""

    def __init__(
        self, bench: Bench, title: str, score: Callable[[Array], float], lower_is_better: bool = False
    ) -> None:
        self._bench, self._title, self._score, self._sign = bench, title, score, -1 if lower_is_better else 1

    def enter(self, who: str, x: Array, cost: Cost | None) -> None:
        cells = cost.cells() if cost else ["", ""]
        self._bench.quality.append([self._title, who, f"{self._score(x):.4g}", *cells])
        self._title = ""

    def ours(self, problem: Path) -> Cost:
        x, cost = self._bench.run(problem, repeats=2)
        self.enter("**vamp-recon**, default", x, cost)
        return cost

    def first_release(self, problem: Path) -> Cost | None:
        """Release 0.1.0, from this checkout's history."""
        folder, root = self._bench.folder, Path(__file__).parents[1]
        archive = folder / "first.zip"
        if subprocess.run(["git", "-C", root, "archive", "-o", archive, _FIRST_RELEASE, "vamp_recon"]).returncode:
            self._bench.quality.append(["", "vamp-recon 0.1.0", "missing", "", ""])
            return None
        shutil.unpack_archive(archive, folder / "first")
        with h5py.File(problem, "r+") as fields:
            fields.attrs["format_version"] = 1  # it uses no later field
        words = ["env", "-C", folder / "first", *TOOL, "run", problem, "-o", self._bench.result, "--force"]
        measure([*words, "--max-iter", 1])  # compiles its kernels
        cost = measure(words)
        with ResultFile(self._bench.result) as file:
            self.enter("vamp-recon 0.1.0", file.result().x, cost)
        return cost

    def peer(self, name: str, run: Peer, weights: Sequence[Any], has_default: bool = True) -> dict[Any, Cost]:
        """Returns the cost at each weight, and at the best under the key "best"."""
        try:
            runs = {weight: run(weight) for weight in weights}
            best = max(runs, key=lambda weight: np.nan_to_num(self._sign * self._score(runs[weight][0]), nan=-np.inf))
            runs["best"] = run(best) if best == weights[0] else runs[best]  # the first run filled the peer's caches
            if has_default:
                self.enter(f"{name}, default", *run(None))
        except Missing:
            self._bench.quality.append(["", name, "missing", "", ""])
            return {}
        at_edge = ", the last tried" if best in (weights[0], weights[-1]) else ""
        self.enter(f"{name}, tuned ({best}{at_edge})", *runs["best"])
        return {weight: cost for weight, (_, cost) in runs.items()}
