"""Redraw both papers' figures, through the command line alone."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import data_folder, log_of, tool
from vamp_recon import threads
from vamp_recon.arrays import Array
from vamp_recon.containers.images import read_image
from vamp_recon.evolution.calibration import time_to_reach

HIDDEN = ["--operator", f"{Path(__file__).with_name('hidden_spectrum.py')}:build"]
METHODS: dict[str, Sequence[object]] = {
    "auto-tuned CG, c = 0.9": ["--cg-drop", 0.9],
    "warm-started CG": HIDDEN,
    "exact VAMP": [],
}
AMP = ["--algorithm", "multid-amp", "--threads", 1]
Log = dict[str, Array]


def _run(problem: Path, *options: object) -> Log:
    result = problem.with_suffix(".out.h5")
    tool("run", problem, "-o", result, "--force", *options)
    return log_of(result)


def _sparse_draws(work: Path, count: int, problem: list[object], options: list[object]) -> dict[str, list[Log]]:
    def draw(seed: int) -> list[Log]:
        path = work / f"{seed}.h5"
        tool("simulate", "cg-vamp", *problem, "--seed", seed, "-o", path, "--force")
        return [
            _run(path, "--denoisers", "bg", "--threads", 1, "--seed", seed, *words, *options)
            for words in METHODS.values()
        ]

    with ThreadPoolExecutor(threads.available()) as pool:
        return dict(zip(METHODS, map(list, zip(*pool.map(draw, range(count)), strict=True)), strict=True))


def _band(axes: Any, rows: Array, label: str) -> None:
    mean, spread = rows.mean(axis=0), rows.std(axis=0)
    (line,) = axes.plot(mean, label=label)
    axes.fill_between(
        range(len(mean)), np.maximum(mean - spread, mean / 20), mean + spread, color=line.get_color(), alpha=0.25
    )


def cg_vamp(work: Path, output: Path, quick: bool) -> dict[str, Any]:
    size, iterations = (2**11, 20) if quick else (2**14, 50)
    draws = _sparse_draws(work, 2 if quick else 100, ["--shape", size], ["--max-iter", iterations, "--tol", 0])
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    variance, mismatch, steps, conditioning = figure.subplots(2, 2).ravel()
    columns = {name: {key: np.array([log[key] for log in logs]) for key in logs[0]} for name, logs in draws.items()}
    for name, column in columns.items():
        _band(variance, column["var_to_denoiser"], name)
        _band(mismatch, (column["var_to_denoiser"] / column["var_true"] - 1) ** 2, name)
        _band(steps, column["cg_iterations"], name)
    variance.set(title="Figure 1a: v(A→B)", xlabel="iteration", yscale="log")
    mismatch.set(title="Figure 1b: (estimated / true variance − 1)²", xlabel="iteration", yscale="log")
    steps.set(title="Figure 2: CG steps", xlabel="iteration")
    variance.legend()

    conditions = [1, 100] if quick else [10**order for order in range(7)]
    ends = [_sparse_draws(work, 1 if quick else 4, ["--shape", size, "--condition", each], []) for each in conditions]
    errors = {
        name: [round(np.median([log["nmse_db"][-1] for log in end[name]]), 2) for end in ends] for name in METHODS
    }
    for (name, values), marker in zip(errors.items(), "os.", strict=True):
        conditioning.semilogx(conditions, values, marker=marker, label=name)
    conditioning.set(title="Final NMSE, dB", xlabel="condition number")
    figure.savefig(output / "cg-vamp.png", dpi=90)

    tuned = columns[next(iter(METHODS))]
    variances = tuned["var_to_denoiser"]
    return {
        "share of iterations with the drop met": np.mean(variances[:, 1:] <= 0.9 * variances[:, :-1]),
        "median error of the logged variance": np.median(abs(variances / tuned["var_true"] - 1)),
        "least and most mean CG steps": [bound(tuned["cg_iterations"].mean(axis=0)) for bound in (min, max)],
        f"mean NMSE after {iterations} iterations": {
            name: each["nmse_db"][:, -1].mean() for name, each in columns.items()
        },
        "mean operator calls by then": {name: each["operator_calls"][:, -1].mean() for name, each in columns.items()},
        f"final NMSE at condition numbers {conditions}": errors,
    }


def _images(work: Path, quick: bool) -> tuple[list[Path], Path]:
    """The training images, and the test image."""
    if not quick:
        folder = data_folder() / "images"
        return [folder / f"{name}.png" for name in ("boat", "barbara", "house", "peppers")], folder / "cameraman.png"
    np.save(work / "test.npy", read_image(None))
    np.save(work / "train.npy", read_image(None)[:300, 100:400].T)
    return [work / "train.npy"], work / "test.npy"


def _iteration_costs(logs: list[Log]) -> dict[str, float]:
    """Each denoiser's quickest in any of the runs, so that neither set-up nor a busy machine favours one of them."""
    seconds = np.concatenate([np.diff(log["seconds"]) for log in logs])
    denoisers = np.concatenate([log["denoiser"][1:] for log in logs])
    return {str(name): float(seconds[denoisers == name].min()) for name in np.unique(denoisers)}


