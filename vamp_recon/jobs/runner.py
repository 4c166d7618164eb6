"""Hand a job's items to a pool, and stop them in good order."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from itertools import islice

from vamp_recon.errors import Interrupted
from vamp_recon.jobs.executors import Pool
from vamp_recon.jobs.job import Job
from vamp_recon.jobs.worker import failure, solve_item
from vamp_recon.recon.selection.loop import SelectionState

_SAVING_SECONDS = 1.7


class Runner:
    def __init__(self, job: Job, pool: Pool, watch: Callable[[SelectionState], None] | None = None) -> None:
        """`watch` sees each iteration, and only works in this process."""
        self._job, self._pool, self._watch = job, pool, watch
        self._submitted: dict[Future[str], int] = {}

    def statuses(self, items: Sequence[int]) -> Iterator[str]:
        """Run the items, yielding each one's status as it finishes."""
        suspects: list[int] = []
        try:
            yield from self._run(items, self._pool.backlog, suspects if self._pool.shares_blame else None)
            yield from self._run(suspects, 1, None)  # alone, so that only the item at fault fails
        except BaseException as error:
            self.stop()
            if isinstance(error, CancelledError) or self._pool.is_lost():
                raise Interrupted(
                    "the Dask scheduler was lost or cancelled the work; add --resume to carry on"
                ) from error
            raise

    def _run(self, items: Sequence[int], at_once: int, suspects: list[int] | None) -> Iterator[str]:
        waiting = iter(items)
        while True:
            for item in islice(waiting, at_once - len(self._submitted)):
                self._submitted[self._pool.executor.submit(solve_item, self._job, item, self._watch)] = item
            if not self._submitted:
                return
            if self._pool.is_lost():
                raise CancelledError
            # The time-out lets this thread notice a signal that another thread received.
            for future in wait(self._submitted, 0.1, FIRST_COMPLETED).done:
                item = self._submitted.pop(future)
                if not isinstance(future.exception(), self._pool.crashes):
                    yield future.result()
                elif suspects is not None:
                    suspects.append(item)
                else:
                    self._job.checkpoint.save_result(
                        item, failure("its worker died each time, perhaps for lack of memory")
                    )
                    yield "failed"

    def stop(self) -> None:
        """Have every item under way saved. This may be called from a signal handler."""
        deadline = time.monotonic() + _SAVING_SECONDS
        with suppress(OSError):
            self._job.stop_file.touch()
        while time.monotonic() < deadline and not all(future.done() for future in list(self._submitted)):
            time.sleep(0.01)
