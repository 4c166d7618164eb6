"""The options that say what a raw scan holds, for `import` and for `run`."""

import re
from typing import TYPE_CHECKING, Any

import click

from vamp_recon.cli import options

if TYPE_CHECKING:
    from vamp_recon.instruments.request import Request

_ARRAYS = {
    "matrix": "A, with SOURCE as y.",
    "maps": "Coil maps. Without them they are estimated.",
    "mask": "The sampling pattern. Without it, the non-zero samples.",
    "coords": "A non-Cartesian trajectory.",
    "angles": "CT angles: a text file, an array, or A:B for even steps from A up to, not including, B.",
    "flats": "Flat fields: a file, a folder or a quoted pattern.",
    "darks": "Dark fields, likewise.",
    "psf": "The point spread function of an image or stack to deconvolve.",
    "truth": "The true signal, for the log's error columns.",
}
_LENGTH = options.Finite(min=0, min_open=True)


def _selection(_: click.Context, __: click.Parameter, text: str | None) -> slice | None:
    if text is None:
        return None
    if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?(:(-?[1-9]\d*)?)?", text):
        raise click.BadParameter(f"{text!r} must be an index, or START:STOP:STEP as in Python.")
    if ":" not in text:
        return slice(int(text), int(text) + 1 or None)
    return slice(*(int(part) if part else None for part in text.split(":")))


describing = options.together(
    click.option("--axes", type=options.Several(click.STRING, "A,B,C"),
                 help="Of a plain array as it is stored, from coil, echo, t, c, z, y, x, view, row, column and item."),
    click.option("--slices", callback=_selection, metavar="A:B:C",
                 help="The slices or detector rows to keep, or one index."),
    click.option("--batch", is_flag=True, default=None, help="Solve adjacent slices, or frames, one at a time."),
    click.option("--views", callback=_selection, metavar="A:B:C", help="The CT views to keep: ::4 is every fourth."),
    click.option("--columns", callback=_selection, metavar="A:B", help="The detector columns to keep."),
    click.option("--bin", type=click.IntRange(1, 64), metavar="N", help="Bin N×N detector pixels."),
    click.option("--centre", type=options.NUMBER, metavar="INDEX",
                 help="The rotation axis, as a column of the file, before --bin and --columns.  [default: found]"),
    click.option("--lean", type=options.Finite(-180, 180), metavar="DEGREES",
                 help="Of the rotation axis from the vertical, towards higher columns in later rows; 90 is "
                      "horizontal.  [default: as the file says, or found]"),
    click.option("--angle-unit", type=click.Choice(["degrees", "radians"]), help="Where the source does not say."),
    click.option("--values", type=click.Choice(["transmission", "integrals"]),
                 help="What a CT scan without flats holds."),
    click.option("--source-distance", type=_LENGTH, help="Fan or cone beam: from the source to the axis (SOD)."),
    click.option("--detector-distance", type=_LENGTH, help="From the source to the detector (SDD)."),
    click.option("--pitch", type=_LENGTH, help="The size of a detector pixel, in the same unit."),
    click.option("--offset", type=options.NUMBER, metavar="LEVEL",
                 help="With --psf: what the camera reads without light.  [default: the dimmest level]"),
    *(click.option(f"--{name}", metavar="FILE[:NAME]", help=text) for name, text in _ARRAYS.items()),
    click.option("--shape", type=options.SHAPE, help="The signal's shape."),
    click.option("--nonnegative/--signed", default=None,
                 help="Whether the signal is at least 0.  [default: for CT and --psf]"),
)  # fmt: skip


def request_for(source: str, given: dict[str, Any]) -> "Request":
    from vamp_recon.instruments.request import Request

    values = {name: given[name] for name in Request.__dataclass_fields__ if name in given}
    values |= {"batch": given["batch"] or None, "axes": given["axes"] and tuple(name.lower() for name in given["axes"])}
    return Request(source, {name: given[name] for name in _ARRAYS if given[name]}, **values)
