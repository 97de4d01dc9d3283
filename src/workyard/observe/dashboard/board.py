"""The runs that one dashboard shows. Every method blocks, and they take turns."""

import contextlib
import threading
import time
from collections.abc import Iterator

from msgspec import Struct

from workyard.display import view
from workyard.model.status import Snapshot
from workyard.observe.dashboard.details import RunDetails, TimeSpent
from workyard.observe.dashboard.saved import Saved, save
from workyard.observe.dashboard.task_view import OutputPiece, OutputPlace, TaskView
from workyard.observe.index.search import TaskFilter, TaskPage
from workyard.observe.index.timeline import Window
from workyard.observe.metrics import exposition
from workyard.observe.runs import NoSuchRun, ObservedRun, every_run, look_at, open_run
from workyard.observe.watch import RunSummary, RunWatch

_LISTING_S = 5.0
_MOST_WATCHED = 20
_MOST_DETAILED = 2


class Listing(Struct):
    keys: list[str]
    """For each row, what to ask for. Names alone may repeat."""
    table: view.Grid


class Board:
    """One run, whose key is empty; or with no name, all that `workyard status` would list."""

    def __init__(self, name: str | None, catalog: str | None) -> None:
        self._catalog = catalog
        self._only = None if name is None else open_run(name, catalog)
        self._lock = threading.RLock()
        self._seen: dict[str, tuple[ObservedRun, Snapshot]] = {}
        self._watches: dict[str, RunWatch] = {}
        self._detailed: dict[str, RunDetails] = {}
        self._listed_at = -_LISTING_S
        self._look()

    def _look(self) -> dict[str, tuple[ObservedRun, Snapshot]]:
        if time.monotonic() - self._listed_at < (0 if self._only else _LISTING_S):
            return self._seen
        if self._only:
            self._seen = {"": (self._only, self._only.snapshot(workers=False))}
        else:
            self._seen = {}
            for run, snapshot in look_at(every_run(self._catalog)):
                key = view.one_line(run.name)
                where = view.one_line(f"@{snapshot.run.host}:{snapshot.run.port}")
                self._seen[key + where if key in self._seen else key] = run, snapshot
        self._listed_at = time.monotonic()
        return self._seen

    def listing(self) -> Listing | None:
        if self._only:
            return None
        with self._lock:
            seen = self._look()
            return Listing(
                list(seen), view.grid([view.run_row(run.name, it, run.state) for run, it in seen.values()])
            )

    def _watch(self, key: str) -> RunWatch:
        watch = self._watches.pop(key, None)
        if watch is None:
            if not (found := self._look().get(key)):
                raise NoSuchRun(f"there is no run called {key!r}")
            watch = RunWatch(found[0])
        self._watches[key] = watch
        if len(self._watches) > _MOST_WATCHED:
            self._watches.pop(next(iter(self._watches))).run.close()
        return watch

    def picture(self, key: str) -> RunSummary:
        with self._lock:
            return self._watch(key).picture()

    @contextlib.contextmanager
    def _details(self, key: str) -> Iterator[RunDetails]:
        """They take memory for each task, so only those of the last few runs are kept."""
        with self._lock:
            run = self._watch(key).run
            details = self._detailed.pop(key) if key in self._detailed else RunDetails(run)
            details.run, self._detailed[key] = run, details
            if len(self._detailed) > _MOST_DETAILED:
                del self._detailed[next(iter(self._detailed))]
            yield details

    def read_on(self, key: str) -> float:
        with self._details(key) as details:
            return details.read_on()

    def tasks(self, key: str, wanted: TaskFilter) -> TaskPage:
        with self._details(key) as details:
            return details.tasks(wanted)

    def csv(self, key: str, wanted: TaskFilter, start: int) -> tuple[str, int | None]:
        with self._details(key) as details:
            return details.csv(wanted, start)

    def time_spent(self, key: str, window: Window) -> TimeSpent:
        with self._details(key) as details:
            return details.time_spent(window)

    def task(self, key: str, task: str) -> TaskView:
        with self._details(key) as details:
            return details.task(task).view()

    def output(self, key: str, place: OutputPlace) -> OutputPiece:
        with self._details(key) as details:
            return details.task(place.id).output(place)

    def metrics(self) -> bytes:
        with self._lock:
            return exposition(
                (key or run.name, snapshot, run.state in ("running", "listed"))
                for key, (run, snapshot) in self._look().items()
            )

    def saved(self, key: str) -> Saved:
        """Of several runs, an empty key means the only live one, or else the latest."""
        with self._lock:
            watch = self._watch(key) if key or self._only else RunWatch(open_run(None, self._catalog))
            return save(watch.picture(), RunDetails(watch.run))
