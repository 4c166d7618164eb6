"""`vamp-recon import`."""

import re
from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import say

_ARRAYS = {
    "matrix": "A, with SOURCE as y.",
    "maps": "Coil maps. Without them `run` estimates them.",
    "mask": "The sampling pattern. Without it, the non-zero samples.",
    "coords": "A non-Cartesian trajectory.",
    "angles": "CT angles: a text file of numbers, or an array.",
    "truth": "The true signal, for the log's error columns.",
}


def _selection(_: click.Context, __: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?(:(-?[1-9]\d*)?)?", text):
        raise click.BadParameter(f"{text!r} must be an index, or START:STOP:STEP as in Python.")
    if ":" not in text:
        return slice(int(text), int(text) + 1 or None)
    return slice(*(int(part) if part else None for part in text.split(":")))


@click.command("import")
@click.argument("source")
@options.output("problem file")
@click.option("--views", callback=_selection, metavar="A:B:C", help="The CT views to keep: ::4 is every fourth.")
@click.option("--slices", callback=_selection, metavar="A:B:C", help="The slices to keep, or one index.")
@click.option("--centre", type=options.Finite(), metavar="INDEX", help="The detector of the axis.  [default: found]")
@click.option("--angle-unit", type=click.Choice(["degrees", "radians"]), help="Where the source does not say.")
@click.option("--values", type=click.Choice(["transmission", "integrals"]), help="What a sinogram holds.")
@options.together(*(click.option(f"--{name}", metavar="FILE[:NAME]", help=text) for name, text in _ARRAYS.items()))
@click.option("--shape", type=options.SHAPE, help="The signal's shape.")
@click.option("--noise-var", type=options.Finite(min=0), help="E|w|², if it is known.")
@click.option("--nonnegative/--signed", default=None, help="Whether the signal is at least 0.  [default: for CT]")
@options.links
def command(source: str, output: Path, force: bool, **given: Any) -> None:
    """Write a problem file from a raw scan, or from plain arrays.

    SOURCE is Data Exchange, NXtomo, a TIFF sinogram, fastMRI, ISMRMRD, BART .cfl, or an array in a .npy,
    .npz, .mat or HDF5 file, named as FILE:NAME if there are several.
    """
    from vamp_recon.files.importing import import_problem
    from vamp_recon.instruments.request import Request

    arrays = {name: text for name in _ARRAYS if (text := given.pop(name))}
    request = Request(source, arrays, **given)
    import_problem(request, output, force)
    for note in request.notes:
        say(f"Note: {note}")
    say(f"Wrote {output}")
