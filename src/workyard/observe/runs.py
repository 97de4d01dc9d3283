"""One way to open a run, whether it is live, finished, or only listed in a catalog."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from workyard.catalog import registry
from workyard.catalog.dialect import Record
from workyard.client.session.loopback import LoopbackConnection
from workyard.display.progress import RunState, ending_of
from workyard.journal import directory as directories
from workyard.journal.checksums import Damaged
from workyard.journal.directory import RunDirectory
from workyard.model.errors import BadInput, Refused, Unreachable, say
from workyard.model.settings import RUNS
from workyard.model.status import RunInfo, Snapshot, TaskStatus, after_the_end
from workyard.wire.requests import GetStatus, ListTasks, Query

if TYPE_CHECKING:
    from workyard.client.session.connection import Connection, Target
    from workyard.observe.listed import ListedRun

_PATIENCE_S = 5.0
"""A manager that takes longer to connect or to give its status is silent."""
_REDIAL_S = 2.0


class NoSuchRun(Unreachable):
    """Neither a live manager nor a journal has that name."""


class ObservedRun:
    """Asks the manager while there is one, and otherwise reads what it left. It follows a resume."""

    def __init__(
        self,
        name: str,
        target: "Target | None" = None,
        directory: RunDirectory | None = None,
        listed: "ListedRun | None" = None,
    ) -> None:
        self.name, self.directory, self.listed = name, directory, listed
        self._target = target
        self._connection: Connection | LoopbackConnection | None = None
        self._dialled_at = -_REDIAL_S
        self._last: Snapshot | None = None
        self._answered = self._timed_out = False
        self._trouble: Exception | None = None

    @property
    def record(self) -> Record | None:
        """Its catalog record, if that is all there is to go by."""
        return self.listed.record if self.listed and not self._target else None

    @property
    def live(self) -> bool:
        if not self._connection and time.monotonic() - self._dialled_at >= _REDIAL_S:
            self._dial()
        return self._connection is not None

    def _dial(self) -> None:
        listed = _manager_of(self.directory) if self.directory else None
        if target := listed or self._target:
            began = time.monotonic()
            try:
                self._connection = _connect(target)
            except (Unreachable, Refused) as error:
                self._note_trouble(error, began)
            else:
                self.name, self._target = self._connection.run.name or self.name, target
                self.directory = _directory_of(self._connection.run) or self.directory
        self._dialled_at = time.monotonic()

    def _note_trouble(self, error: Exception, asked_at: float) -> None:
        """The host of a manager that has gone says so at once. A frozen one leaves the caller waiting."""
        self._trouble, self._timed_out = error, time.monotonic() - asked_at >= _PATIENCE_S

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float = 20.0) -> Any:
        if not self.live or not self._connection:
            raise Unreachable(f"{self.name} is not running{self._why_not()}", hint="workyard status")
        began = time.monotonic()
        try:
            return self._connection.ask(query, answer_type, timeout_s)
        except Unreachable as error:
            self._note_trouble(error, began)
            self.close()
            raise

    def _why_not(self) -> str:
        return f" ({self._trouble.args[0]})" if self._trouble else ""

    def ask_if_live(self, query: Query, answer_type: Any, timeout_s: float = 20.0) -> Any:
        with contextlib.suppress(Unreachable):
            return self.ask(query, answer_type, timeout_s)
        return None

    def snapshot(self, workers: bool = True) -> Snapshot:
        answer = self.ask_if_live(GetStatus(workers), Snapshot, _PATIENCE_S)
        self._answered = answer is not None
        self._last = answer or self._newest_left()
        if self._last is None:
            raise Unreachable(f"{self.name} does not answer{self._why_not()}, and has saved no status")
        return after_the_end(self._last) if self.state in ("died", "gone") else self._last

    def _newest_left(self) -> Snapshot | None:
        if self.listed and self.record:
            return self.listed.snapshot()
        saved, last = self.directory.checked_snapshot() if self.directory else None, self._last
        return last if last and (not saved or saved.at < last.at) else saved

    @property
    def state(self) -> RunState:
        """As of the last snapshot."""
        if self._answered:
            return "running"
        if self._last and self._last.run.ended_at is not None:
            return ending_of(self._last)
        if self.listed and self.record:
            return self.listed.state
        if self.directory:
            return "silent" if self.directory.seems_in_use() else "died"
        return "silent" if self._timed_out else "gone"

    def tasks(self, **which: Any) -> list[TaskStatus]:
        """The unfinished tasks of a live run, chosen as by ListTasks."""
        return self.ask_if_live(ListTasks(**which), list[TaskStatus]) or []

    def categories(self) -> list[str]:
        return [category.name for category in self.snapshot(workers=False).categories]

    def category(self, name: str) -> str:
        """The name, once it is known not to be a slip."""
        if name not in (known := self.categories()):
            raise BadInput(
                f"{self.name} has no category {name!r}; there are: {', '.join(map(repr, known[:20]))}"
            )
        return name

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection, self._dialled_at = None, -_REDIAL_S

    def __enter__(self) -> "ObservedRun":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# The catalog and asyncio are imported where they are used, since a look at a run on this host needs neither.
def _connect(target: "Target") -> "Connection | LoopbackConnection":
    if isinstance(target, RunInfo) and (connection := LoopbackConnection.open(target, _PATIENCE_S)):
        return connection
    from workyard.client.session.connection import Connection

    return Connection(target, timeout_s=_PATIENCE_S)


def _in_catalogs(catalog: str | None, name: str | None = None) -> list["ListedRun"]:
    from workyard.observe.listed import listed_runs

    return listed_runs(catalog, name)


def _manager_of(directory: RunDirectory) -> RunInfo | None:
    place = os.path.realpath(directory.path)
    return next(
        (run for run in registry.managers() if run.directory and os.path.realpath(run.directory) == place),
        None,
    )


def _directory_of(run: RunInfo) -> RunDirectory | None:
    directory = RunDirectory(Path(run.directory))
    return directory if run.directory and os.path.exists(directory.journal) else None


def _place(run: ObservedRun) -> str | None:
    return os.path.realpath(run.directory.path) if run.directory else None


def _of_manager(run: RunInfo) -> ObservedRun:
    return ObservedRun(run.name or f"{run.host}:{run.port}", run, _directory_of(run))


def _of_directory(directory: RunDirectory) -> ObservedRun:
    return ObservedRun(directory.path.name, directory=directory)


def _of_listed(listed: "ListedRun") -> ObservedRun:
    return ObservedRun(listed.name, listed=listed)


def open_run(name: str | None, catalog: str | None = None) -> ObservedRun:
    """`name` may also be a run's directory, or HOST:PORT. None picks the obvious run.

    A live run of that name comes first, then this directory's journal, then the catalog. Naming a
    catalog looks there alone.
    """
    if name is None:
        return _obvious(catalog)
    if not catalog and (run := _own(name)):
        return run
    from workyard.catalog.discovery import from_record

    listed = next(iter(_in_catalogs(catalog, name)), None)
    if not listed:
        where = "the catalog" if catalog else f"your live runs or in {RUNS}/ here"
        raise NoSuchRun(f"there is no run called {name!r} in {where}", hint="workyard status lists the runs")
    found = from_record(listed.record)
    for host, port in found.addresses if found and found.native and "endtime" not in listed.record else ():
        if (run := ObservedRun(name, f"{host}:{port}", listed=listed)).live and run.name == name:
            return run
        run.close()
    return _of_listed(listed)


def _own(name: str) -> ObservedRun | None:
    here = RunDirectory(Path(name) if "/" in name else Path(RUNS, name))
    journaled = _of_directory(here) if os.path.exists(here.journal) else None
    if journaled and (journaled.live or "/" in name):
        return journaled
    if ":" in name:
        return ObservedRun(name, name)
    listed = [_of_manager(run) for run in registry.managers() if run.name == name]
    listed = [run for run in listed if not (journaled and _place(run) == _place(journaled))]
    if found := next((run for run in listed if run.live), journaled or next(iter(listed), None)):
        return found
    elsewhere = RunDirectory(registry.remembered(name).resolve())
    return ObservedRun(name, directory=elsewhere) if os.path.exists(elsewhere.journal) else None


def _obvious(catalog: str | None) -> ObservedRun:
    runs = every_run(catalog, with_catalog=bool(catalog))
    chosen = [run for run in runs if run.live or run.record] or runs[:1]
    for run in runs:
        if chosen != [run]:
            run.close()
    if not chosen:
        raise NoSuchRun(f"there is no live run, and none in {RUNS}/ here")
    if len(chosen) > 1:
        raise BadInput(f"name one of the runs: {', '.join(run.name for run in chosen[:20])}")
    return chosen[0]


def every_run(catalog: str | None = None, with_catalog: bool = True) -> list[ObservedRun]:
    """Your live runs, this directory's others, newest first, and then the catalog's."""
    runs: list[ObservedRun] = []
    managers = [] if catalog else registry.managers()
    if not catalog:
        runs = [_of_manager(run) for run in managers]
        places = set(map(_place, runs))
        runs += [
            _of_directory(it) for it in directories.runs(Path()) if os.path.realpath(it.path) not in places
        ]
    if with_catalog:
        try:
            listed = _in_catalogs(catalog)
        except Unreachable as error:
            if catalog:
                raise
            say(str(error))
            listed = []
        saved = (run.directory.snapshot() for run in runs if listed and run.directory)
        own = [*managers, *(last.run for last in saved if last)]
        runs += [_of_listed(it) for it in listed if not any(map(it.is_or_precedes, own))]
    return runs


def look_at(runs: Iterable[ObservedRun]) -> list[tuple[ObservedRun, Snapshot]]:
    """Ask all at once, so that one dead host delays the rest only once."""
    from concurrent.futures import ThreadPoolExecutor

    def look(run: ObservedRun) -> Snapshot | None:
        with run, contextlib.suppress(Unreachable):
            try:
                return run.snapshot(workers=False)
            except Damaged as error:
                say(str(error))
        return None

    runs = list(runs)
    with ThreadPoolExecutor(16) as threads:
        return [(run, seen) for run, seen in zip(runs, threads.map(look, runs), strict=True) if seen]
