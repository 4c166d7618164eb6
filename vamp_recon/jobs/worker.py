"""Solve one item of a job, wherever an executor puts it, and leave the outcome in the job's checkpoint."""

import json
import math
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress

import numpy as np

from vamp_recon import memory, threads
from vamp_recon.api import Reconstructor
from vamp_recon.errors import InputError
from vamp_recon.files.problem_file import ProblemFile
from vamp_recon.jobs.identity import Changed, InputWatch, code_digest
from vamp_recon.jobs.job import Job
from vamp_recon.recon.result import Result, as_columns
from vamp_recon.recon.selection.loop import SelectionState

_POLL_SECONDS = 0.1
_one_at_a_time = threading.Lock()  # the thread budget and the open problem belong to the whole process
_opened: dict[str, tuple[ProblemFile, Reconstructor, InputWatch]] = {}


class _Abandoned(Exception):
    """The item was stopped, and its state saved."""


def adopt(job: Job, file: ProblemFile) -> None:
    """Use this open file for the job, and drop any earlier job's."""
    while _opened:
        _opened.popitem()[1][0].close()
    _opened[job.token] = file, Reconstructor(job.settings, job.threads, job.shared), InputWatch(file, job.identity)


def failure(message: str) -> Result:
    return Result(np.zeros(0), "failed", math.nan, as_columns([]), message)


def _append_line(job: Job, state: SelectionState) -> None:
    """Each iteration of each candidate, as it ends."""
    progress = state.current
    if job.log_jsonl is None or not state.has_iterated or progress.status == "diverged":
        return
    row = progress.log[-1] | {"candidate": len(state.outcomes)}
    row |= {"score": progress.history.scores[-1]} if progress.history.scores else {}
    line = {name: value if isinstance(value, str) or math.isfinite(value) else None for name, value in row.items()}
    # One appending write a line, so that workers do not interleave. The result does not depend on it.
    with suppress(OSError), job.log_jsonl.open("ab", buffering=0) as file:
        file.write(f"{json.dumps(line)}\n".encode())


def _open(job: Job) -> None:
    """Read the job's input in a process that has not yet, and make sure that it gets what the job was made for."""
    file = ProblemFile(job.problem, job.reading)
    if code_digest(file, job.settings, job.reading.operator) != job.identity.code_digest:
        file.close()
        raise Changed("your operator or denoiser acts otherwise on a worker than it did when the job began")
    adopt(job, file)


def _compute(job: Job, item: int, on_iteration: Callable[[SelectionState], None]) -> Result:
    with _one_at_a_time, threads.budget(job.threads):
        if job.token not in _opened:
            _open(job)
        file, reconstruct, watch = _opened[job.token]
        watch.check()
        try:
            return reconstruct(file.problem(item), file.truth(item), item, on_iteration, job.checkpoint.progress(item))
        except _Abandoned:
            raise
        except Exception as error:
            if not file.is_batch:
                raise
            return failure(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")
        finally:
            watch.check()


def _keep_to_dask_limit() -> None:
    if dask := sys.modules.get("distributed"):
        with suppress(ValueError):  # this is no Dask worker
            memory.grant(dask.get_worker().memory_manager.memory_limit)


def solve_item(job: Job, item: int, watch: Callable[[SelectionState], None] | None = None) -> str:
    """Returns the item's status, or "stopped".

    The work runs in a second thread. This one saves its last finished iteration from time to time, and at
    once when told to stop, however long the current iteration takes.
    """
    if job.stop_file.exists():
        return "stopped"
    _keep_to_dask_limit()
    latest: list[SelectionState] = []
    abandoned = threading.Event()
    outcome: Future[Result] = Future()

    def on_iteration(progress: SelectionState) -> None:
        if abandoned.is_set():
            raise _Abandoned
        latest[:] = [progress]
        _append_line(job, progress)
        if watch:
            watch(progress)

    def work() -> None:
        try:
            outcome.set_result(_compute(job, item, on_iteration))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    saved_at = time.monotonic()
    try:
        while not wait([outcome], _POLL_SECONDS).done:
            stopping = job.stop_file.exists()
            if latest and (stopping or time.monotonic() - saved_at >= job.save_every):
                job.checkpoint.save_progress(item, latest.pop())
                saved_at = time.monotonic()
            if stopping:
                return "stopped"
    finally:
        abandoned.set()
    job.checkpoint.save_result(item, outcome.result())
    return outcome.result().status
