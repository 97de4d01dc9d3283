"""Runs, tables and failures as plain text."""

import textwrap
from collections.abc import Iterator
from operator import itemgetter

from workyard.display.progress import RunState
from workyard.display.view import Overview, Row, category_rows, grid, one_line, overview, worker_rows
from workyard.model.errors import printable
from workyard.model.status import Snapshot, TaskStatus
from workyard.model.task import show_id
from workyard.model.units import count

_SHOWN = 10


def table_text(rows: list[Row]) -> str:
    table = grid(rows)
    lines = [tuple(map(str.upper, table.columns)), *table.rows]
    widths = [min(60, max(map(len, map(itemgetter(at), lines)))) for at in range(len(table.columns))]
    layout = "  ".join(
        f"%{width if numeric else -width}s" for width, numeric in zip(widths, table.numeric, strict=True)
    )
    return "\n".join([(layout % line).rstrip() for line in lines])


def overview_text(view: Overview) -> str:
    facts = (f"  {label:<11} {text}" for label, text in view.facts)
    warning = textwrap.wrap(
        view.warning, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
    )
    return "\n".join([f"{view.name} ({view.state}): {view.headline}", *warning, *facts])


def indented(text: str, depth: int = 4) -> str:
    return textwrap.indent(printable(text.rstrip()), " " * depth)


def failure_texts(snapshot: Snapshot, most: int, messages: bool = True) -> Iterator[str]:
    """Each way of failing once, the commonest first."""
    groups = sorted(snapshot.failures, key=lambda group: -group.count)
    for group in groups[:most]:
        hosts = group.host_names
        what = f"{count(group.count, 'attempt')} of {group.category} failed{f' on {hosts}' if hosts else ''}"
        text = f"{one_line(what)}, such as task {show_id(group.example)}: {one_line(group.summary)}"
        has_more = messages and group.message.strip() != group.summary
        yield f"{text}\n{indented(group.message)}" if has_more else text
    if rest := groups[most:]:
        yield f"and {count(sum(group.count for group in rest), 'attempt')} in {count(len(rest), 'other way')}"


def description(snapshot: Snapshot, state: RunState, running: list[TaskStatus]) -> str:
    """What `workyard status NAME` prints."""
    parts = [overview_text(overview(snapshot, state))]
    parts += _first_rows(category_rows(snapshot), len(snapshot.categories), "categories")
    if state == "running":
        parts += _first_rows(worker_rows(snapshot, _SHOWN), len(snapshot.workers), "workers")
    parts += failure_texts(snapshot, 3)
    if state == "running":
        reported = [task for task in running if task.report][:_SHOWN]
        if rows := [
            {"task": show_id(it.id), "category": it.category, "report": it.report} for it in reported
        ]:
            parts.append(table_text(rows))
        unfit = [f"{it.waiting:,} of {it.category} wait: {it.unfit}" for it in snapshot.demand if it.unfit]
        parts += map(one_line, unfit[:_SHOWN])
        if len(unfit) > _SHOWN:
            parts.append(f"and {len(unfit) - _SHOWN:,} more kinds fit no worker (--state waiting)")
    return "\n\n".join(parts)


def _first_rows(rows: list[Row], total: int, table: str) -> Iterator[str]:
    if rows:
        more = f"\nand {total - _SHOWN:,} more (--{table})" if total > _SHOWN else ""
        yield table_text(rows[:_SHOWN]) + more
