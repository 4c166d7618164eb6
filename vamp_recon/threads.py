"""One thread budget for the process.

Work is cut into pieces that do not depend on the budget, and joined in order, so the number of
threads never changes a bit of the result.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from typing import Any, TypeVar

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
def budget(threads: int) -> Iterator[None]:
    """Let `in_order` and the FFTs use this many threads. BLAS splits its sums by thread count, so it keeps to one."""
    global _count, _pool
    before = _count, _pool
    with ThreadPoolExecutor(threads) as pool, _libraries(len(sys.modules)).limit(limits=1):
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


def in_order(work: Callable[[Piece], Outcome], pieces: Iterable[Piece]) -> Iterator[Outcome]:
    """`map`, on the budget's threads. `work` must not call this again."""
    return _pool.map(work, pieces) if _pool else map(work, pieces)
