"""`vamp-recon run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import import_options, options
from vamp_recon.cli.console import Meter, say
from vamp_recon.cli.options import FILE
from vamp_recon.errors import InputError


@click.command("run")
@click.argument("source")
@options.output("result file")
@click.option("--export", "exports", type=FILE, multiple=True, help="Also write the estimate, as `export` would.")
@options.running
@import_options.describing
def command(source: str, output: Path, exports: tuple[Path, ...], **given: Any) -> int:
    """Reconstruct the signal that SOURCE measures.

    SOURCE is a problem file, or any raw scan that `import` reads, with its options.
    """
    from vamp_recon.cli.stopping import Stopper

    stopper, settings = Stopper(), options.settings(given)
    threads = max(1, options.thread_count(given) // given["workers"])
    if given["scheduler"]:
        threads = given["threads"] or 1  # this machine's CPUs say nothing of a Dask worker's
    options.bound_libraries(threads)

    from vamp_recon.cli.summary import report
    from vamp_recon.files.export import check_export, export
    from vamp_recon.files.importing import inputs_of, is_problem
    from vamp_recon.files.result_file import ResultFile
    from vamp_recon.jobs.run import Order, run_job

    # A Dask worker's memory may be unlike this machine's, so each finds its own default.
    reading = options.read_options(given, None if given["scheduler"] else given["workers"])
    asked: dict[str, Any] = {name: given[name] for name in Order.__dataclass_fields__ if name in given}
    asked["threads"] = threads
    request = import_options.request_for(source, given | {"noise_var": None})
    inputs = [*inputs_of(request), *options.config_files()]
    for path in exports:
        check_export(path, given["force"] or given["resume"], inputs)
    if len({path.resolve() for path in (output, *exports)}) <= len(exports):
        raise InputError("--export and -o must name different files")
    raw = None if is_problem(replace(request, opened=[])) else request
    order = Order(request.path, output, settings, reading, other_inputs=inputs, raw=raw, **asked)
    if not run_job(order, stopper, Meter):
        say(f"{output} is already complete")
    stopper.finish()
    status = report(output, given["as_json"])
    for path in exports:
        with ResultFile(output) as file:
            export(file, path, given["force"] or given["resume"])
        say(f"Wrote {path}")
    return status
