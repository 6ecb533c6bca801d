"""Getting the next batch ready while the processor works on this one."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

from captioner.errors import CaptionerError

T = TypeVar("T")
L = TypeVar("L")
R = TypeVar("R")

THREADS = min(4, os.cpu_count() or 1)  # each may hold a whole decoded photo


def ahead(
    load: Callable[[T], R], items: Iterable[T], depth: int, threads: int = THREADS
) -> Iterator[R]:
    """`map`, in threads, holding at most `depth` results that have not been asked for."""
    pool = ThreadPoolExecutor(threads)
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


def loaded_ahead(
    load: Callable[[T], L], items: Iterable[T], depth: int
) -> Iterator[L | CaptionerError]:
    """A failure gives its error in place."""
    return ahead(partial(attempt, load), items, depth)


def in_batches(
    work: Callable[[list[L]], Iterable[R]], loaded: Iterator[L | CaptionerError], size: int
) -> Iterator[R | CaptionerError]:
    """Each item's result, or the error that stood in its place."""
    while batch := list(islice(loaded, size)):
        good = [outcome for outcome in batch if not isinstance(outcome, CaptionerError)]
        results = iter(work(good) if good else [])
        for outcome in batch:
            yield outcome if isinstance(outcome, CaptionerError) else next(results)


def attempt(load: Callable[[T], R], item: T) -> R | CaptionerError:
    try:
        return load(item)
    except CaptionerError as error:
        # Their frames hold the photo in a cycle, which only the garbage collector would free.
        error.__traceback__ = error.__context__ = None
        return error
