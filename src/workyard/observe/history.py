"""A run over time, folded from its journal into a size that does not grow with its tasks."""

from collections import deque
from collections.abc import Callable

from msgspec import Struct

from workyard.journal.directory import RunDirectory
from workyard.journal.search import of_kind
from workyard.model.records import Began, Noted, Record, Sampled, WorkerJoined, WorkerLeft
from workyard.model.status import Snapshot

_MOST_SAMPLES = 600
_MOST_DEPARTED = 5000
_WANTED = of_kind(Began, Sampled, WorkerJoined, WorkerLeft, Noted)


class WorkerConnection(Struct):
    """One connection of one worker."""

    worker: str
    host: str
    cores: int
    joined_at: float
    left_at: float | None = None
    why: str = ""
    quarantined_for: str = ""


class RunHistory:
    def __init__(self, directory: RunDirectory | None) -> None:
        self._directory = directory
        self._started_at: float | None = None
        self._clear()

    def _clear(self) -> None:
        self._reader = self._directory.reader() if self._directory else None
        self.samples: list[Sampled] = []
        self.notes: deque[Noted] = deque(maxlen=50)
        self._departed: deque[WorkerConnection] = deque(maxlen=_MOST_DEPARTED)
        self._present: dict[str, WorkerConnection] = {}
        self._spacing_s = self._last_at = 0.0

    @property
    def stays(self) -> list[WorkerConnection]:
        return sorted([*self._departed, *self._present.values()], key=lambda stay: stay.joined_at)

    def catch_up(self, snapshot: Snapshot, earlier: Callable[[], list[Sampled]] = list) -> None:
        """Without a journal, the history is that of the snapshots seen, after what `earlier` gives."""
        if not self._reader and self._started_at != snapshot.run.started_at:
            self._clear()
            self._started_at, self.samples = snapshot.run.started_at, earlier()
        if self._reader and self._reader.replaced():
            self._clear()
        for record in self._reader.read(sieve=_WANTED) if self._reader else ():
            self._add(record)
        if not self.samples or snapshot.at > self.samples[-1].at:
            self._sample(Sampled.of(snapshot))
        if not self._reader:
            self._compare_workers(snapshot)
        self._mark_quarantined(snapshot)

    def _mark_quarantined(self, snapshot: Snapshot) -> None:
        """Of a worker that left unseen, only its host's record tells."""
        workers = {worker.offer.worker: worker for worker in snapshot.workers}
        for stay in self.stays:
            if worker := workers.get(stay.worker):
                stay.quarantined_for = worker.reason if worker.state == "quarantined" else ""
            else:
                stay.quarantined_for = stay.quarantined_for or snapshot.bad_hosts.get(stay.host, "")

    def _compare_workers(self, snapshot: Snapshot) -> None:
        workers = {worker.offer.worker: worker for worker in snapshot.workers}
        for name in self._present.keys() - workers.keys():
            self._leave(name, snapshot.at, "left")
        for name in workers.keys() - self._present.keys():
            self._add(WorkerJoined(workers[name].joined_at, workers[name].offer, ""))

    def _add(self, record: Record) -> None:
        if isinstance(record, Sampled):
            self._sample(record)
        elif isinstance(record, WorkerJoined):
            offer = record.offer
            self._leave(offer.worker, record.at, "lost")
            self._present[offer.worker] = WorkerConnection(
                offer.worker, offer.host, int(offer.resources.cores), record.at
            )
        elif isinstance(record, WorkerLeft):
            self._leave(record.worker, record.at, record.why)
        elif isinstance(record, Noted):
            self.notes.append(record)
        elif isinstance(record, Began):
            for worker in list(self._present):
                self._leave(worker, self._last_at, "manager_ended")
            if self.samples:
                # A plot holds a value until the next, but nothing ran between the two managers.
                last = self.samples[-1]
                waiting = last.waiting + last.running
                self._sample(Sampled(last.at, waiting, 0, last.succeeded, last.failed, 0, 0, 0))
        self._last_at = record.at

    def _leave(self, worker: str, at: float, why: str) -> None:
        if stay := self._present.pop(worker, None):
            stay.left_at, stay.why = at, why
            self._departed.append(stay)

    def _sample(self, sample: Sampled) -> None:
        """The last sample is always the newest. Older ones thin out as the run grows."""
        samples = self.samples
        while samples and samples[-1].at >= sample.at:
            samples.pop()
        if len(samples) > 1 and samples[-1].at - samples[-2].at < self._spacing_s:
            samples.pop()
        samples.append(sample)
        if len(samples) > _MOST_SAMPLES:
            samples[:] = [*samples[:-1:2], sample]
            self._spacing_s = (sample.at - samples[0].at) / len(samples)
