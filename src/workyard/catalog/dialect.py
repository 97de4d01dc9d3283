"""Records as bytes: the JSON that stock CCTools writes and reads, and the three update encodings.

Stock writes `\\'` and `\\uffffffXX`, which JSON lacks, and cannot read any text beyond ASCII.
So this reads generously and writes the subset that everyone reads.
"""

import json
import math
import re
import zlib
from typing import Any
from urllib.parse import unquote

from workyard.model.errors import BadInput

Record = dict[str, Any]

MAX_RECORD_BYTES = 1 << 20
COMPRESSED = b"\x1a"

_ESCAPE = re.compile(rb"\\(?:uffffff([0-9a-fA-F]{2})|(')|.)", re.DOTALL)
_UNREADABLE = re.compile(rb"[\0\x80-\xff]")
_ENCODED = re.compile(r"%[C-F][0-9A-F](?:%[89AB][0-9A-F])+")


def _standard_escape(found: re.Match[bytes]) -> bytes:
    return bytes.fromhex(found[1].decode()) if found[1] else found[2] or found[0]


def _first_wins(pairs: list[tuple[str, Any]]) -> Record:
    """A stock catalog puts its own `address` before the one that the sender claimed."""
    record = dict(pairs)
    if len(record) < len(pairs):
        record.update(reversed(pairs))
    return record


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_DECODER = json.JSONDecoder(
    object_pairs_hook=_first_wins, parse_float=_finite, parse_constant=_finite, strict=False
)


def loads(data: bytes) -> Any:
    """Read standard or stock JSON."""
    if b"\\'" in data or b"\\uffffff" in data:
        data = _ESCAPE.sub(_standard_escape, data)
    try:
        return _DECODER.decode(data.decode(errors="replace"))
    except ValueError as error:
        raise BadInput(f"not JSON: {error}") from None
    except RecursionError:
        raise BadInput("the JSON is nested too deeply") from None


def to_ascii(text: str) -> str:
    """The text as it stands in a published record: NUL, and what is beyond ASCII, is percent-encoded."""
    if text.isascii() and "\0" not in text:
        return text
    return _UNREADABLE.sub(lambda found: b"%%%02X" % found[0][0], text.encode(errors="replace")).decode()


def from_ascii(text: str) -> str:
    """The reverse of `to_ascii`, for showing to people."""
    return _ENCODED.sub(lambda found: unquote(found[0]), text)


def dumps(value: Any) -> bytes:
    return to_ascii(json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))).encode()


def field_text(value: Any) -> str:
    """A value as `key value` lines hold it: a string bare, anything else as JSON."""
    return value if isinstance(value, str) and value.isprintable() else dumps(value).decode()


def field_value(text: str) -> Any:
    """The reverse of `field_text`."""
    try:
        return loads(text.encode(errors="replace"))
    except BadInput:
        return text


def decode_update(data: bytes) -> Record:
    """Read one update: JSON, `key value` lines, or either one compressed."""
    if data.startswith(COMPRESSED):
        try:
            data = zlib.decompressobj().decompress(data[1:], MAX_RECORD_BYTES + 1)
        except zlib.error as error:
            raise BadInput(f"the update is not a zlib stream: {error}") from None
    if len(data) > MAX_RECORD_BYTES:
        raise BadInput(f"the update is over {MAX_RECORD_BYTES:,} bytes")
    if data.lstrip().startswith(b"{"):
        record: Record = loads(data)
    else:
        lines = (line.split(None, 1) for line in data.decode(errors="replace").splitlines())
        record = {words[0]: field_value(words[1].strip()) for words in lines if len(words) == 2}
    if not record:
        raise BadInput("the update has no fields")
    return record


def key_of(record: Record) -> str:
    """A record replaces the last one with the same key."""
    port = record.get("port")
    key = f"{record.get('address')}:{port if type(port) is int else 0}:{record.get('name')}"
    return f"{key}:{record['uuid']}" if isinstance(record.get("uuid"), str) else key


def records_in(listed: Any) -> list[Record]:
    """The objects of a field that ought to be a list of them."""
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


def interfaces_in(listed: Any) -> list[Record]:
    """Old releases say `host` and new ones `address`. A stock worker crashes without the one it expects."""
    return [
        {**entry, "address": address, "host": address}
        for entry in records_in(listed)
        if isinstance(address := entry.get("address") or entry.get("host"), str)
    ]
