"""The tasks that pass a filter, a page at a time or as CSV."""

import contextlib
import csv
import io
import itertools
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct

from workyard.display import view
from workyard.model.errors import BadInput, printable
from workyard.model.failure_kinds import group_key
from workyard.model.spreadsheet import as_text
from workyard.model.status import TaskStatus
from workyard.model.task import parse_id, show_id
from workyard.observe.index.table import NO_ATTEMPT, FailureKind, RowState, TaskIndex

PAGE_ROWS = 100
_CSV_ROWS = 20_000
_MOST_WORDS = 20
_MOST_CHOICES = 2000
_COLUMNS = ("id", "state", "command", "category", "host", "attempts", "run_s", "memory_mb", "why")


class TaskFilter(Struct, frozen=True):
    """An empty field lets every task pass."""

    text: str = ""
    """Every word of it must be found."""
    state: str = ""
    category: str = ""
    host: str = ""
    failure: str = ""
    """A cause, a colon, and the summary of any one failure of the kind. It goes with `category`."""
    skipped: int = 0
    """How many come before the page."""


class Choice(Struct):
    value: str
    label: str
    category: str = ""


class TaskPage(Struct, kw_only=True):
    share_read: float
    is_journaled: bool
    total: int
    matches: int
    skipped: int
    table: view.Grid
    choices: dict[str, list[Choice]]
    """For each field of the filter but `text`."""
    failure: str
    """The filter's, as it is spelled among the choices."""


