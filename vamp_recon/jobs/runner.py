"""Hand a job's items to a pool, and stop them in good order."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from itertools import islice

from vamp_recon.jobs.executors import Pool
from vamp_recon.jobs.job import Job
from vamp_recon.jobs.worker import failure, solve_item
from vamp_recon.recon.driver import Progress

_SAVING_SECONDS = 1.7


class Runner:
    def __init__(self, job: Job, pool: Pool, watch: Callable[[Progress], None] | None = None) -> None:
        """`watch` sees each iteration, and only works in this process."""
        self._job, self._pool, self._watch = job, pool, watch
        self._submitted: dict[Future[str], int] = {}

    def statuses(self, items: Sequence[int]) -> Iterator[str]:
        """Run the items, yielding each one's status as it finishes."""
        waiting = iter(items)
        try:
            while True:
                for item in islice(waiting, self._pool.backlog - len(self._submitted)):
                    self._submitted[self._pool.executor.submit(solve_item, self._job, item, self._watch)] = item
                if not self._submitted:
                    return
                # The time-out lets this thread notice a signal that another thread received.
                for future in wait(self._submitted, 0.1, FIRST_COMPLETED).done:
                    yield self._status(future, self._submitted.pop(future))
        except BaseException:
            self.stop()
            raise

    def _status(self, future: Future[str], item: int) -> str:
        try:
            return future.result()
        except self._pool.crashes:
            self._job.checkpoint.save_result(item, failure("its worker died each time, perhaps for lack of memory"))
            return "failed"

    def stop(self) -> None:
        """Have every item under way saved. This may be called from a signal handler."""
        deadline = time.monotonic() + _SAVING_SECONDS
        with suppress(OSError):
            self._job.stop_file.touch()
        while time.monotonic() < deadline and not all(future.done() for future in list(self._submitted)):
            time.sleep(0.01)
