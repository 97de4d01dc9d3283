"""Give each worker its own range of the numbers that `{%}` stands for."""

from collections.abc import Callable, Container

from workyard.journal.run_state import RunState
from workyard.manager.peers.link import WorkerLink
from workyard.model.records import Record, SlotsGiven
from workyard.model.resources import Allocation

_UNKNOWN_SLOTS = 100_000
"""A relay's cores grow as its workers join, and tasks that ask for no core have no bound."""


class SlotNumbers:
    """A worker whose tasks have outlived an earlier manager keeps its range for `wait_s`, to come back in."""

    def __init__(
        self,
        connected: Container[str],
        run_state: RunState,
        clock: Callable[[], float],
        record: Callable[[Record], None],
        wait_s: float,
    ) -> None:
        self._connected, self._clock, self._record = connected, clock, record
        unfinished = run_state.entries.in_memory.values() if run_state.slots else ()
        self._awaited = {entry.worker for entry in unfinished if not entry.result} - run_state.local_workers
        self._awaited_until = clock() + wait_s
        self._ranges: dict[str, list[SlotsGiven]] = {
            worker: given for worker, given in run_state.slots.items() if worker in self._awaited
        }
        """The last is current. Tasks may still be running in the others."""

    def before(self, link: WorkerLink, allocation: Allocation) -> int:
        """Where the worker's range starts. If it has none that is large enough, it takes the lowest free."""
        cores, each = link.offer.resources.cores, min(allocation.cores, 1)
        size = _UNKNOWN_SLOTS if link.offer.largest or not each else max(1, round(cores / each))
        own = self._ranges.get(link.name, [])
        if own and own[-1].end - own[-1].start >= size:
            return own[-1].start
        start = self._lowest_free(size)
        if own:
            link.specs.clear()  # They hold the old start.
        self._record(given := SlotsGiven(self._clock(), link.name, start, start + size))
        self._ranges[link.name] = [*own, given]
        return start

    def _lowest_free(self, size: int) -> int:
        awaited = self._awaited if self._clock() < self._awaited_until else ()
        self._ranges = {
            name: given for name, given in self._ranges.items() if name in self._connected or name in awaited
        }
        start = 0
        for taken, end in sorted((one.start, one.end) for given in self._ranges.values() for one in given):
            start = max(start, end) if taken < start + size else start
        return start
