"""Where in a journal each task is mentioned, so that its history is read without going through the rest."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from workyard.journal.directory import RunDirectory
from workyard.model.records import Record

_NEIGHBOURS_SHIFT = 5
"""Tasks with neighbouring ids share one list, since they share most of their records."""


class RecordPlaces:
    def __init__(self, directory: RunDirectory) -> None:
        self._directory = directory
        self._offsets: defaultdict[int, array[int]] = defaultdict(lambda: array("q"))

    def note(self, offset: int, ids: Iterable[int]) -> None:
        """A reader that starts at `offset` comes first to a record about these tasks."""
        noted = None
        for task_id in ids:
            if (group := task_id >> _NEIGHBOURS_SHIFT) != noted:
                self._offsets[noted := group].append(offset)

    def records(self, ids: Collection[int]) -> Iterator[Record]:
        """In the journal's order. Some are only about their neighbours."""
        lists = (self._offsets.get(task_id >> _NEIGHBOURS_SHIFT, ()) for task_id in ids)
        reader = self._directory.reader()
        for offset in sorted({offset for offsets in lists for offset in offsets}):
            reader.offset = offset
            if record := next(reader.read(), None):
                yield record
