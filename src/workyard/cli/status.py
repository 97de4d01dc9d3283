"""workyard status: list the runs, or describe one."""

import argparse
import itertools
from collections.abc import Iterable

from msgspec.structs import asdict

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, say
from workyard.model.task import show_id
from workyard.observe import view
from workyard.observe.listing import ENDED_STATES, LIVE_STATES, json_text, matching, task_rows
from workyard.observe.runs import ObservedRun, every_run, look_at, open_run
from workyard.observe.text import failure_texts, overview_text, table_text
from workyard.system.collector import collect_seldom

_TABLES = {"workers": view.worker_rows, "categories": view.category_rows, "failures": view.failure_rows}
_SHOWN = 10


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=True)
    tables = parser.add_mutually_exclusive_group()
    for table in (*_TABLES, "tasks"):
        tables.add_argument(
            f"--{table}", dest="table", action="store_const", const=table, help=f"list its {table}"
        )
    parser.add_argument(
        "--state", choices=LIVE_STATES + ENDED_STATES, metavar="STATE", help="list such tasks: %(choices)s"
    )
    parser.add_argument("--where", metavar="EXPR", help="list only rows that match, such as 'failed > 0'")
    parser.add_argument(
        "--limit", type=int, metavar="N", help="list at most N rows; 0 for all (tasks: 1,000)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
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
        return 0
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
    return 0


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
        return
    parts = [overview_text(view.overview(snapshot, found.state))]
    for table in ("categories", "workers") if found.state == "running" else ("categories",):
        if rows := _TABLES[table](snapshot):
            more = f"\nand {len(rows) - _SHOWN:,} more (--{table})" if len(rows) > _SHOWN else ""
            parts.append(table_text(rows[:_SHOWN]) + more)
    parts += failure_texts(snapshot, 3)
    if found.state == "running":
        reported = [task for task in found.tasks(state="running") if task.report][:_SHOWN]
        if rows := [
            {"task": show_id(it.id), "category": it.category, "report": it.report} for it in reported
        ]:
            parts.append(table_text(rows))
        unfit = [f"{it.waiting:,} of {it.category} wait: {it.unfit}" for it in snapshot.demand if it.unfit]
        parts += map(view.one_line, unfit[:_SHOWN])
        if len(unfit) > _SHOWN:
            parts.append(f"and {len(unfit) - _SHOWN:,} more kinds fit no worker (--state waiting)")
    print("\n\n".join(parts))
