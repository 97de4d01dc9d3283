"""Records as the bodies of replies, a piece at a time. Whatever a sender wrote stays text."""

import time
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from urllib.parse import quote

from workyard.catalog.dialect import dumps, field_text
from workyard.catalog.server.entry import StoredRecord
from workyard.model.errors import printable

_JOINED_RECORDS = 128
_COLUMNS = (
    "type",
    "name",
    "port",
    "owner",
    "version",
    "project",
    "tasks_waiting",
    "tasks_running",
    "workers",
)
_STYLE = (
    "body{font:15px system-ui,sans-serif;margin:2em}table{border-collapse:collapse}"
    "td,th{padding:.25em .8em;text-align:left;border-bottom:1px solid #ccc;overflow-wrap:anywhere}"
)


def as_json(entries: Sequence[StoredRecord]) -> Iterator[bytes]:
    yield b"[\n"
    for at in range(0, len(entries), _JOINED_RECORDS):
        if at:
            yield b",\n"
        yield b",\n".join([entry.json for entry in entries[at : at + _JOINED_RECORDS]])
    yield b"\n]\n"


def as_text(entries: Sequence[StoredRecord]) -> Iterator[bytes]:
    for entry in entries:
        lines = [f"{_name(key)} {field_text(value)}\n" for key, value in entry.record.items()]
        yield f"{''.join(lines)}\n".encode()


def as_classads(entries: Sequence[StoredRecord]) -> Iterator[bytes]:
    for entry in entries:
        lines = [b"%s=%s;\n" % (_name(key).encode(), dumps(value)) for key, value in entry.record.items()]
        yield b"[\n%s]\n\n" % b"".join(lines)


def _name(key: str) -> str:
    """A field's name as one word, so that it cannot start a line of its own."""
    return key if key.isidentifier() else quote(key, safe="%,") or '""'


def as_table(entries: Sequence[StoredRecord], title: str, prefix: str, now: float) -> Iterator[bytes]:
    """The front page. `prefix` is the path under which it stands, and `now` the time that it shows."""
    links = [
        f'<a href="/history/{int(now - ago)}/">{label} earlier</a>'
        for label, ago in (("an hour", 3600), ("a day", 86400))
    ]
    formats = [f'<a href="{prefix}/query.{kind}">{kind}</a>' for kind in ("json", "text", "newclassads")]
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(now))
    intro = f'<p>{len(entries):,} records at {when} | {" | ".join(formats + links)} | <a href="/">now</a></p>'
    header = "".join(f"<th>{column}</th>" for column in _COLUMNS)
    return _page(title, f"{intro}<table><tr>{header}</tr>", (_summary(entry, prefix) for entry in entries))


def _summary(entry: StoredRecord, prefix: str) -> str:
    cells = {column: escape(field_text(entry.record.get(column, ""))) for column in _COLUMNS}
    cells["name"] = f'<a href="{prefix}/detail/{quote(entry.key, safe=":")}">{cells["name"]}</a>'
    return "".join(f"<td>{cell}</td>" for cell in cells.values())


def as_detail(entry: StoredRecord | None, key: str) -> Iterator[bytes]:
    if entry is None:
        return _page(key, "<p>No record has this key.</p><table>", ())
    fields = entry.record.items()
    rows = (f"<th>{escape(name)}</th><td>{escape(field_text(value))}</td>" for name, value in fields)
    return _page(key, "<table>", rows)


def _page(title: str, opening: str, rows: Iterable[str]) -> Iterator[bytes]:
    head = f"<!doctype html><title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>"
    yield f"{printable(head)}{opening}\n".encode()
    for row in rows:
        yield f"<tr>{printable(row)}</tr>\n".encode()
    yield b"</table>\n"
