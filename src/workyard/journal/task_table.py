"""What a journal says of each task. Unfinished ones are in memory, and finished ones in a nameless file.

If task 5 failed, and a resume ran it again as task 2.5, the two share one entry: `first` is 5, and the rest
describes 2.5.
"""

import functools
import itertools
import tempfile
import threading
import weakref
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from workyard.journal.ids import IdTable
from workyard.model.data import Stamp
from workyard.model.result import Result
from workyard.model.task import Spec, Task


class TaskEntry(Struct, gc=False):
    """A task and its reruns. All but `first` is about the latest of them."""

    first: int
    spec: Spec
    task: Task
    worker: str = ""
    """Where its last attempt ran, unless that attempt is known to have come to nothing."""
    attempt: int = 0
    inputs: list[Stamp] | None = None
    before: list[Stamp] | None = None
    result: Result | None = None
    files: list[Stamp] | None = None


_Stamps = list[Stamp] | None
_Stored = tuple[int, Task, str, int, _Stamps, _Stamps, Result | None, _Stamps]
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[_Stored]).decode

_PAGE = 32
"""Entries are written and read this many at a time, since neighbours are usually wanted together."""
_PAGES_CACHED = 64
_FILE_FROM_BYTES = 4 << 20


class TaskTable:
    """By the id of each entry's latest task. One thread may change entries in memory while another reads."""

    def __init__(self, specs: Mapping[int, Spec], scratch: Path | None) -> None:
        self.in_memory: dict[int, TaskEntry] = {}
        """The unfinished entries, and the finished ones that have not been put away."""
        self._specs = specs
        self._count = 0
        self._places = IdTable()
        self._pages = _PageFile(scratch)
        self._page = functools.lru_cache(_PAGES_CACHED)(self._pages.read)

    def __len__(self) -> int:
        return self._count

    def __contains__(self, task_id: int) -> bool:
        return task_id in self.in_memory or task_id in self._places

    def __iter__(self) -> Iterator[TaskEntry]:
        """In no set order."""
        in_memory = self.in_memory.copy()
        yield from in_memory.values()
        for task_id, _ in self._places.items():
            if task_id not in in_memory and (entry := self.get(task_id)):
                yield entry

    def get(self, task_id: int) -> TaskEntry | None:
        if entry := self.in_memory.get(task_id):
            return entry
        if (place := self._places.get(task_id, None)) is None:
            return None
        first, task, worker, attempt, inputs, before, result, files = self._page(place // _PAGE)[
            place % _PAGE
        ]
        return TaskEntry(first, self._specs[task.spec], task, worker, attempt, inputs, before, result, files)

    def to_change(self, task_id: int) -> TaskEntry | None:
        if entry := self.get(task_id):
            self.in_memory[task_id] = entry
        return entry

    def add(self, entry: TaskEntry) -> None:
        task_id = entry.task.id
        self._count += not (task_id in self.in_memory or task_id in self._places)
        self.in_memory[task_id] = entry

    def discard(self, task_id: int) -> None:
        self._count -= task_id in self
        self.in_memory.pop(task_id, None)
        self._places.discard(task_id)

    def put_away(self, ids: list[int]) -> None:
        entries = [entry for task_id in sorted(ids) if (entry := self.in_memory.pop(task_id, None))]
        for start in range(0, len(entries), _PAGE):
            page = entries[start : start + _PAGE]
            stored = [
                (a.first, a.task, a.worker, a.attempt, a.inputs, a.before, a.result, a.files) for a in page
            ]
            places = itertools.count(self._pages.write(stored) * _PAGE)
            self._places.update(zip([entry.task.id for entry in page], places, strict=False))


class _PageFile:
    def __init__(self, scratch: Path | None) -> None:
        self._file = tempfile.SpooledTemporaryFile(_FILE_FROM_BYTES, dir=str(scratch) if scratch else None)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        self._bounds = array("q", [0])

    def write(self, page: list[_Stored]) -> int:
        """Gives the page's number."""
        with self._lock:
            self._file.seek(self._bounds[-1])
            self._bounds.append(self._bounds[-1] + self._file.write(_encode(page)))
            return len(self._bounds) - 2

    def read(self, number: int) -> list[_Stored]:
        start, end = self._bounds[number : number + 2]
        with self._lock:
            self._file.seek(start)
            return _decode(self._file.read(end - start))
