"""Getting the next batch ready while the processor works on this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")

THREADS = min(4, os.cpu_count() or 1)  # each may hold a whole decoded photo


class Inputs(Protocol):
    """A split's cached features, pixels or sentences."""

    def __len__(self) -> int: ...

    def batch(self, items: Sequence[int], epoch: int = 0) -> "Tensor": ...


def ahead(load: Callable[[T], R], items: Iterable[T], depth: int) -> Iterator[R]:
    """`map`, in threads, holding at most `depth` results that have not been asked for."""
    pool = ThreadPoolExecutor(THREADS)
    waiting: deque[Future[R]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(load, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
