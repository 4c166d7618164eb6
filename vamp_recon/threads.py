"""One thread budget for the process.

Work is cut into pieces that do not depend on the budget, and joined in order, so the number of
threads never changes a bit of the result.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

from vamp_recon.limits import cpu_limits

Piece = TypeVar("Piece")
Outcome = TypeVar("Outcome")

_POOL_NAME = "vamp-recon-budget"
_count = 1
_pool: ThreadPoolExecutor | None = None


def available() -> int:
    """The CPUs that this process may use, which on a cluster are fewer than the machine has."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *cpu_limits()])


def count() -> int:
    """The threads that the caller may use: only its own, if it is one of the pool's."""
    return 1 if threading.current_thread().name.startswith(_POOL_NAME) else _count


@contextmanager
def budget(threads: int) -> Iterator[None]:
    """Let `in_order` and the FFTs use this many threads. BLAS splits its sums by thread count, so it keeps to one."""
    global _count, _pool
    before = _count, _pool
    with ThreadPoolExecutor(threads, _POOL_NAME) as pool, _libraries(len(sys.modules)).limit(limits=1):
        _count, _pool = threads, pool if threads > 1 else None
        try:
            yield
        finally:
            _count, _pool = before


@lru_cache(1)
def _libraries(_: int) -> Any:
    """Finding them is slow, so it is only done again once more modules have been imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def lent() -> AbstractContextManager[Any]:
    """The budget's threads, for BLAS in a user's own code."""
    return _libraries(len(sys.modules)).limit(limits=_count) if _count > 1 else nullcontext()


def pieces(length: int) -> list[slice]:
    """One for each thread, for work whose values do not depend on how it is cut."""
    size = -(-length // count())
    return [slice(start, start + size) for start in range(0, length, size)]


def in_order(work: Callable[[Piece], Outcome], pieces: Sequence[Piece]) -> Iterator[Outcome]:
    """`map`, on the budget's threads; or, for a single piece or within one, on the caller's."""
    return _pool.map(work, pieces) if _pool and count() > 1 and len(pieces) > 1 else map(work, pieces)
