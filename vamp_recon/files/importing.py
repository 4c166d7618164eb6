"""Tell a source's format, and write its problem file."""

import json
from pathlib import Path

from vamp_recon.containers.output import check_target
from vamp_recon.containers.paths import is_cfl, is_many, is_picture
from vamp_recon.containers.source import blaming
from vamp_recon.containers.stack import Later
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile, ReadOptions
from vamp_recon.files.problem_writer import write_problem
from vamp_recon.instruments.base import Fields
from vamp_recon.instruments.registry import KINDS, instrument_of
from vamp_recon.instruments.request import Request


def _read(request: Request) -> Fields:
    offers = (instrument_of(kind).import_from(request) for kind in KINDS)
    if (fields := next(filter(None, offers), None)) is not None:
        return fields
    names = request.root.names() if request.root else []
    if {name.lower() for name in names} >= {"y", "operator"}:
        raise InputError(
            "is a problem file already, which `run` takes as it is; --centre, --batch and the like are for raw scans"
        )
    raise InputError(
        f"is not Data Exchange, NXtomo, ISMRMRD or fastMRI (it holds {', '.join(names[:20])}); "
        "for plain arrays, say what measured them with --matrix, --angles, --psf, --axes, --maps, --mask or --coords"
    )


def is_problem(request: Request, needs_operator: bool = False) -> bool:
    """Whether `run` can take the source as it is. If it cannot be read at all, `run` says why."""
    if request.asks_for_more or is_cfl(request.path) or is_picture(request.path) or is_many(request.path):
        return False
    try:
        with request.files:
            names = {name.lower() for name in request.open(request.path).root.names()}
    except InputError:
        return True
    looks_meant = "x_true" in names or ("y" in names and "a" not in names)
    return bool(names & {"operator", "kind"}) or (looks_meant and not needs_operator)


def import_problem(request: Request, output: Path, force: bool, is_kept: bool = True) -> None:
    """A problem that `is_kept` records the files that it came from."""
    check_target(output, force, request.inputs)

    def check(written: Path) -> None:
        try:
            with ProblemFile(written, ReadOptions(max_memory=1, whole=False)) as file:
                file.problem(file.items // 2)
                file.truth(file.items // 2)
        except InputError as error:
            raise InputError(f"as a problem, {str(error).removeprefix(f'{written}: ')}") from error

    with request.files, blaming(request.path):
        fields, truth = _read(request), request.optional("truth")
        given = {
            "noise_var": request.noise_var,
            "nonnegative": request.nonnegative,
            "x_true": truth and truth.numbers(),
            # Some notes are only known once y is written.
            "import_notes": Later(lambda: "\n".join(dict.fromkeys(request.notes)) or None),
            "imported_from": json.dumps(request.inputs.record(output)) if is_kept else None,
        }
        check_target(output, force, request.inputs)
        write_problem(
            output, fields | {name: value for name, value in given.items() if value is not None}, force, check
        )