class TaskSearch:
    """The index, with what only a live manager knows: which tasks are running, as of `now`."""

    def __init__(self, index: TaskIndex, running: list[TaskStatus] | None, now: float) -> None:
        self._index, self._now = index, now
        self._pending = "unfinished" if running is None else "waiting"
        # The manager was asked first, so a task may have ended since.
        self._running = {index.row_of.get(it.id, 0): it for it in running or () if index.is_unfinished(it.id)}
        self._state_names = [
            self._pending,
            *(state.name.lower().replace("_", " ") for state in list(RowState)[1:]),
        ]

    def page(self, wanted: TaskFilter, ask: Callable[[list[int]], list[TaskStatus]]) -> TaskPage:
        """`ask` says why tasks are waiting."""
        index = self._index
        rows = self._matching(wanted, range(len(index.ids)))
        skipped = max(0, min(wanted.skipped, (len(rows) - 1) // PAGE_ROWS * PAGE_ROWS))
        shown: dict[int, view.Row] = {
            index.ids[row]: dict(zip(_COLUMNS, self._cells(row), strict=True))
            for row in rows[skipped : skipped + PAGE_ROWS]
        }
        waiting = [task_id for task_id, row in shown.items() if row["state"] == "waiting"]
        for task in ask(waiting) if waiting else ():
            shown[task.id]["why"] = task.why
        kinds = self._kinds(wanted)
        return TaskPage(
            share_read=index.share_read,
            is_journaled=bool(index.directory),
            total=len(index.ids) - index.states.count(RowState.REPLACED),
            matches=len(rows),
            skipped=skipped,
            table=view.grid(list(shown.values())),
            choices=self._choices(),
            failure=_failure_choice(kinds[0]).value if kinds else wanted.failure,
        )

    def csv(self, wanted: TaskFilter, start: int) -> tuple[str, int | None]:
        """The lines for some rows from `start` on, and where to go on, if anywhere."""
        text, end = io.StringIO(), min(start + _CSV_ROWS, len(self._index.ids))
        writer = csv.writer(text)
        if not start:
            text.write("\ufeff")  # Without it, Excel does not read UTF-8.
            writer.writerow(_COLUMNS)
        for row in sorted(self._matching(wanted, range(start, end))):
            task_id, *cells = self._cells(row)
            # As a number, task 1.10 would become task 1.1.
            task_id = "'" * ("." in task_id and task_id.endswith("0")) + task_id
            writer.writerow([task_id, *(as_text(printable(it)) if type(it) is str else it for it in cells)])
        return text.getvalue(), end if end < len(self._index.ids) else None

    def _matching(self, wanted: TaskFilter, span: range) -> Sequence[int]:
        """The cheaper tests come first."""
        index, rows = self._index, self._in_state(wanted.state, span)
        if wanted.failure:
            rows = _among(rows, {row for kind in self._kinds(wanted) for row in kind.rows})
        if wanted.host:
            unended = (row for row, host in self._unended_hosts() if host == wanted.host)
            rows = _among(rows, {*index.rows_by_host.get(wanted.host, ()), *unended})
        if category := wanted.category:
            specs = index.specs
            rows = [row for row in rows if specs[row].category == category]
        return self._with_text(rows, wanted.text)

    def _unended_hosts(self) -> Iterator[tuple[int, str]]:
        """Rows that are running, or were on a worker when their manager died."""
        index = self._index
        yield from ((row, index.host_of(task.worker)) for row, task in self._running.items())
        for task_id, placement in index.sent.items():
            row = index.row_of.get(task_id, None)
            if row is not None and self._state_names[index.states[row]] == "unfinished":
                yield row, placement.worker.host

    def _in_state(self, state: str, span: range) -> Sequence[int]:
        if state == "running":
            return sorted(row for row in self._running if row in span)
        passes = bytes(name == state if state else name != "replaced" for name in self._state_names)
        marks = self._index.states[span.start : span.stop].translate(passes.ljust(256, b"\0"))
        for row in self._running if state else ():
            if row in span:
                marks[row - span.start] = 0
        return list(itertools.compress(span, marks)) if 0 in marks else span

    def _with_text(self, rows: Sequence[int], text: str) -> Sequence[int]:
        """The task whose id is `text` comes first."""
        words, searched, found = set(text.lower().split()), self._index.searched, rows
        if len(words) > _MOST_WORDS:
            words = {text.lower().strip()}
        for word in sorted(words, key=len, reverse=True):
            found = [row for row in found if word in searched[row]]
        with contextlib.suppress(BadInput):
            if (named := self._index.row_of.get(parse_id(text), None)) is not None and named in rows:
                return [named, *(row for row in found if row != named)]
        return found

    def _kinds(self, wanted: TaskFilter) -> list[FailureKind]:
        cause, _, summary = wanted.failure.partition(":")
        return [
            kinds[key]
            for category, kinds in self._index.failures.items()
            if wanted.category in ("", category) and (key := group_key(kinds, cause, summary)) in kinds
        ]

    def _cells(self, row: int) -> tuple[str, str, str, str, str, int, float | None, float | None, str]:
        index, last = self._index, self._index.last_attempts[row]
        state, count = self._state_names[index.states[row]], index.attempt_counts[row]
        host, run_s, memory_mb = "", None, None
        if task := self._running.get(row):
            state, host, count = "running", index.host_of(task.worker), count + 1
            run_s = round(max(0.0, self._now - task.since), 1)
        elif state == "unfinished" and (placement := index.sent.get(index.ids[row])):
            host, count = placement.worker.host, count + 1
        elif last != NO_ATTEMPT:
            host, run_s = index.attempts.placements[last].worker.host, round(index.attempts.run_s[last], 6)
            memory_mb = round(index.attempts.memory_mb[last], 1) or None
        why = index.whys.get(row, "")
        why = f"earlier: {why}" if why and state not in ("failed", "not run") else why
        names = show_id(index.ids[row]), state, index.commands[row], index.specs[row].category, host
        return *names, count, run_s, memory_mb, why

    def _choices(self) -> dict[str, list[Choice]]:
        index = self._index
        counts = {"running": len(self._running)} | dict.fromkeys(self._state_names[:-1], 0)
        for state in list(RowState)[:-1]:
            counts[self._state_names[state]] += index.states.count(state)
        for row in self._running:
            counts[self._state_names[index.states[row]]] -= 1
        kinds = [kind for kinds in index.failures.values() for kind in kinds.values()]
        names = {
            "category": {spec.category for spec in index.specs_by_id.values()},
            "host": {*index.rows_by_host, *(host for _, host in self._unended_hosts())},
        }
        choices = {
            "state": [Choice(name, f"{name} ({count:,})") for name, count in counts.items() if count],
            "failure": [_failure_choice(kind) for kind in sorted(kinds, key=lambda kind: -len(kind.rows))],
            **{key: [Choice(name, view.one_line(name)) for name in sorted(it)] for key, it in names.items()},
        }
        return {key: listed[:_MOST_CHOICES] for key, listed in choices.items()}


def _among(rows: Sequence[int], allowed: set[int]) -> list[int]:
    return list(filter(allowed.__contains__, rows))


def _failure_choice(kind: FailureKind) -> Choice:
    return Choice(
        f"{kind.cause}:{kind.summary[:300]}", view.one_line(kind.summary or kind.cause), kind.category
    )
