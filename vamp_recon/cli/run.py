"""`vamp-recon run`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.console import Meter, say
from vamp_recon.cli.options import FILE


@click.command("run")
@click.argument("problem", type=FILE)
@options.output("result file")
@options.running
def command(problem: Path, output: Path, **given: Any) -> int:
    """Reconstruct the signal that PROBLEM measures."""
    from vamp_recon.cli.stopping import Stopper

    stopper, settings = Stopper(), options.settings(given)
    threads = max(1, options.thread_count(given) // given["workers"])
    if given["scheduler"]:
        threads = given["threads"] or 1  # this machine's CPUs say nothing of a Dask worker's
    options.bound_libraries(threads)

    from vamp_recon.cli.summary import report
    from vamp_recon.jobs.run import Order, run_job

    # A Dask worker's memory may be unlike this machine's, so each finds its own default.
    reading = options.read_options(given, None if given["scheduler"] else given["workers"])
    asked: dict[str, Any] = {name: given[name] for name in Order.__dataclass_fields__ if name in given}
    asked["threads"] = threads
    order = Order(problem, output, settings, reading, other_inputs=options.config_files(), **asked)
    if not run_job(order, stopper, Meter):
        say(f"{output} is already complete")
    stopper.finish()
    return report(output, given["as_json"])
