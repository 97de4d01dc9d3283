"""Remove the files that mark submitters' directories, for clients that left without doing so."""

from collections.abc import Callable, Iterable

from workyard.model.records import Record, Submitted
from workyard.model.task import SESSION_SHIFT, Origin, Spec
from workyard.system.shared_directory import unmark


class MarkerCleanup:
    def __init__(self, earlier: Iterable[Spec]) -> None:
        self._sessions: dict[Origin, int] = {}
        self.with_functions: set[int] = set()
        """The sessions that have submitted any."""
        self._note(earlier)

    def see(self, record: Record) -> None:
        if type(record) is Submitted:
            self._note(record.specs)

    def _note(self, specs: Iterable[Spec]) -> None:
        for spec in specs:
            if spec.function:
                self.with_functions.add(spec.id >> SESSION_SHIFT)
            if spec.origin and spec.origin.marker:
                self._sessions[spec.origin] = spec.id >> SESSION_SHIFT

    def remove(self, is_connected: Callable[[int], bool]) -> None:
        """Only once no task is left to resume. A client that is still there may need its own again."""
        for origin, session in self._sessions.copy().items():
            if not is_connected(session):
                unmark(origin)
                self._sessions.pop(origin, None)
