"""Notice a program that writes one file again for each task, when inputs are read only at dispatch."""

import os
import stat
import time
from collections.abc import Sequence

from workyard.client.session.handle import TaskHandle
from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import BadInput
from workyard.model.task import Input
from workyard.model.units import show_path

_FRESH_S = 0.1
"""A file's time is coarse, so one that was just written is known by its content."""
_LEAST_KEPT = 1024

_Look = tuple[tuple[int, int], int | None]


class WaitingInputs:
    def __init__(self) -> None:
        self._last: dict[bytes, tuple[_Look, TaskHandle]] = {}
        self._prune_at = _LEAST_KEPT

    def check(self, handle: TaskHandle, inputs: Sequence[Input]) -> None:
        """Raises BadInput if one has changed under a task that has yet to start."""
        for given in inputs:
            if given.path and (look := _look_at(given.path)):
                before, reader = self._last.get(given.path, (look, handle))
                if _differ(before, look) and _is_waiting(reader):
                    raise BadInput(
                        f"{show_path(given.path)} has changed since {reader.name} was submitted, "
                        "and that task may not have read it yet",
                        hint="give each task a file of its own, or the content: inputs={NAME: b'...'}",
                    )
                self._last[given.path] = look, handle
        if len(self._last) > self._prune_at:
            self._last = {path: last for path, last in self._last.copy().items() if not last[1].result}
            self._prune_at = max(_LEAST_KEPT, 2 * len(self._last))


def _is_waiting(handle: TaskHandle) -> bool:
    future = handle.tag
    return not handle.result and future is not None and not (future.done() or future.running())


def _differ(before: _Look, now: _Look) -> bool:
    part = 0 if before[1] is None or now[1] is None else 1
    return before[part] != now[part]


def _look_at(path: bytes) -> _Look | None:
    try:
        status, content = os.stat(path), None
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size <= INLINE_LIMIT and time.time() - status.st_mtime < _FRESH_S:
            with open(path, "rb") as file:
                content = hash(file.read())
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns), content
