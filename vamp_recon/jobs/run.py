"""A whole job: check everything, run what is left to run, and publish the result."""

import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from vamp_recon.api import Reconstructor
from vamp_recon.containers.inputs import Inputs
from vamp_recon.containers.output import check_target
from vamp_recon.containers.paths import relative_name
from vamp_recon.errors import InputError, OutputError
from vamp_recon.files.export import format_of
from vamp_recon.files.export.outline import Outline
from vamp_recon.files.importing import import_problem
from vamp_recon.files.problem_file import ProblemFile, ReadOptions
from vamp_recon.files.result_file import Contents, ResultFile, write_result
from vamp_recon.instruments.request import Request
from vamp_recon.jobs import worker
from vamp_recon.jobs.checkpoint import Checkpoint
from vamp_recon.jobs.executors import open_pool
from vamp_recon.jobs.exports import Exports
from vamp_recon.jobs.identity import code_files, identify
from vamp_recon.jobs.job import Job, describe, differences, fingerprint, shard_items
from vamp_recon.jobs.runner import Runner
from vamp_recon.jobs.settling import settle
from vamp_recon.recon.result import Result
from vamp_recon.recon.selection.loop import SelectionState
from vamp_recon.settings import Settings


@dataclass(frozen=True)
class Order:
    """What `vamp-recon run` was asked for."""

    problem: Path
    output: Path
    settings: Settings
    reading: ReadOptions
    threads: int
    other_inputs: list[Path]
    schedule: Path | None
    shard: tuple[int, int] | None
    workers: int
    scheduler: str | None
    force: bool
    resume: bool
    save_every: float
    log_jsonl: Path | None
    exports: tuple[Path, ...]
    raw: Request | None = None  # where the source is not a problem file

    @property
    def runs_here(self) -> bool:
        return self.scheduler is None and self.workers == 1


class Stopper(Protocol):
    save: Callable[[], None] | None  # to be called on a signal

    def finish(self) -> None: ...


class Meter(Protocol):
    def advance(self, detail: str = "", done: int | None = None) -> None: ...


MeterMaker = Callable[[str, int | None, int], AbstractContextManager[Meter]]  # of (unit, total, done)


def run_job(order: Order, stopper: Stopper, meter_for: MeterMaker) -> tuple[bool, Exports]:
    """Returns whether there was anything left to do, and the exports, which are yet to be written."""
    output, force, resume = order.output, order.force, order.resume
    if order.scheduler and order.workers > 1:
        raise InputError("--workers and --scheduler are alternatives; pass one")
    inputs = Inputs([order.problem, *filter(None, [order.schedule]), *order.other_inputs])
    check_target(output, force or resume, inputs | order.raw.inputs if order.raw else inputs)
    for path in order.exports:
        format_of(path)
    # Workers load the matrix for themselves, so this process only looks through it.
    own_reading = order.reading if order.runs_here else replace(order.reading, max_memory=1)
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # users' code may print
        file = stack.enter_context(ProblemFile(stack.enter_context(_problem_path(order)), own_reading))
        inputs |= order.raw.inputs if order.raw else file.inputs
        inputs |= Inputs(code_files(order.settings, order.reading.operator))
        check_target(output, force or resume, inputs)
        items = shard_items(file, order.shard)
        job, record = _job_for(order, file, inputs)
        contents = Contents(record, items, file.is_batch)
        outline = Outline(contents.shape_for(file.signal_shape), file.space, file.geometry, file.least_itemsize)
        outputs = [output, *filter(None, [order.log_jsonl])]
        exports = Exports(order.exports, replace(outline, is_shard=len(items) < file.items), outputs, force)
        earlier = _own_result(output, record, force, stack) if resume and output.exists() else None
        exports.check(inputs, earlier)
        _check_log(order.log_jsonl, inputs)
        kept = {} if earlier is None else _sound_positions(earlier)
        if earlier is not None and len(kept) == len(items):
            return False, exports

        def result_of(item: int) -> Result:
            return earlier.result(kept[item]) if earlier and item in kept else job.checkpoint.result(item)

        with job.checkpoint.claimed(resume, force, file.path):
            job = _with_shared_choice(job, file)
            worker.adopt(job, file)
            finished = job.checkpoint.finished() | kept.keys()
            left = [item for item in items if item not in finished]
            counts = (
                ("slab" if file.slabs else "item", len(items), len(items) - len(left))
                if file.is_batch
                else ("iteration", None, 0)
            )
            with meter_for(*counts) as meter:
                _solve(order, job, file, left, stopper, meter)
            write_result(output, contents, map(result_of, items), force or bool(earlier), job.checkpoint.folder)
            if not order.exports:
                stopper.finish()
            job.checkpoint.discard()
    return True, exports


