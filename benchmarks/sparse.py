"""The CG-VAMP paper's problem, beside SPGL1."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.contest import Contest, python_peer
from benchmarks.harness import Bench, log_of
from vamp_recon.arrays import decibels, energy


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
    bench.ratio(
        "operator calls on the CG-VAMP paper's problem, spectrum hidden", log_of(bench.result)["operator_calls"][-1]
    )
    contest.peer("SPGL1", partial(python_peer, bench, "spgl1"), (0.5, 1, 2), has_default=False)
