"""`vamp-recon run`."""

import re
from pathlib import Path
from typing import Any

import click

from vamp_recon.cli import options
from vamp_recon.cli.options import FILE, Finite, option


def _shard(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)) or not int(match[1]) < int(match[2]) <= 10**6:
        raise click.BadParameter(f"{text!r} must be I/N, with I from 0 to N − 1.")
    return int(match[1]), int(match[2])


@click.command("run")
@click.argument("problem", type=FILE)
@options.output("result file")
@options.algorithm
@option("--holdout", type=float, default=0.0, metavar="F", help="Keep this share of y aside, and log holdout_error.")
@options.reading
@option("--shard", metavar="I/N", callback=_shard, help="Run only part I of N of a batch, counting from 0.")
@option("--workers", type=click.IntRange(1, 4096), default=1, help="Processes for a batch, which share the threads.")
@option("--scheduler", metavar="ADDRESS", help="Send the items to this Dask scheduler.")
@option("--resume", is_flag=True, help="Carry on from the checkpoint, if there is one.")
@option("--save-every", type=Finite(min=0), default=20.0, metavar="SECONDS", help="Between checkpoints.  [default: 20]")
@option("--log-jsonl", type=FILE, help="Append each row of the log to this file, as a line of JSON.")
@options.json_flag
def command(problem: Path, output: Path, **given: Any) -> int:
    """Reconstruct the signal that PROBLEM measures."""
    from vamp_recon.cli.stopping import Stopper

    stopper, settings = Stopper(), options.settings(given)
    threads = max(1, options.thread_count(given) // given["workers"])
    if given["scheduler"]:
        threads = given["threads"] or 1  # this machine's CPUs say nothing of a Dask worker's
    options.bound_libraries(threads)

    from vamp_recon.cli.run_job import run_job
    from vamp_recon.cli.summary import report

    run_job(problem, output, settings, threads, given, stopper)
    stopper.finish()
    return report(output, given["as_json"])