@contextmanager
def _problem_path(order: Order) -> Iterator[Path]:
    """A raw scan is imported into the checkpoint's folder, where workers can read it and nothing outlasts the job."""
    if order.raw is None:
        yield order.problem
        return
    folder = Checkpoint(order.output, "").folder
    path = folder / f"imported-{secrets.token_hex(8)}.h5"
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise OutputError(f"{folder} could not be made: {error.strerror}") from error
    try:
        import_problem(order.raw, path, force=False, is_kept=False)
        yield path
    finally:
        path.unlink(missing_ok=True)
        with suppress(OSError):
            folder.rmdir()


def _job_for(order: Order, file: ProblemFile, inputs: Inputs) -> tuple[Job, dict[str, Any]]:
    settings = settle(order.settings, file, order.schedule)
    identity = identify(file, settings, order.reading.operator)
    paths, log_jsonl = (file.path.absolute(), order.output.absolute()), order.log_jsonl and order.log_jsonl.absolute()
    job = Job(*paths, settings, order.reading, order.threads, identity, "", order.save_every, log_jsonl)
    origin = {
        "input": relative_name(order.problem, order.output),
        "inputs": inputs.record(order.output),
        "import": order.raw and order.raw.record(order.output),
        "workers": order.workers,
        "scheduler": order.scheduler,
    }
    record = describe(job, file, order.shard, origin)
    return replace(job, fingerprint=fingerprint(record)), record


def _with_shared_choice(job: Job, file: ProblemFile) -> Job:
    """One choice serves all slabs, so that they leave no seam. It is made where the volume is typical of its signal."""
    if not file.slabs or job.settings.algorithm != "cg-vamp":
        return job
    if (shared := job.checkpoint.choice()) is None:
        planes = file.typical_planes
        shared = Reconstructor(job.settings, job.threads).choose(file.slab_problem(planes.start, planes.stop))
        note = f"the prior and the noise level were chosen on planes {planes[0]} to {planes[-1]}"
        job.checkpoint.save_choice(shared := replace(shared, notes=(note, *shared.notes)))
    return replace(job, shared=shared)


def _check_log(path: Path | None, inputs: Inputs) -> None:
    if path is None:
        return
    if path in inputs:
        raise InputError(f"--log-jsonl {path} is an input; choose another file")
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


def _own_result(output: Path, record: dict[str, Any], force: bool, stack: ExitStack) -> ResultFile | None:
    """The output, if it is this job's own result. If it is anything else, only --force may replace it."""
    try:
        earlier = stack.enter_context(ResultFile(output))
        unlike = differences(earlier.settings, record) + ["shard"] * (earlier.settings.get("shard") != record["shard"])
        reason = f"differs in {', '.join(unlike)}"
    except InputError:
        unlike, reason = ["everything"], "is not a result"
    if unlike and not force:
        raise InputError(f"{output} exists and {reason}; pass --force to replace it")
    return None if unlike else earlier


def _sound_positions(result: ResultFile) -> dict[int, int]:
    """Where it holds each item that did not fail. One that diverged would only do so again."""
    return {item: at for at, item in enumerate(result.items) if result.statuses[at] != "failed"}


def _solve(order: Order, job: Job, file: ProblemFile, items: list[int], stopper: Stopper, meter: Meter) -> None:
    def watch(progress: SelectionState) -> None:
        for row in progress.log[-1:] if progress.has_iterated else ():
            meter.advance(f"{row['denoiser']}, variance {row['var_to_denoiser']:.3g}")

    with open_pool(order.workers, order.scheduler) as pool:
        runner = Runner(job, pool, watch if order.runs_here and not file.is_batch else None)
        stopper.save = runner.stop
        statuses = set()
        for status in runner.statuses(items):
            statuses.add(status)
            if file.is_batch:
                meter.advance()
        stopper.save = None
    if statuses == {"failed"} and len(items) == file.items:  # then the fault is in the input, not in an item
        message = job.checkpoint.result(0).message
        job.checkpoint.discard()
        raise InputError(f"every item failed. Item 0: {message}")
