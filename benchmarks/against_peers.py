"""Quality, time and memory beside each peer, at its default and at its best weight."""

import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import h5py
import numpy as np

import vamp_recon as vr
from benchmarks.harness import Bench, Cost, Missing, data_folder, measure
from vamp_recon.arrays import Array, decibels, energy, gaussian, power
from vamp_recon.containers import cfl

Peer = Callable[[float | None], tuple[Array, Cost]]


def _python_peer(bench: Bench, name: str, weight: float | None) -> tuple[Array, Cost]:
    if find_spec(name) is None:
        raise Missing(name)
    words = [name, bench.folder / "peer.npz", bench.folder / "peer.npy", *([] if weight is None else [weight])]
    cost = measure([sys.executable, Path(__file__).with_name("peers.py"), *words])
    return np.load(bench.folder / "peer.npy"), cost


def _bart(bench: Bench, weight: float | None) -> tuple[Array, Cost]:
    if shutil.which("bart") is None:
        raise Missing("bart")
    for name, values in np.load(bench.folder / "peer.npz").items():
        values = np.moveaxis(values, 0, -1)[:, :, None].astype(cfl.DTYPE)
        (bench.folder / f"{name}.hdr").write_text(cfl.header(values.shape))
        (bench.folder / f"{name}.cfl").write_bytes(values.tobytes("F"))
    options = [] if weight is None else ["-e", "-l1", "-r", weight, "-i", 100]
    cost = measure(["bart", "pics", "-S", *options, *(bench.folder / name for name in ("y", "maps", "x"))])
    return cfl.read_cfl(bench.folder / "x.cfl").read(), cost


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

    def peer(self, name: str, run: Peer, weights: Sequence[float]) -> dict[float, Cost]:
        """Returns the cost at each weight. The default runs last, when the peer's caches are warm."""
        try:
            runs, default = {weight: run(weight) for weight in weights}, run(None)
        except Missing:
            self._bench.quality.append(["", name, "missing", "", ""])
            return {}
        best = max(runs, key=lambda weight: np.nan_to_num(self._sign * self._score(runs[weight][0]), nan=-np.inf))
        self.enter(f"{name}, default", *default)
        at_edge = ", at the end of those tried" if best in (min(weights), max(weights)) else ""
        self.enter(f"{name}, best weight ({best:g}{at_edge})", *runs[best])
        return {weight: cost for weight, (_, cost) in runs.items()}


def _mri_contest(bench: Bench, title: str, operator: vr.Mri, y: Array, reference: Array, support: Array) -> Contest:
    maps = np.ones((1, *reference.shape), np.complex64) if operator.maps is None else operator.maps
    np.savez(bench.folder / "peer.npz", y=y.reshape(maps.shape), maps=maps)
    fields = {"y": y, "operator": {"kind": "mri", "mask": operator.mask, "maps": operator.maps}}
    vr.write_problem(bench.folder / "problem.h5", fields, force=True)
    return Contest(
        bench, title, lambda x: decibels(abs(reference).max() ** 2 / power(abs(x) * support - abs(reference)))
    )


def mri(bench: Bench) -> None:
    scan = np.load(data_folder() / "brain.npz")
    kspace, maps, problem = scan["kspace"], scan["maps"], bench.folder / "problem.h5"
    whole, support = vr.Mri(np.ones(kspace.shape[1:], bool), maps), maps.any(axis=0)
    reference, bart, sigpy = (
        whole.adjoint(whole.layout.pack(kspace)),
        partial(_bart, bench),
        partial(_python_peer, bench, "sigpy"),
    )
    for name in ("poisson", "equispaced"):
        mask = scan[f"mask_{name}"]
        contest = _mri_contest(
            bench, f"brain, 8 coils, {name}: PSNR, dB", vr.Mri(mask, maps), kspace * mask, reference, support
        )
        ours = contest.ours(problem)
        costs = contest.peer("BART", bart, (0.00032, 0.00056, 0.001, 0.0018, 0.0032, 0.0056))
        contest.peer("SigPy", sigpy, (1e-6, 3e-6, 1e-5, 3e-5, 1e-4))
        if costs and name == "poisson":
            what = "time for the brain, over `bart pics -S -e -l1 -r 0.0032 -i 100`"
            bench.ratio(what, ours.seconds / costs[0.0032].seconds, most=2)

    one = vr.Mri(scan["mask_poisson"])
    samples = one.forward(reference)
    samples += 0.05 * abs(reference).max() * gaussian(np.random.default_rng(0), samples.shape, samples.dtype)
    contest = _mri_contest(
        bench, "brain as one coil, noise at 5% of the peak: PSNR, dB", one, one.unpack(samples), reference, support
    )
    contest.ours(problem)
    contest.enter("zero filling", one.adjoint(samples), None)
    contest.peer("BART", bart, (0.00032, 0.00056, 0.001, 0.0018, 0.0032, 0.0056, 0.01))
    contest.peer("SigPy", sigpy, (3e-4, 4.5e-4, 6e-4, 8e-4, 1e-3))


def ct(bench: Bench) -> None:
    with h5py.File(data_folder() / "tooth.h5") as file:
        counts, flat, dark = (file["exchange"][name][:, 0] for name in ("data", "data_white", "data_dark"))
        angles = np.deg2rad(file["exchange/theta"][()])
    y, kept, centre = -np.log((counts - dark.mean(0)) / (flat - dark.mean(0)).mean(0)), np.s_[::4], 295.8
    unseen = vr.Radon(np.delete(angles, kept), y.shape[1], centre), np.delete(y, kept, axis=0)
    np.savez(bench.folder / "peer.npz", y=y[kept], angles=angles[kept], centre=centre)
    operator = {"kind": "radon", "angles": angles[kept], "angle_unit": "radians", "centre": centre}
    vr.write_problem(bench.folder / "problem.h5", {"y": y[kept], "nonnegative": True, "operator": operator}, force=True)

    def score(x: Array) -> float:
        return float((energy(unseen[0].forward(x) - unseen[1]) / energy(unseen[1])) ** 0.5)

    contest = Contest(bench, "tooth, 46 views: error on the other 135", score, lower_is_better=True)
    ours = contest.ours(bench.folder / "problem.h5")
    costs = contest.peer("svmbir", partial(_python_peer, bench, "svmbir"), (0.5, 1, 2, 3, 4))
    if costs:
        quickest = min(cost.seconds for cost in costs.values())
        bench.ratio("time for the tooth, over svmbir's quickest warm run", ours.seconds / quickest, most=2)


def sparse(bench: Bench) -> None:
    problem = bench.simulate("cg-vamp")
    with h5py.File(problem) as file:
        fields = {name: file[name][()] for name in ("y", "noise_var", "x_true")}
        np.savez(
            bench.folder / "peer.npz", **fields, **{name: file["operator"][name] for name in ("signs", "rows", "gains")}
        )
    truth = fields["x_true"]
    contest = Contest(
        bench, "sparse, condition 10,000: NMSE, dB", lambda x: decibels(energy(x - truth) / energy(truth)), True
    )
    contest.ours(problem)
    hidden = f"{Path(__file__).with_name('hidden_spectrum.py')}:build"
    contest.enter("**vamp-recon**, spectrum hidden", *bench.run(problem, "--operator", hidden))
    contest.peer("SPGL1", partial(_python_peer, bench, "spgl1"), (0.5, 1, 2))
