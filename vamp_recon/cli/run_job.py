"""The body of `vamp-recon run`: check everything, run what is left to run, and publish the result."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from vamp_recon.cli import options
from vamp_recon.cli.console import Meter, say
from vamp_recon.cli.loading import settle
from vamp_recon.cli.stopping import Stopper
from vamp_recon.errors import InputError
from vamp_recon.files.output import check_target
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.files.result_file import Contents, ResultFile, write_result
from vamp_recon.jobs import worker
from vamp_recon.jobs.executors import open_pool
from vamp_recon.jobs.job import Job, describe, differences, fingerprint, shard_items
from vamp_recon.jobs.runner import Runner
from vamp_recon.recon.driver import Progress
from vamp_recon.settings import Settings


def run_job(
    problem: Path, output: Path, settings: Settings, threads: int, given: dict[str, Any], stopper: Stopper
) -> None:
    workers, scheduler, force, resume = (given[name] for name in ("workers", "scheduler", "force", "resume"))
    if scheduler and workers > 1:
        raise InputError("--workers and --scheduler are alternatives; pass one")
    inputs = [problem, *filter(None, [given["schedule"]]), *options.config_files()]
    check_target(output, force or resume, inputs)
    reading = options.read_options(given, workers)
    # Workers load the matrix for themselves, so this process only looks through it.
    own_reading = replace(reading, max_memory=1) if scheduler or workers > 1 else reading
    with redirect_stdout(sys.stderr), ProblemFile(problem, own_reading) as file:  # users' code may print
        inputs += file.source.paths
        check_target(output, force or resume, inputs)
        items = shard_items(file, given["shard"])
        log_jsonl = _checked_log(given["log_jsonl"], [*inputs, output])
        settings = settle(settings, file, given["schedule"])
        job = Job(problem.absolute(), output.absolute(), settings, reading, threads, "", given["save_every"], log_jsonl)
        record = describe(job, file, given["shard"], {"workers": workers, "scheduler": scheduler})
        job = replace(job, fingerprint=fingerprint(record))
        if resume and output.exists() and _is_complete(output, record, force):
            say(f"{output} is already complete")
            return
        with job.checkpoint.claimed(resume, force):
            worker.adopt(job, file)
            _solve(job, file, items, workers, scheduler, stopper)
            results = map(job.checkpoint.result, items)
            write_result(output, Contents(record, items, file.is_batch), results, force, job.checkpoint.folder)
            stopper.finish()
            job.checkpoint.discard()


def _checked_log(path: Path | None, others: list[Path]) -> Path | None:
    if path is None:
        return None
    if path.resolve() in (other.resolve() for other in others):
        raise InputError(f"--log-jsonl {path} is the input or the output; choose another file")
    try:
        with path.open("ab"):
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as earlier:
                    if earlier.read(1) != b"{":
                        raise InputError(
                            f"--log-jsonl {path} holds something other than JSON lines; choose another file"
                        )
    except OSError as error:
        raise InputError(f"--log-jsonl {path} cannot be written ({error.strerror})") from error
    return path.absolute()


def _is_complete(output: Path, record: dict[str, Any], force: bool) -> bool:
    """Whether the output is this job's own result. If it is anything else, only --force may replace it."""
    try:
        with ResultFile(output) as earlier:
            unlike = differences(earlier.settings, record) + ["shard"] * (
                earlier.settings.get("shard") != record["shard"]
            )
        reason = f"differs in {', '.join(unlike)}"
    except InputError:
        unlike, reason = ["everything"], "is not a result"
    if unlike and not force:
        raise InputError(f"{output} exists and {reason}; pass --force to replace it")
    return not unlike


def _solve(job: Job, file: ProblemFile, items: range, workers: int, scheduler: str | None, stopper: Stopper) -> None:
    finished = job.checkpoint.finished()
    left = [item for item in items if item not in finished]
    meter = Meter("item", len(items), len(items) - len(left)) if file.is_batch else Meter("iteration")

    def watch(progress: Progress) -> None:
        for row in progress.log[-1:]:
            meter.advance(f"{row['denoiser']}, variance {row['var_to_denoiser']:.3g}", len(progress.log))

    with meter, open_pool(workers, scheduler) as pool:
        runner = Runner(job, pool, None if file.is_batch or scheduler or workers > 1 else watch)
        stopper.save = runner.stop
        statuses = set()
        for status in runner.statuses(left):
            statuses.add(status)
            if file.is_batch:
                meter.advance()
        stopper.save = None
    if statuses == {"failed"} and len(left) == file.items:  # then the fault is in the input, not in an item
        message = job.checkpoint.result(0).message
        job.checkpoint.discard()
        raise InputError(f"every item failed. Item 0: {message}")
