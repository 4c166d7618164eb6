"""`vamp-recon plot`."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import say
from vamp_recon.errors import InputError
from vamp_recon.settings import Settings

if TYPE_CHECKING:
    from vamp_recon.arrays import Array
    from vamp_recon.figure import References
    from vamp_recon.recon.result import Result


@click.command("plot")
@click.argument("results", type=options.FILE, nargs=-1, required=True)
@options.output(".png or .pdf page")
@click.option("--problem", type=options.FILE, help="For the linear image and the truth.  [default: the run's input]")
@click.option("--prediction", "predictions", type=options.FILE, multiple=True, help="Saved from `predict --json`.")
@click.option("--item", type=int, help="The item of a batch, or a slab.  [default: the first item; the middle slab]")
@options.reading
def command(results: tuple[Path, ...], output: Path, force: bool, predictions: tuple[Path, ...], **given: Any) -> None:
    """Draw the first of RESULTS, and overlay the logs of all."""
    if find_spec("matplotlib") is None:
        raise InputError("`plot` needs matplotlib; install vamp-recon with its [plot] extra")
    if (file_format := output.suffix.lower()[1:]) not in ("png", "pdf"):
        raise InputError(f"{output}: its suffix must be .png or .pdf")
    from vamp_recon.containers.inputs import Inputs
    from vamp_recon.containers.output import check_target, publishing
    from vamp_recon.figure import Curve, draw
    from vamp_recon.files.result_file import ResultFile, inputs_of_results

    check_target(output, force, inputs_of_results(results) | Inputs([*predictions, *filter(None, [given["problem"]])]))
    curves: list[Curve] = []
    for path in reversed(results):
        with ResultFile(path) as file:
            item = (
                (file.items or [0])[0 if file.has_item_axis else len(file.items) // 2]
                if given["item"] is None
                else given["item"]
            )
            result = file.result(file.position(item))
        curves.insert(0, Curve(f"{path}{f', item {item}' * file.is_batch} ({result.status})", result.log))
    curves += [Curve(f"{path} (predicted)", _prediction(path), "--") for path in predictions]
    references = _references(file.settings, results[0].resolve().parent, item, result, given)
    with publishing(output, force) as temporary:
        draw(temporary, file_format, curves, file.space, result, references)
    say(f"Wrote {output}")


def _prediction(path: Path) -> dict[str, "Array"]:
    import numpy as np

    try:
        report = json.loads(path.read_bytes())
        numbers = {name: np.array(report[name], float) for name in ("nmse_db", "var_to_denoiser")}
        return numbers | {"denoiser": np.array(report["denoiser"], str)}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"--prediction {path} is not the output of `predict --json` ({error!r})") from error


def _references(
    record: dict[str, Any], folder: Path, item: int, result: "Result", given: dict[str, Any]
) -> "References":
    """What to show beside the estimate, if the problem that it came from is to be had."""
    from vamp_recon.api import reconstruct, residual
    from vamp_recon.figure import References
    from vamp_recon.files.problem_file import ProblemFile
    from vamp_recon.instruments.registry import instrument_of

    path = given["problem"] or folder / record["input"]
    reading = options.read_options(
        given | {"column_major": given["column_major"] or record["column_major"], "slab": record.get("slab")}
    )
    try:
        with ProblemFile(path, reading) as file:
            if file.source.digest() != record["input_digest"]:
                raise InputError(f"{path} is not the input that the result came from")
            problem = file.problem(item)
            linear, left = reconstruct(problem, Settings("linear")).x, residual(problem, result.x, result.fitted)
            return References(
                linear, file.truth(item), left, instrument_of(file.kind).by_readout(problem.operator, left)
            )
    except InputError as error:
        if given["problem"]:
            raise
        say(f"Note: drawing the estimate alone ({error}); --problem and --operator say where the rest is")
        return References()
