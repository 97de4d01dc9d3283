"""Results, and the blobs that they name, from the end of an attempt until the manager has journaled it."""

from collections.abc import Container, Sequence
from operator import attrgetter

from workyard.model.data import Blob
from workyard.model.result import Detail, Result
from workyard.worker.cache import Cache, Hold
from workyard.worker.slot.outbox import blobs_left

_id_of = attrgetter("id")


class Results:
    def __init__(self, cache: Cache) -> None:
        self.by_id: dict[int, Result] = {}
        self._cache = cache
        self._holds: dict[int, Hold] = {}

    def adopt_blobs(self, results: list[Result], directory: bytes) -> None:
        """Take from a slot's directory whatever blobs these results name."""
        if naming := [result for result in results if result.detail and _names_blobs(result.detail)]:
            left = blobs_left(directory)
            for result in naming:
                self._holds[result.id] = self._cache.adopt(left.get(result.id, {}))

    def add(self, results: list[Result]) -> None:
        self.by_id.update(zip(map(_id_of, results), results, strict=True))

    def ack(self, ids: Sequence[int], attempts: Sequence[int]) -> None:
        by_id = self.by_id
        for task, attempt in zip(ids, attempts, strict=False):
            result = by_id.pop(task, None)
            if result is not None and result.attempt > attempt:
                by_id[task] = result
        if self._holds:
            for task in self._holds.keys() & ids:
                if task not in by_id:
                    del self._holds[task]

    def drop(self, ids: Container[int]) -> None:
        self.by_id = {task: result for task, result in self.by_id.items() if task not in ids}
        self._holds = {task: hold for task, hold in self._holds.items() if task not in ids}


def _names_blobs(detail: Detail) -> bool:
    if type(detail.stdout) is Blob or type(detail.stderr) is Blob:
        return True
    if not detail.parts and not detail.outputs:
        return False
    outputs = (entry.data for entries in detail.outputs for entry in entries)
    return any(type(data) is Blob for data in (*detail.parts, *outputs))
