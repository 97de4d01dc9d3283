"""Choose which tasks' large arguments and code the run keeps after they have ended, for `workyard replay`."""

import threading
from collections.abc import Callable

from workyard.blobs.store import SPOOL, replace_blobs
from workyard.client.session.handle import TaskHandle
from workyard.client.session.pending_requests import OnAnswer
from workyard.model.data import Blob, Data
from workyard.model.task import Task
from workyard.wire.requests import KeepForReplay, Query

_FAILED_TASKS = 100
_OTHER_BYTES = 64 << 20
_SETTLE_S = 10.0


class ReplayBlobs:
    def __init__(self, request: Callable[[Query, OnAnswer], None]) -> None:
        self._request = request
        self._kept: set[bytes] = set()
        self._failures_left, self._bytes_left = _FAILED_TASKS, _OTHER_BYTES
        self._last_spec = 0
        self._answered = threading.Event()
        self._answered.set()

    def see(self, handles: list[TaskHandle], written: int) -> None:
        """Call this before tasks that have ended let go of their blobs. `written` counts the session's."""
        if written == len(self._kept):
            return
        chosen: list[Blob] = []
        for handle in handles:
            result = handle.result
            if result and result.detail and result.detail.outcome and result.attempt and self._failures_left:
                self._failures_left -= 1
                chosen += self._keep(self._new_blobs(handle))
            elif handle.task and handle.task.extra and handle.task.extra.parts and not handle.spec.function:
                pass  # A piece of a stream, which may be endless.
            elif self._bytes_left > 0 and (
                handle.spec.id != self._last_spec or ((task := handle.task) and task.extra and _own(task))
            ):
                self._last_spec, blobs = handle.spec.id, self._new_blobs(handle)
                # One huge task does not use up the others' room.
                if (size := sum(blob.size for blob in blobs)) <= _OTHER_BYTES:
                    self._bytes_left -= size
                    chosen += self._keep(blobs) if self._bytes_left >= 0 else ()
        if chosen:
            self._answered = answered = threading.Event()
            # The request holds the blobs, so their files stay until it is answered.
            self._request(KeepForReplay(chosen), lambda _: answered.set())

    def settle(self) -> None:
        """Call this before closing the session, which deletes its arguments."""
        self._answered.wait(_SETTLE_S)

    def _new_blobs(self, handle: TaskHandle) -> list[Blob]:
        spec, own = handle.spec, _own(handle.task) if handle.task else []
        found: dict[bytes, Blob] = {}
        replace_blobs([spec.function, spec.modules, own], lambda blob: found.setdefault(blob.digest, blob))
        return [it for it in found.values() if it.key.startswith(SPOOL) and it.digest not in self._kept]

    def _keep(self, blobs: list[Blob]) -> list[Blob]:
        self._kept.update(blob.digest for blob in blobs)
        return blobs


def _own(task: Task) -> list[Data]:
    if not (extra := task.extra):
        return []
    return [*extra.parts, *(entry.data for given in extra.inputs or () for entry in given.entries)]
