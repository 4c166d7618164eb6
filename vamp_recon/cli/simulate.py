"""`vamp-recon simulate`."""

import json
from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import say
from vamp_recon.cli.options import Finite
from vamp_recon.instruments.registry import KINDS

# Each paper's problem: its instrument, and its own sampling ratio.
_PAPERS = {"cg-vamp": ("transform", 0.5), "multid-amp": ("matrix", 0.2)}


@click.command("simulate")
@click.argument("kind", type=click.Choice([*_PAPERS, "single-pixel", *KINDS]), metavar="KIND")
@options.output("problem file")
@click.option(
    "--image", "images", type=options.FILE, multiple=True, help="A picture or .npy array; several make a batch."
)
@click.option("--colour", is_flag=True, help="Keep the picture's colours.")
@click.option(
    "--shape", type=options.SHAPE, help="ROWS,COLUMNS to resize to; N for a sparse 1-D signal; three for a phantom."
)
@click.option("--sampling", type=Finite(0, 1, min_open=True), help="M/N; for radon and nufft, views over the side.")
@click.option("--snr", type=Finite(-100, 400), default=40.0, show_default=True, help="Of the measurements, in dB.")
@click.option("--condition", type=Finite(1, 1e12), help="Of a transform.  [default: 10000 for cg-vamp, else 1]")
@click.option(
    "--rate", type=Finite(0, 1, min_open=True), default=0.1, show_default=True, help="Non-zeros in a 1-D signal."
)
@click.option("--coils", type=click.IntRange(1, 128), default=8, show_default=True)
@click.option("--boundary", type=click.Choice(["periodic", "valid"]), default="periodic", show_default=True)
@click.option("--series", is_flag=True, help="The first of three axes is time.")
@options.seed
def command(kind: str, output: Path, force: bool, images: tuple[Path, ...], seed: int, **given: Any) -> None:
    """Write a made-up problem, with its truth.

    KIND is a paper's problem (cg-vamp or multid-amp), or the instrument that measures the image: matrix,
    single-pixel, transform, mri, nufft, radon, fan, cone, convolution or mask.
    The default image is PyWavelets' camera.
    """
    import numpy as np

    from vamp_recon.containers.images import read_image, resized
    from vamp_recon.containers.inputs import Inputs
    from vamp_recon.containers.output import check_target
    from vamp_recon.errors import InputError
    from vamp_recon.files.problem_writer import write_problem
    from vamp_recon.instruments.reading import within_limits
    from vamp_recon.instruments.simulation import Design, measure, phantom, simulation_of, sparse_signal

    check_target(output, force, Inputs(images))
    name, paper_sampling = _PAPERS.get(kind, (kind, None))
    simulation = simulation_of(name)[1]
    side = 256 if kind in _PAPERS else simulation.side
    shape = given["shape"] or (None if images else (2**14,) if kind == "cg-vamp" else (side, side))
    is_series, axes = given["series"], 3 if given["series"] else simulation.axes
    shape = (8 if is_series else side, side, side) if axes == 3 and not (given["shape"] or images) else shape
    if shape and len(within_limits(shape)) == 1 and not images:
        signals = [sparse_signal(shape, given["rate"], seed)]
    elif shape and len(shape) == 3 and not images:
        signals = [phantom(shape, is_series, seed)]
    else:
        signals = [read_image(path, given["colour"]) for path in images or (None,)]
        signals = [resized(signal, shape or signals[0].shape[:2]) for signal in signals]
    if len({signal.shape for signal in signals}) > 1 or not 1 <= signals[0].ndim <= 3:
        raise InputError("each --image must have the same 1 to 3 axes")
    condition = given["condition"] or (1e4 if kind == "cg-vamp" else 1.0)
    sampling = given["sampling"] or paper_sampling or simulation.sampling
    design = Design(signals[0].shape, sampling, condition, given["coils"], given["boundary"], seed, is_series)
    fields = measure(name, design, np.stack(signals), given["snr"])
    write_problem(output, fields | {"imported_from": json.dumps(Inputs(images).record(output))}, force)
    say(f"Wrote {output}")
