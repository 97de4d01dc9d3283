"""The runs that one dashboard shows. Every method blocks, and they take turns."""

import threading
import time

from msgspec import Struct

from workyard.model.status import Snapshot
from workyard.model.task import parse_id
from workyard.observe import explain, view
from workyard.observe.metrics import exposition
from workyard.observe.runs import NoSuchRun, ObservedRun, every_run, look_at, open_run
from workyard.observe.task_history import task_histories
from workyard.observe.watch import RunSummary, RunWatch

_LISTING_S = 5.0
_MOST_WATCHED = 20


class Listing(Struct):
    keys: list[str]
    """For each row, what to ask for. Names alone may repeat."""
    table: view.Grid


class Saved(Struct):
    """The answers that a saved page has instead of a server. They are about one run."""

    at: float
    picture: RunSummary
    tasks: dict[str, str]


class Board:
    """One run, whose key is empty; or with no name, all that `workyard status` would list."""

    def __init__(self, name: str | None, catalog: str | None) -> None:
        self._catalog = catalog
        self._only = None if name is None else open_run(name, catalog)
        self._lock = threading.RLock()
        self._seen: dict[str, tuple[ObservedRun, Snapshot]] = {}
        self._watches: dict[str, RunWatch] = {}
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

    def task(self, key: str, task: str) -> str:
        with self._lock:
            return explain.report_text(explain.report_task(self._watch(key).run, parse_id(task)))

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
            picture = watch.picture()
            return Saved(time.time(), picture, self._examples(watch.run, picture))

    def _examples(self, run: ObservedRun, picture: RunSummary) -> dict[str, str]:
        ids = {parse_id(group["example"]) for group in picture.failures}
        if not (ids and run.directory):
            return {}
        found = task_histories(run.directory, ids).items()
        reports = [
            explain.report_task_history(run.directory, task_history, task_id)
            for task_id, task_history in found
        ]
        return {report.id: explain.report_text(report) for report in reports}
