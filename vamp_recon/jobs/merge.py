"""Join the shards of a batch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vamp_recon.containers.output import check_target
from vamp_recon.containers.paths import moved_name, relative_name
from vamp_recon.errors import InputError
from vamp_recon.files.result_file import Contents, ResultFile, inputs_of_results, write_result
from vamp_recon.jobs.job import differences
from vamp_recon.recon.result import Result


def _record(path: Path, output: Path) -> dict[str, Any]:
    """With the files that it names as seen from the output."""
    with ResultFile(path) as file:
        if not file.settings.get("shard"):
            raise InputError(f"{path} is not a shard; shards come from `run --shard I/N`")
        record, folders = file.settings, (path.resolve().parent, output.resolve().parent)
        if raw := record.get("import"):
            raw["files"] = {name: moved_name(text, *folders) for name, text in raw["files"].items()}
        return record | {"input": relative_name(folders[0] / record["input"], output)}


def merge(paths: Sequence[Path], output: Path, force: bool) -> None:
    inputs = inputs_of_results(paths)
    check_target(output, force, inputs)
    shards = sorted(((_record(path, output), path) for path in paths), key=lambda shard: shard[0]["shard"])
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

    record = {**first, "shard": None, "inputs": inputs.record(output)}
    write_result(output, Contents(record, range(first["items"]), True), results(), force)