def multid_amp(work: Path, output: Path, quick: bool) -> dict[str, Any]:
    (training, test), problem, schedule = _images(work, quick), work / "image.h5", work / "schedule.json"
    tool("simulate", "multid-amp", "--image", test, "--shape", "64,64" if quick else "256,256", "-o", problem)
    finest = ["bm3d"] if quick else ["bm3d-ref", "bm3d"]
    figure = Figure(figsize=(5.5 * len(finest), 4.2), layout="constrained")
    figures: dict[str, dict[str, Any]] = {}
    wavelet = _run(problem, *AMP, "--denoisers", "l1wav")
    for axes, name in zip(figure.subplots(1, len(finest), squeeze=False)[0], finest, strict=True):
        ladder = [*AMP, "--denoisers", f"l1wav,{name}"]
        plans = tool("calibrate", problem, *training, "-o", schedule, "--force", "--json", *ladder)["predicted"]
        logs = {"wavelet AMP": wavelet, "BM3D-AMP": (alone := _run(problem, *AMP, "--denoisers", name))}
        for rule in ("quarter-slope", "least-time"):
            (start,) = plans[rule]["switch_at"]
            logs[f"MultiD-AMP, {rule}: switch at {start}"] = _run(problem, *ladder, "--switch-at", start)
        costs, goal = _iteration_costs(list(logs.values())), alone["nmse_db"][-1] + 0.2
        found = figures[name] = {"seconds an iteration": costs}
        for label, log in logs.items():
            seconds = np.cumsum([costs[denoiser] for denoiser in log["denoiser"]])
            errors = log["nmse_db"]
            axes.plot(seconds, errors, marker=".", label=label)
            found[label] = {
                "final NMSE, dB": errors[-1],
                "seconds to within 0.2 dB": time_to_reach(goal, errors, seconds) if errors.min() <= goal else None,
            }
        predicted = tool("predict", problem, *AMP, "--denoisers", name, "--json")["nmse_db"][-1]
        axes.axhline(predicted, color="grey", linestyle=":", label="BM3D-AMP's predicted end")
        found["predicted less measured, dB"] = predicted - alone["nmse_db"][-1]
        axes.set(title=f"Figure 2b, with {name}", xlabel="seconds", ylabel="NMSE, dB")
        axes.legend(fontsize="small")
    figure.savefig(output / "multid-amp.png", dpi=90)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small problems and few draws; needs no data folder")
    parser.add_argument("--output", type=Path, default=Path("out/reproduce"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        papers = {"multid-amp": multid_amp, "cg-vamp": cg_vamp}
        figures = {name: draw(Path(folder), arguments.output, arguments.quick) for name, draw in papers.items()}
    (arguments.output / "figures.json").write_text(json.dumps(figures, indent=2))
    print(f"Wrote the pictures and figures.json in {arguments.output}")


if __name__ == "__main__":
    main()
