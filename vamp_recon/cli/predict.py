"""`vamp-recon predict`."""

from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import config, options
from vamp_recon.cli.console import show, show_json
from vamp_recon.cli.options import Finite, Several
from vamp_recon.errors import InputError


@click.command("predict")
@click.argument("problem", type=options.FILE)
@click.option("--sweep-sampling", type=Several(Finite(0, 100, min_open=True), "R[,R...]"), help="Ratios M/N to try.")
@click.option("--sweep-noise", type=Several(Finite(min=0), "V[,V...]"), help="Noise variances to try.")
@click.option("--target-psnr", type=options.NUMBER, metavar="DB", help="Find how many measurements reach this PSNR.")
@config.option
@options.algorithm
@options.reading
@options.json_flag
def command(problem: Path, as_json: bool, target_psnr: float | None, **given: Any) -> None:
    """Predict a run by state evolution, with /x_true as the example signal."""
    import sys
    from contextlib import redirect_stdout

    from vamp_recon import threads
    from vamp_recon.evolution.prediction import Predictor, measuring
    from vamp_recon.files.problem_file import ProblemFile
    from vamp_recon.instruments.prepare import Preparer
    from vamp_recon.jobs.settling import settle, with_ladder

    with (
        redirect_stdout(sys.stderr),
        threads.budget(options.thread_count(given)),
        ProblemFile(problem, options.read_options(given)) as file,
    ):
        if (example := file.truth()) is None:
            raise InputError(f"{problem}: /x_true is missing, and `predict` needs it as the example signal")
        measured = measuring(file.problem(ignore_y=True), example)
        settings = settle(with_ladder(options.settings(given), file, measured), file, given["schedule"])
        predict = Predictor(Preparer(settings)(measured), example, settings)
        prediction = predict()
        report: dict[str, Any] = asdict(prediction) | {"fixed_point_nmse_db": prediction.nmse_db[-1], "sweep": []}
        if given["sweep_sampling"] or given["sweep_noise"]:
            for ratio, noise in product(
                given["sweep_sampling"] or [predict.sampling], given["sweep_noise"] or [predict.noise_var]
            ):
                point = predict(ratio, noise)
                ends = {"nmse_db": point.nmse_db[-1], "psnr_db": point.psnr_db[-1]}
                report["sweep"].append({"sampling": ratio, "noise_var": noise, **ends})
        if target_psnr is not None:
            ratio = predict.sampling_for(target_psnr)
            report["target"] = {
                "psnr_db": target_psnr,
                "sampling": ratio,
                "measurements": ratio and round(ratio * predict.unknowns),
            }
    if as_json:
        show_json(report)
    else:
        show("\n".join(_lines(report)))


def _lines(report: dict[str, Any]) -> list[str]:
    lines = ["iteration  NMSE, dB  PSNR, dB  denoiser"]
    for iteration, row in enumerate(zip(report["nmse_db"], report["psnr_db"], report["denoiser"], strict=True)):
        lines.append("{:9d}  {:8.2f}  {:8.2f}  {}".format(iteration, *row))
    lines.append(f"Fixed point: NMSE {report['nmse_db'][-1]:.2f} dB, PSNR {report['psnr_db'][-1]:.2f} dB")
    if report["sweep"]:
        lines.append("\n sampling  noise variance  NMSE, dB  PSNR, dB")
        lines += ["{:9.3g}  {:14.3g}  {:8.2f}  {:8.2f}".format(*point.values()) for point in report["sweep"]]
    if target := report.get("target"):
        needs = "is out of reach at this noise level"
        if target["sampling"]:
            needs = f"needs about {target['measurements']:,} measurements (M/N = {target['sampling']:.3g})"
        lines.append(f"\nA PSNR of {target['psnr_db']:g} dB {needs}")
    return lines
