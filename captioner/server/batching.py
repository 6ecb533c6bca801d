"""One thread runs the models, on the photos of all the clients that ask for the same thing."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, NamedTuple, Protocol, TypeVar

TURN = 32  # photos: two of the model's batches, so that one is decoded while the other is run

R = TypeVar("R")  # what the model gives
A = TypeVar("A")  # what the client gets
R_co = TypeVar("R_co", covariant=True)


class Work(Protocol[R_co]):
    """Gives a result for each photo. Photos whose work is equal share one call."""

    def __call__(self, photos: Sequence[bytes]) -> Iterable[R_co]: ...


class _Job(NamedTuple, Generic[R, A]):
    work: Work[R]
    photo: bytes
    render: Callable[[R], A]
    future: Future[A]


class Batcher(Generic[R, A]):
    """No photo waits for company: a batch is whatever arrived while the last one ran."""

    def __init__(self) -> None:
        self._waiting: dict[Future[A], _Job[R, A]] = {}  # oldest first
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, "models")  # torch fills the cores

    def submit(self, work: Work[R], photo: bytes, render: Callable[[R], A]) -> Future[A]:
        """Cancel the future to take the photo out of the queue."""
        future: Future[A] = Future()
        with self._lock:
            self._waiting[future] = _Job(work, photo, render, future)
        future.add_done_callback(self._forget)
        self._worker.submit(self._take_turn)
        return future

    def _forget(self, future: Future[A]) -> None:
        with self._lock:
            del self._waiting[future]

    def _take_turn(self) -> None:
        if jobs := [job for job in self._oldest() if job.future.set_running_or_notify_cancel()]:
            _run(jobs)

    def _oldest(self) -> list[_Job[R, A]]:
        """The photo that has waited longest, and those that can go with it."""
        with self._lock:
            jobs = [*self._waiting.values()]
        return [job for job in jobs if job.work == jobs[0].work][:TURN]


def _run(jobs: list[_Job[R, A]]) -> None:
    try:
        for job, result in zip(jobs, jobs[0].work([job.photo for job in jobs]), strict=True):
            job.future.set_result(job.render(result))
    except Exception as error:
        if len(jobs) == 1:
            jobs[0].future.set_exception(error)
    for job in jobs:  # one at a time after a failure, so that it is only its own photo's
        if not job.future.done():
            _run([job])
