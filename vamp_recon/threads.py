"""One thread budget for the process.

Work is cut into pieces that do not depend on the budget, and joined in order, so the number of
threads never changes a bit of the result.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from vamp_recon.limits import cpu_limits

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

_count = 1
_pool: ThreadPoolExecutor | None = None


def available() -> int:
    """The CPUs that this process may use, which on a cluster are fewer than the machine has."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *cpu_limits()])


def count() -> int:
    return _count


@contextmanager
def budget(threads: int, threaded_blas: bool = False) -> Iterator[None]:
    """Let `in_order` and the FFTs use this many threads.

    BLAS splits its sums by thread count, so it keeps to one unless a user's own code may need more.
    """
    from threadpoolctl import threadpool_limits

    global _count, _pool
    before = _count, _pool
    with ThreadPoolExecutor(threads) as pool, threadpool_limits(threads if threaded_blas else 1):
        _count, _pool = threads, pool if threads > 1 else None
        try:
            yield
        finally:
            _count, _pool = before


def in_order(work: Callable[[Piece], Outcome], pieces: Iterable[Piece]) -> Iterator[Outcome]:
    """`map`, on the budget's threads. `work` must not call this again."""
    return _pool.map(work, pieces) if _pool else map(work, pieces)
