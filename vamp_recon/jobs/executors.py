"""Where items run: in this process, in spawned ones, or on a Dask cluster. Each is a `concurrent.futures` executor."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from vamp_recon.errors import InputError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
_DASK_BACKLOG = 1000  # items handed to the scheduler at once, and so the most workers that one job keeps busy


@dataclass(frozen=True)
class Pool:
    executor: Executor
    backlog: int  # how many items to keep submitted
    crashes: tuple[type[BaseException], ...] = ()  # what it raises for an item that keeps killing its worker
    shares_blame: bool = False  # it raises that for the items that were waiting on the same worker, too
    is_lost: Callable[[], bool] = lambda: False


def _prepare_process() -> None:
    """Leave stopping to the parent, which a scheduler's signal reaches too, and never outlive it."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.stdout = sys.stderr  # stdout is for the summary alone
    parent = multiprocessing.parent_process()
    assert parent is not None

    def follow_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


class _SeparateProcesses(ThreadPoolExecutor):
    """One spawned process for each thread, so that a killed one costs only its own item, which is tried again."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        # After a stop, multiprocessing's tracker frees the queues that were left, and need not say so.
        sys.warnoptions.append("ignore:resource_tracker:UserWarning")
        self._processes: dict[int, ProcessPoolExecutor] = {}

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **_: Any) -> Future[Any]:
        return super().submit(self._call, function, arguments, 1)

    def _call(self, function: Callable[..., Any], arguments: tuple[Any, ...], retries: int) -> Any:
        thread = threading.get_ident()
        if thread not in self._processes:  # spawned, because a fork after threads have run can deadlock
            self._processes[thread] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process)
        try:
            return self._processes[thread].submit(function, *arguments).result()
        except BrokenExecutor:
            self._processes.pop(thread).shutdown()
            if not retries:
                raise
        return self._call(function, arguments, retries - 1)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait, cancel_futures=cancel_futures)
        for process in self._processes.values():
            process.shutdown(wait)


@contextmanager
def open_pool(workers: int, scheduler: str | None) -> Iterator[Pool]:
    if scheduler is None:
        with _SeparateProcesses(workers) if workers > 1 else ThreadPoolExecutor(1) as executor:
            yield Pool(executor, 2 * workers, (BrokenExecutor,))
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise InputError("--scheduler needs Dask; install vamp-recon with its [dask] extra") from error
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {scheduler} ({error})") from error
    logging.disable(logging.ERROR)  # Dask and its event loop log tracebacks for what we report ourselves
    with client:
        executor = client.get_executor(pure=False)
        yield Pool(executor, _DASK_BACKLOG, (KilledWorker,), True, lambda: client.status != "running")
