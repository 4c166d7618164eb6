"""`vamp-recon run`."""

from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import config, import_options, options
from vamp_recon.cli.console import Meter, say
from vamp_recon.cli.options import FILE


@click.command("run")
@click.argument("source")
@options.output("result file")
@click.option("--export", "exports", type=FILE, multiple=True, help="Also write the estimate, as `export` would.")
@config.option
@options.running
@import_options.describing
def command(source: str, output: Path, **given: Any) -> int:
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
    from vamp_recon.containers.paths import split_name
    from vamp_recon.files.importing import is_problem
    from vamp_recon.jobs.run import Order, run_job

    # A Dask worker's memory may be unlike this machine's, so each finds its own default.
    reading = options.read_options(given, None if given["scheduler"] else given["workers"])
    asked: dict[str, Any] = {name: given[name] for name in Order.__dataclass_fields__ if name in given}
    asked["threads"] = threads
    unsaid = given | {"noise_var": None} | dict.fromkeys(repeated := config.import_options_in_use())
    raw = None
    # A config's import options do not apply to a problem file.
    if not is_problem(import_options.request_for(source, unsaid), needs_operator=bool(repeated)):
        raw = import_options.request_for(source, given | {"noise_var": None})
        for line in config.reminders(repeated):
            say(line)
    order = Order(split_name(source)[0], output, settings, reading, other_inputs=config.files(), raw=raw, **asked)
    is_new, exports = run_job(order, stopper, Meter)
    if not is_new:
        say(f"{output} is already complete")
    status = report(output, given["as_json"])
    for path in exports.write(output, is_new):
        say(f"Wrote {path}")
    stopper.finish()
    return status
