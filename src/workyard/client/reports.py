"""The values that one task has reported, for any number of readers."""

import concurrent.futures
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from workyard.client.failures import TaskFailed
from workyard.pickling.loading import load_pieces

_KEPT = 20_000
_KEPT_BYTES = 64 << 20


class Reports:
    """It is one of its future's waiters, and shares that future's lock."""

    def __init__(self, lock: "threading.RLock") -> None:
        self._changed = threading.Condition(lock)
        self._kept: deque[list[bytes]] = deque()
        self._count = self._bytes = 0

    def add(self, pieces: list[bytes]) -> None:
        with self._changed:
            self._kept.append(pieces)
            self._count += 1
            self._bytes += sum(map(len, pieces))
            while len(self._kept) > _KEPT or self._bytes > _KEPT_BYTES:
                self._bytes -= sum(map(len, self._kept.popleft()))
            self._changed.notify_all()

    def add_result(self, _: object) -> None:
        self._changed.notify_all()

    add_exception = add_cancelled = add_result

    def read(self, name: str, is_done: Callable[[], bool], timeout: float | None) -> Iterator[Any]:
        position = 0
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: position < self._count or is_done(), timeout):  # noqa: B023
                    raise concurrent.futures.TimeoutError(f"{name} has reported nothing new")
                if position == self._count:
                    return
                position = max(position, self._count - len(self._kept))
                pieces = self._kept[position - self._count]
            position += 1
            try:
                value = load_pieces(pieces, lambda blob: b"")
            except Exception as error:
                raise TaskFailed(f"a report of {name} cannot be loaded here: {error}") from error
            yield value
