"""The catalog's pages for people: all records, and one with its history. Whatever a sender wrote stays text.

They need no script. `prefix` is the path under which a page stands, and `now` the time that it shows.
"""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from urllib.parse import quote

from workyard.catalog.dialect import Record, field_text, from_ascii
from workyard.catalog.discovery import MANAGER_TYPES
from workyard.catalog.reading import Reading, is_overdue, snapshot_of
from workyard.catalog.server.entry import StoredRecord
from workyard.catalog.server.plots import plot
from workyard.model.errors import printable
from workyard.model.records import Sampled
from workyard.model.units import MB, count, show_duration, show_size

_STYLE = files(__package__).joinpath("pages.css").read_text("utf-8")
_COUNTS = {
    "waiting": "tasks_waiting",
    "running": "tasks_running",
    "succeeded": "tasks_failed",
    "failed": "tasks_failed",
    "workers": "workers_connected",
}
"""Each with the key without which it is not known."""
_STEPS = (
    ("a day earlier", -86400),
    ("an hour earlier", -3600),
    ("an hour later", 3600),
    ("a day later", 86400),
)
_LISTED_MOMENTS = 20


def front(entries: Sequence[StoredRecord], title: str, prefix: str, now: float) -> Iterator[bytes]:
    formats = (_link(f"{prefix}/query.{kind}", kind) for kind in ("json", "text", "newclassads"))
    intro = f"<p>{count(len(entries), 'record')} at {_utc(now)}. As data: {', '.join(formats)}.</p>"
    columns = ("name", "state", "owner", "host", *_COUNTS, "last heard", "version")
    by_name = sorted(entries, key=lambda entry: _name(Reading(entry.record)).lower())
    table = _table(columns, (_summary(entry, prefix, now) for entry in by_name))
    return _page(title, itertools.chain([intro, _steps("/", prefix, now)], table))


def _summary(entry: StoredRecord, prefix: str, now: float) -> list[str]:
    read = Reading(entry.record)
    counts = [""] * len(_COUNTS)
    if _is_manager(entry.record):
        sample = Sampled.of(snapshot_of(entry.record))
        counts = [
            "" if read.number(needed) is None else f"{getattr(sample, name):,}"
            for name, needed in _COUNTS.items()
        ]
    return [
        _link(f"{prefix}{_path(entry.key)}", _name(read)),
        _state(entry, now),
        _text(read.text("owner")),
        _text(_address(read)),
        *counts,
        f"{show_duration(max(0, int(now) - read.count('lastheardfrom')))} ago",
        _text(read.text("version")),
    ]


def detail(
    key: str, entry: StoredRecord | None, samples: Sequence[Sampled], prefix: str, now: float
) -> Iterator[bytes]:
    """`entry` is the latest version at that time, though it may have expired."""
    links = f"<p>{_link(f'{prefix}/', 'All records')}</p>{_steps(_path(key), prefix, now)}"
    if entry is None:
        return _page(key, [f"<p>No record has this key at {_utc(now)}.</p>", links])
    read = Reading(entry.record)
    heard_at = read.count("lastheardfrom")
    intro = (
        f"<p>{_state(entry, now)} On {_text(_address(read))}. Last heard from at {_utc(heard_at)}, "
        f"{show_duration(max(0, int(now) - heard_at))} before {_utc(now)}.</p>"
    )
    fields = (
        f'<tr><th scope="row">{_text(name)}</th><td>{_text(_field(read, name))}</td></tr>\n'
        for name in entry.record
    )
    history = _history(key, samples) if _is_manager(entry.record) else ()
    parts = [intro, links], history, ['<h2>The record</h2><table class="fields">'], fields, ["</table>"]
    return _page(_name(read), itertools.chain(*parts))


def _history(key: str, samples: Sequence[Sampled]) -> Iterator[str]:
    if len(samples) < 2:
        return
    ends = _utc(samples[0].at), _utc(samples[-1].at)
    yield '<h2>History</h2><div class="plots">'
    yield plot("Tasks", samples, ("succeeded", "failed", "running", "waiting"), ends)
    yield plot("Workers", samples, ("workers",), ends)
    yield "</div>"
    rows = (
        [
            _link(f"/history/{int(sample.at)}{_path(key)}", _utc(sample.at)),
            *(f"{getattr(sample, name):,}" for name in _COUNTS),
        ]
        for sample in samples[:: -(1 + len(samples) // _LISTED_MOMENTS)]
    )
    yield from _table(("time", *_COUNTS), rows)


def _is_manager(record: Record) -> bool:
    return record.get("type") in MANAGER_TYPES


def _name(read: Reading) -> str:
    return read.text("project") or f"{read.text('type') or 'record'} on {read.text('name')}"


def _address(read: Reading) -> str:
    return ":".join(filter(None, map(read.text, ("name", "port"))))


def _state(entry: StoredRecord, now: float) -> str:
    """In the words of `workyard status`."""
    record, is_manager = entry.record, _is_manager(entry.record)
    if is_manager and "endtime" in record:
        state = "finished" if snapshot_of(record).is_all_done else "stopped"
    elif entry.expires <= now:
        state = "gone"
    else:
        state = "overdue" if is_manager and is_overdue(record, now) else "listed"
    return f'<b class="state {state}">{state}</b>'


def _field(read: Reading, name: str) -> str:
    """The value as it was sent, after what it means if that is hard to see."""
    sent, number = from_ascii(field_text(read.record[name])), read.number(name)
    if not number:
        return sent
    if name in ("lastheardfrom", "starttime", "endtime"):
        return f"{_utc(number)} ({sent})"
    if name == "time_when_started":
        return f"{_utc(number / 1e6)} ({sent})"
    if name.startswith("time_"):
        return f"{show_duration(number / 1e6)} ({sent})"
    return f"{show_size(number / MB)} ({sent})" if name.startswith("bytes_") else sent


def _steps(path: str, prefix: str, now: float) -> str:
    links = [
        _link(f"/history/{int(now + step_s)}{path}", label)
        for label, step_s in _STEPS
        if 0 <= now + step_s <= time.time()
    ]
    return f'<nav aria-label="Other times">{"".join(links)}{_link(path, "now") if prefix else ""}</nav>'


def _table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    """Each cell names its column, since on a phone a row is shown as a card."""
    names = [f'data-name="{column}"' + ' class="number"' * (column in _COUNTS) for column in columns]

    def line(tag: str, cells: Sequence[str]) -> str:
        pairs = zip(names, cells, strict=True)
        return f"<tr>{''.join(f'<{tag} {name}>{cell}</{tag}>' for name, cell in pairs)}</tr>\n"

    yield f'<div class="rows"><table><thead>{line("th", columns)}</thead>'
    yield from (line("td", row) for row in rows)
    yield "</table></div>"


def _page(title: str, parts: Iterable[str]) -> Iterator[bytes]:
    yield (
        '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_text(title)}</title><style>{_STYLE}</style><main><h1>{_text(title)}</h1>"
    ).encode()
    yield from map(str.encode, parts)
    yield b"</main>\n"


def _path(key: str) -> str:
    return f"/detail/{quote(key, safe=':')}"


def _link(path: str, text: str) -> str:
    return f'<a href="{path}">{_text(text)}</a>'


def _text(text: str) -> str:
    return escape(printable(text))


def _utc(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(min(at, 2**35)))
