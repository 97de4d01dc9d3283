"""Records as the bodies of replies, a piece at a time. Whatever a sender wrote stays text."""

from collections.abc import Iterator, Sequence
from urllib.parse import quote

from workyard.catalog.dialect import dumps, field_text
from workyard.catalog.server.entry import StoredRecord

_JOINED_RECORDS = 128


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
