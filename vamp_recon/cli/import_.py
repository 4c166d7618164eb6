"""`vamp-recon import`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import import_options, options
from vamp_recon.cli.console import say


@click.command("import")
@click.argument("source")
@options.output("problem file")
@import_options.describing
@click.option("--noise-var", type=options.Finite(min=0), help="E|w|², if it is known.")
@options.links
def command(source: str, output: Path, force: bool, **given: Any) -> None:
    """Write a problem file from a raw scan, or from plain arrays.

    SOURCE is ISMRMRD, fastMRI, BART .cfl, Data Exchange, NXtomo, MRC, a Nikon .xtekct, TIFF or PNG (one file, a folder
    or a quoted pattern), or an array in a .npy, .npz, .mat or HDF5 file, named as FILE:NAME if there are several.
    """
    from vamp_recon.files.importing import import_problem

    request = import_options.request_for(source, given)
    import_problem(request, output, force)
    for note in dict.fromkeys(request.notes):
        say(note if note.startswith("Warning: ") else f"Note: {note}")
    say(f"Wrote {output}")
