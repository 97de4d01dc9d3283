"""Print what `workyard status` was asked for."""

import argparse
import itertools
from collections.abc import Callable, Iterable

from msgspec.structs import asdict

from workyard.display import view
from workyard.display.text import description, table_text
from workyard.model.errors import BadInput, say
from workyard.model.status import Snapshot
from workyard.observe.listing import json_text, matching, task_rows
from workyard.observe.runs import ObservedRun, every_run, look_at, open_run
from workyard.system.collector import collect_seldom

_TABLES: dict[str, Callable[[Snapshot], list[view.Row]]] = {
    "workers": view.worker_rows,
    "categories": view.category_rows,
    "failures": view.failure_rows,
}


def show(args: argparse.Namespace) -> None:
    collect_seldom()
    table = "tasks" if args.state else args.table
    if args.limit is not None and args.limit < 0:
        raise BadInput("--limit cannot be negative")
    if args.name is None and table is None:
        seen = look_at(every_run(args.catalog))
        _list(
            (view.run_row(found.name, snapshot, found.state) for found, snapshot in seen),
            "runs",
            args.limit,
            args,
        )
        return
    with open_run(args.name, args.catalog) as found:
        if table == "tasks":
            limit = 1000 if args.limit is None else args.limit
            rows = task_rows(found, args.state, limit + 1 if limit and not args.where else None)
            _list(rows, table, limit, args)
        elif table:
            _list(_TABLES[table](found.snapshot(workers=table == "workers")), table, args.limit, args)
        elif args.where:
            raise BadInput("--where needs a list", hint="add --workers, --tasks, --categories or --failures")
        else:
            _describe(found, args.json)


def _list(rows: Iterable[view.Row], what: str, limit: int | None, args: argparse.Namespace) -> None:
    remaining = matching(rows, args.where)
    shown = list(itertools.islice(remaining, limit or None))
    if args.json:
        print(json_text(shown))
    elif shown:
        print(table_text(shown))
    else:
        say(f"no {what}{' match' if args.where or args.state else ''}")
    if next(remaining, None):
        say(f"there are more {what}; --limit 0 lists them all")


def _describe(found: ObservedRun, as_json: bool) -> None:
    snapshot = found.snapshot()
    if as_json:
        print(json_text({"name": found.name, "state": found.state, **asdict(snapshot)}))
    else:
        running = found.tasks(state="running") if found.state == "running" else []
        print(description(snapshot, found.state, running))
