"""Join the shards of a batch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vamp_recon.errors import InputError
from vamp_recon.files.result_file import Contents, ResultFile, write_result
from vamp_recon.jobs.job import differences
from vamp_recon.recon.result import Result


def _record(path: Path) -> dict[str, Any]:
    with ResultFile(path) as file:
        if not file.settings.get("shard"):
            raise InputError(f"{path} is not a shard; shards come from `run --shard I/N`")
        return file.settings


def merge(paths: Sequence[Path], output: Path, force: bool) -> None:
    shards = sorted(((_record(path), path) for path in paths), key=lambda shard: shard[0]["shard"])
    (first, first_path), count = shards[0], shards[0][0]["shard"][1]
    for record, path in shards:
        if unlike := differences(first, record) + ["the number of shards"] * (record["shard"][1] != count):
            raise InputError(f"{path} does not match {first_path}: they differ in {', '.join(unlike)}")
    times = Counter(record["shard"][0] for record, _ in shards)
    if repeated := [
        f"{record['shard'][0]}/{count} in {path}" for record, path in shards if times[record["shard"][0]] > 1
    ]:
        raise InputError(f"shards are repeated: {', '.join(repeated)}")
    if missing := [f"{index}/{count}" for index in range(count) if index not in times]:
        raise InputError(f"shards are missing: {', '.join(missing)}")

    def results() -> Iterator[Result]:
        for _, path in shards:
            with ResultFile(path) as file:
                yield from map(file.result, range(len(file.items)))

    write_result(output, Contents({**first, "shard": None}, range(first["items"]), True), results(), force)
