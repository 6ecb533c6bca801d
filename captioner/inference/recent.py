"""A result's grounding, which is worked out only if someone asks for it."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")

KEPT = 64  # photos


class Recent(Generic[T]):
    """Keeps the latest values. A list of results would otherwise hold every photo's features."""

    def __init__(self) -> None:
        self.values: OrderedDict[object, T] = OrderedDict()
        self.lock = threading.Lock()

    def keep(self, value: T, again: Callable[[], T]) -> Callable[[], T]:
        """Returns a way to get the value, which calls `again` once it has been dropped."""
        key = object()
        self._store(key, value)
        return partial(self._get, key, again)

    def _get(self, key: object, again: Callable[[], T]) -> T:
        if (value := self.values.get(key)) is None:
            self._store(key, value := again())
        return value

    def _store(self, key: object, value: T) -> None:
        with self.lock:
            self.values[key] = value
            if len(self.values) > KEPT:
                self.values.popitem(last=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()  # a lock cannot be copied


class Later(Generic[T]):
    """Calls its function once, when it is first called. A copy holds the value and no model."""

    value: T

    def __init__(self, compute: Callable[[], T]) -> None:
        self.compute: Callable[[], T] | None = compute

    def __call__(self) -> T:
        if compute := self.compute:
            self.value, self.compute = compute(), None
        return self.value

    def __getstate__(self) -> dict[str, Any]:
        return {"value": self(), "compute": None}
