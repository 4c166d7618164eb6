"""python -m benchmarks.yardstick run OUT.json; python -m benchmarks.yardstick report OUT.json [OTHER.json ...]"""

import json
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from functools import cache, partial
from itertools import product
from pathlib import Path

import click

from benchmarks.yardstick.measure import Record, measure
from benchmarks.yardstick.problems import Family, families, is_set_aside
from benchmarks.yardstick.report import table
from vamp_recon.user_code import load_function


@click.group()
def main() -> None:
    """Measure the default choice of prior on hundreds of unlike problems."""


@cache
def _families(more: str | None) -> dict[str, Family]:
    return families() | (load_function(more)() if more else {})


def _measured(more: str | None, with_candidates: bool, problem: tuple[str, int]) -> Record:
    name, seed = problem
    return measure(name, _families(more)[name], seed, with_candidates)


@main.command()
@click.argument("output", type=click.Path(path_type=Path, dir_okay=False))
@click.option("--seeds", default="0,1,2", show_default=True)
@click.option("--match", default="", help="Only the families whose name has this regular expression.")
@click.option("--set-aside", is_flag=True, help="The third of the families that nothing is developed on.")
@click.option("--candidates", is_flag=True, help="Also run each candidate by name. It takes five times as long.")
@click.option("--more", metavar="MODULE:FUNCTION", help="It returns further families, by name.")
def run(output: Path, seeds: str, match: str, set_aside: bool, candidates: bool, more: str | None) -> None:
    """Write one record for each family and seed."""
    names = [name for name in _families(more) if re.search(match, name) and is_set_aside(name) == set_aside]
    with ProcessPoolExecutor() as pool:
        records = pool.map(partial(_measured, more, candidates), product(names, map(int, seeds.split(","))))
        output.write_text(json.dumps([asdict(each) for each in records]))


@main.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, exists=True))
def report(paths: tuple[Path, ...]) -> None:
    """Set the figures of several runs side by side."""
    click.echo(table({path.stem: [Record(**each) for each in json.loads(path.read_text())] for path in paths}))


if __name__ == "__main__":
    main()
