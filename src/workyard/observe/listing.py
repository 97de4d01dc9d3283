"""The rows behind `workyard status`: of tasks, chosen by a filter, and as JSON."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from workyard.display.view import Row, live_row
from workyard.model.errors import BadInput
from workyard.observe.runs import ObservedRun
from workyard.observe.states import LIVE_STATES

_MOST_LIVE = 100_000


def task_rows(run: ObservedRun, state: str | None, limit: int | None) -> Iterator[Row]:
    """A live run's unfinished tasks, those that are running first, and then the journal's."""
    now = run.snapshot(workers=False).at
    live = run.state == "running"
    for wanted in LIVE_STATES if state in (None, "unfinished") else [it for it in LIVE_STATES if it == state]:
        yield from (live_row(task, now) for task in run.tasks(state=wanted, limit=limit or _MOST_LIVE))
    if run.directory and state not in LIVE_STATES and not (live and state == "unfinished"):
        from workyard.observe.task_history import every_task

        rows = every_task(run.directory, unfinished=not live)
        yield from (row for row in rows if state in (None, row["state"]))


def matching(rows: Iterable[Row], where: str | None) -> Iterator[Row]:
    if where is None:
        yield from rows
        return
    from workyard import jx

    try:
        expression = jx.parse(where, limits=jx.FILTER)
        for row in rows:
            if expression.matches(_Fields(row)):
                yield row
    except jx.JxError as error:
        raise BadInput(f"bad --where: {error}") from None


class _Fields(dict[str, Any]):
    """Every row has the same fields, so an unknown one is a slip and not a mismatch."""

    def __missing__(self, name: str) -> Any:
        raise BadInput(f"--where names {name!r}, which is not one of: {', '.join(self)}")


def json_text(value: object) -> str:
    """Every field by name, even of a struct that travels as a list or without its defaults."""

    def plain(other: object) -> object:
        if isinstance(other, Struct):
            return asdict(other)
        raise TypeError(f"{other!r} has no JSON form")

    return json.dumps(value, indent=1, default=plain)
