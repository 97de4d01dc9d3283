"""The fixed-width tables of `work_queue_status`, which scripts cut up by column."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from workyard.catalog.dialect import Record, field_text
from workyard.model.errors import printable

_MISSING = "???"
_DEEPEST = 8


class Column(NamedTuple):
    title: str
    key: str
    width: int
    align: str = ">"
    stretch: int = 0
    """Its share of the width that the other columns leave."""


def _name(title: str, key: str, width: int) -> Column:
    return Column(title, key, width, "<", stretch=1)


TABLES = {
    "queue": [
        _name("PROJECT", "project", 18),
        _name("HOST", "name", 21),
        Column("PORT", "port", 5),
        Column("WAITING", "tasks_waiting", 7),
        Column("RUNNING", "tasks_running", 7),
        Column("COMPLETE", "tasks_complete", 8),
        Column("WORKERS", "workers", 7),
    ],
    "resources": [
        _name("MANAGER", "project", 26),
        Column("CORES", "cores_total", 7),
        Column("INUSE", "cores_inuse", 6),
        Column("MEM(GB)", "memory_total", 8),
        Column("INUSE", "memory_inuse", 8),
        Column("GPUS", "gpus_total", 9),
        Column("INUSE", "gpus_inuse", 9),
    ],
    "capacity": [
        Column("MANAGER", "project", 30, "<"),
        Column("TASKS", "capacity_tasks", 10, "<"),
        Column("CORES", "capacity_cores", 10, "<"),
        Column("MEMORY", "capacity_memory", 15, "<"),
        Column("DISK", "capacity_disk", 20, "<"),
    ],
    "workers": [
        _name("HOST", "hostname", 10),
        _name("ADDRESS", "address_port", 15),
        Column("COMPLETED", "total_tasks_complete", 9),
        Column("RUNNING", "total_tasks_running", 7, "<"),
        *(
            Column(f"{title}_{suffix}", f"{key}_{view}", 0, "<")
            for title, key in (("CORE", "cores"), ("MEM", "memory"), ("DISK", "disk"), ("GPUS", "gpus"))
            for suffix, view in (("USE", "inuse"), ("ALL", "total"))
        ),
    ],
    "tasks": [
        Column("ID", "taskid", 4, "<"),
        Column("STATE", "state", 8, "<"),
        Column("PRIORITY", "priority", 8),
        _name("HOST", "host", 10),
        _name("COMMAND", "command", 18),
        *(Column(key.upper(), key, 8, "<") for key in ("cores", "memory", "disk", "gpus")),
    ],
    "categories": [
        _name("CATEGORY", "category", 12),
        Column("DISPATCHED", "tasks_on_workers", 10),
        Column("WAITING", "tasks_waiting", 10),
        Column("FIT-WORKERS", "workers_able", 12),
        *(Column(f"MAX-{key.upper()}", f"max_{key}", 10) for key in ("cores", "memory", "disk")),
    ],
}


def table_lines(view: str, records: Sequence[Record], line_width: int) -> Iterator[str]:
    """Names are cut to fit, as stock cuts them. A number never is: its column grows."""
    columns = TABLES[view]
    records = list(_nested(records)) if columns[0].key == "project" else records
    rows = [
        [column.title for column in columns],
        *([_cell(view, column, record) for column in columns] for record in records),
    ]
    stretching = sum(column.stretch for column in columns)
    spare = max(0, line_width - sum(max(column.width, len(column.title)) + 1 for column in columns))
    widths = [
        column.width + spare // stretching
        if column.stretch and column.key != "address_port"
        else max(column.width, *(len(row[at]) for row in rows))
        for at, column in enumerate(columns)
    ]
    for row in rows:
        yield "".join(
            f"{cell:{column.align}{width}.{width}} "
            for cell, column, width in zip(row, columns, widths, strict=True)
        )


def _nested(records: Sequence[Record]) -> Iterator[Record]:
    """Each foreman after its manager, as `>name` or `->name`. Stock hides one whose manager is not listed."""
    addresses = [f"{record.get('address')}:{record.get('port')}" for record in records]
    foremen = defaultdict(list)
    for number, record in enumerate(records):
        foremen[str(record.get("my_manager") or record.get("my_master"))].append(number)
    led = {number for address in set(addresses) for number in foremen[address]}
    stack = [(number, 0) for number in sorted(range(len(records)), key=lambda number: number in led)][::-1]
    shown = set()
    while stack:
        number, depth = stack.pop()
        if number not in shown:
            shown.add(number)
            record, mark = records[number], "-" * min(depth - 1, _DEEPEST) + ">"
            yield (
                record | {"project": mark + field_text(record.get("project", _MISSING))} if depth else record
            )
            stack += [(foreman, depth + 1) for foreman in reversed(foremen.pop(addresses[number], []))]


def _cell(view: str, column: Column, record: Record) -> str:
    value: Any = record.get(column.key, _MISSING)
    if view == "resources" and column.key.startswith("memory") and isinstance(value, int):
        value = -(-value // 1024)
    text = printable(field_text(value))
    return text if column.stretch else text[:40]
