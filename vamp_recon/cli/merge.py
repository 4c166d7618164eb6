"""`vamp-recon merge`."""

from pathlib import Path

import click

from vamp_recon.cli import options


@click.command("merge")
@click.argument("shards", type=options.FILE, nargs=-1, required=True)
@options.output("result file")
@options.json_flag
def command(shards: tuple[Path, ...], output: Path, force: bool, as_json: bool) -> int:
    """Join the results of `run --shard` into one."""
    from vamp_recon.cli.summary import report
    from vamp_recon.jobs.merge import merge

    merge(shards, output, force)
    return report(output, as_json)
