"""`vamp-recon export`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import say


@click.command("export")
@click.argument("result", type=options.FILE)
@options.output(".npy, .mat, .cfl, .nii[.gz], .mrc, .ome.tif, .tif, .png or .csv file")
@click.option("--item", type=int, help="One item of a batch.  [default: all]")
@click.option(
    "--part",
    type=click.Choice(["magnitude", "phase", "real", "imag", "error", "inclusion"]),
    help="Of a complex estimate; or the error map, or /inclusion.  [default: magnitude in a picture, else all]",
)
@click.option(
    "--window",
    type=options.Several(options.NUMBER, "LOW,HIGH"),
    help="Black and white in a PNG.  [default: all but the extremes]",
)
def command(result: Path, output: Path, force: bool, **choices: Any) -> None:
    """Write the estimate in RESULT for another program, or its log as CSV.

    A TIFF or PNG name with {} in it gives one file a slice.
    """
    from vamp_recon.files.export import export
    from vamp_recon.files.result_file import ResultFile
    from vamp_recon.recon.result import UNTRUSTED

    with ResultFile(result) as file:
        export(file, output, force, **choices)
    if file.status in UNTRUSTED:
        fault = "does not fit y" if file.status == "misfit" else "diverged or failed"
        say(f"Warning: {result} holds a run that {fault}")
    say(f"Wrote {output}")
