"""Managers' records as people save them: JSON, or a key and its value on each line, in a table or not."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workyard.catalog import dialect
from workyard.catalog.dialect import Record
from workyard.catalog.reading import Reading
from workyard.model.errors import BadInput

MAX_FILE_BYTES = 1 << 26
_JSON_START = re.compile(r'^[ \t]*(?:\{\s*"|\[\s*\{)', re.MULTILINE)
_FIELD = re.compile(r"""[\s|,;]*["'`*]*([A-Za-z][\w-]*)["'`*]*(?:\s*[|=:,;]|\s)(.*)""")
_GROUPED = re.compile(r"-?[0-9]{1,3}(?:[,\s'][0-9]{3})+")
_COUNTER = re.compile(r"(?:tasks|workers|time|bytes|capacity|total|cores|memory|disk|gpus)_\w+|workers")
_NOT_COUNTERS = {"workers_blocked", "workers_blacklisted", "tasks_failed_by_cause"}


def read_records(path: Path) -> list[Record]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(text) > MAX_FILE_BYTES:
            raise BadInput(f"it is over {MAX_FILE_BYTES >> 20} MB")
        if "\0" in text:
            raise BadInput("it is not UTF-8 text")
        start = _JSON_START.search(text)
        records = (
            _from_json(text, start.start()) if start else _from_lines(_in_two_columns(text.splitlines()))
        )
        managers = [_with_numbers(record) for record in records if _is_manager(record)]
        if not (managers := list(filter(_is_manager, managers))):
            raise BadInput("it has no count of tasks, such as tasks_done or tasks_waiting")
    except BadInput as error:
        raise BadInput(
            f"cannot read a manager's record from {path}: {error}",
            hint="give JSON, `key value` lines or a `| key | value |` table",
        ) from None
    return managers


def _from_json(text: str, start: int) -> list[Record]:
    """Blank lines stand in for a title, so that an error's line number is still right."""
    end = max(text.rfind("}"), text.rfind("]")) + 1
    found = dialect.loads(("\n" * text.count("\n", 0, start) + text[start:end]).encode())
    records = [
        record for record in (found if isinstance(found, list) else [found]) if isinstance(record, dict)
    ]
    return [{key.strip().lower(): value for key, value in record.items()} for record in records]


def _in_two_columns(lines: list[str]) -> list[str]:
    """A table's key and value columns, wherever they are. Other lines are left as they are."""
    for separator in "|\t;,":
        try:
            rows = [
                next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines
            ]
        except csv.Error:
            continue
        if columns := _columns([[cell.strip(" `*").lower() for cell in row] for row in rows], separator):
            key, value = columns
            return [
                f"{row[key]} | {row[value]}" if len(row) > max(columns) else line
                for row, line in zip(rows, lines, strict=True)
            ]
    return lines


def _columns(rows: list[list[str]], separator: str) -> tuple[int, int] | None:
    places = Counter(at for row in rows for at, cell in enumerate(row) if _COUNTER.fullmatch(cell))
    if len(places) != 1:
        return None
    (key,) = places
    fields = [row for row in rows if len(row) > key and _COUNTER.fullmatch(row[key])]
    filled = sorted({at for row in fields for at, cell in enumerate(row) if cell} - {key})
    # A comma may part the thousands of a number, and not two columns.
    headers = [row for row in rows if "value" in row and all(len(row) == len(each) for each in fields)]
    if headers and headers[0].index("value") in filled:
        return key, headers[0].index("value")
    if len(filled) == 1 or (filled and separator != ","):
        return key, next((at for at in filled if at > key), filled[-1])
    return None


def _from_lines(lines: list[str]) -> Iterator[Record]:
    """A key that comes again after a gap starts the next record. Lines that are not fields are gaps."""
    record: Record = {}
    after_gap = False
    for number, line in enumerate(lines, 1):
        found = _FIELD.fullmatch(line)
        if not found:
            after_gap = True
            continue
        key, value = found[1].lower(), _cell(found[2])
        if key in record and after_gap:
            yield record
            record = {}
        if record.setdefault(key, value) != value and _COUNTER.fullmatch(key):
            raise BadInput(f"line {number} gives {key} a second value; put an empty line between records")
        after_gap = False
    yield record


def _cell(text: str) -> Any:
    if not text.lstrip().startswith(("[", "{", '"')):
        text = text.partition("|")[0]
    text = text.strip().rstrip("|;, \t").strip("`")
    if len(text) > 1 and text[0] == text[-1] == '"' and dialect.field_value(text) == text:
        text = text[1:-1].replace('""', '"')
    return dialect.field_value(text)


def _is_manager(record: Record) -> bool:
    return any(
        Reading(record).get(key) is not None for key in ("tasks_done", "tasks_waiting", "tasks_failed")
    )


def _with_numbers(record: Record) -> Record:
    counters = {
        key for key in record if _COUNTER.fullmatch(key) or key in ("starttime", "lastheardfrom", "port")
    }
    return record | {key: _whole_number(key, record[key]) for key in counters - _NOT_COUNTERS}


def _whole_number(key: str, given: Any) -> int | None:
    """Refuses 2.493, which is a count with a separator to some people and a fraction to others."""
    value = given
    if isinstance(value, str):
        text = value.strip().replace("\N{MINUS SIGN}", "-")
        value = dialect.field_value(re.sub(r"[^0-9-]", "", text) if _GROUPED.fullmatch(text) else text)
    if value is None or value == "":
        return None
    if type(value) is int or (type(value) is float and value.is_integer()):
        return int(value)
    raise BadInput(f"{key} is {str(given)[:40]!r}, which is not a plain whole number")
