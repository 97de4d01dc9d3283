"""Runs, tables and failures as plain text."""

import textwrap
from collections.abc import Iterator

from workyard.model.errors import printable
from workyard.model.status import Snapshot
from workyard.model.task import show_id
from workyard.model.units import count
from workyard.observe.view import Overview, Row, grid, one_line


def table_text(rows: list[Row]) -> str:
    table = grid(rows)
    lines = [[name.upper() for name in table.columns], *table.rows]
    widths = [min(60, max(map(len, column))) for column in zip(*lines, strict=True)]
    layout = "  ".join(
        f"%{width if numeric else -width}s" for width, numeric in zip(widths, table.numeric, strict=True)
    )
    return "\n".join([(layout % tuple(line)).rstrip() for line in lines])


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
