"""All that `top` and the dashboard show of one run, looked up again and again at little cost to it."""

import time

from msgspec import Struct

from workyard.display import view
from workyard.model.errors import printable
from workyard.model.records import Noted, Sampled
from workyard.model.status import Snapshot
from workyard.observe.doctor import DoctorReport, diagnose
from workyard.observe.history import RunHistory, WorkerConnection
from workyard.observe.runs import ObservedRun

_LEAST_GAP_S = 0.9
_LONGEST_GAP_S = 20.0
_SHARE_OF_TIME = 0.03
_MOST_ROWS = 200


class TimeZone(Struct):
    """That of the times in a summary's texts, so that a browser elsewhere can use it too."""

    name: str
    offset_s: int


class RunSummary(Struct, kw_only=True):
    overview: view.Overview
    doctor: DoctorReport
    at: float
    zone: TimeZone
    categories: view.Grid
    workers: view.Grid
    tasks: view.Grid
    """Some of those that are running."""
    failures: list[view.Row]
    samples: list[Sampled]
    stays: list[WorkerConnection]
    notes: list[Noted]


class RunWatch:
    def __init__(self, run: ObservedRun) -> None:
        self.run = run
        self._history = RunHistory(run.directory)
        self._picture: RunSummary | None = None
        self._fresh_until = 0.0

    def picture(self) -> RunSummary:
        """The slower a run is to describe, the longer a picture of it is kept."""
        if self._picture is None or time.monotonic() >= self._fresh_until:
            began = time.monotonic()
            snapshot = self.run.snapshot()
            is_live = self.run.state == "running"
            running = self.run.tasks(state="running", limit=_MOST_ROWS) if is_live else []
            gap_s = (time.monotonic() - began) / _SHARE_OF_TIME if self._picture and is_live else 0
            self._picture = self._draw(snapshot, [view.live_row(task, snapshot.at) for task in running])
            self._fresh_until = began + min(max(_LEAST_GAP_S, gap_s), _LONGEST_GAP_S)
        return self._picture

    def _draw(self, snapshot: Snapshot, running: list[view.Row]) -> RunSummary:
        run, history, now = self.run, self._history, time.localtime()
        history.catch_up(snapshot, run.listed.samples if run.listed else list)
        return RunSummary(
            overview=view.overview(snapshot, run.state),
            doctor=diagnose(snapshot, run.state, run.record),
            zone=TimeZone(now.tm_zone, now.tm_gmtoff),
            at=snapshot.run.ended_at or snapshot.at,
            categories=view.grid(view.category_rows(snapshot), _MOST_ROWS),
            workers=view.grid(view.worker_rows(snapshot) if run.state == "running" else [], _MOST_ROWS),
            tasks=view.grid(sorted(running, key=lambda row: -row["run_s"])),
            failures=view.failure_rows(snapshot)[:50],
            samples=list(history.samples),
            stays=history.stays,
            notes=[Noted(note.at, printable(note.text)) for note in history.notes],
        )
