"""One stored record, made safe for every reader when it arrives, so that it cannot spoil a later reply."""

import sys
from typing import Any

import msgspec

from workyard.catalog import dialect
from workyard.catalog.dialect import Record, interfaces_in, key_of
from workyard.model.errors import BadInput

MAX_NESTING = 32
MAX_STRING_BYTES = 65_000
MAX_NAME_BYTES = 1024
_INT64 = 2**63


class StoredRecord(msgspec.Struct, gc=False):
    key: str
    record: Record
    json: bytes
    expires: float
    order: tuple[str, str]

    @classmethod
    def of(cls, record: Record, json: bytes, expires: float) -> "StoredRecord":
        key = key_of(record)
        return cls(key, record, json, expires, (record["name"].lower(), key))


def admit(sent: Record, address: str, name: str | None, now: float, lifetime_s: float) -> StoredRecord:
    """Stamp an update with what the server knows: who sent it, and when by the server's own clock."""
    fields = _readable(sent, MAX_NESTING)
    claimed = fields.get("name")
    stamp = {
        "name": name or (claimed if claimed and isinstance(claimed, str) else address),
        "lastheardfrom": int(now),
        "address": address,
    }
    record = {**stamp, **fields, **stamp}
    key = key_of(record)
    if len(key) > MAX_NAME_BYTES or not key.isprintable():
        raise BadInput("its name or uuid is too long, or has control characters")
    if "network_interfaces" in record:
        record["network_interfaces"] = interfaces_in(record["network_interfaces"])
    own = record.get("lifetime")
    if isinstance(own, int | float) and not isinstance(own, bool) and own > 0:
        lifetime_s = min(lifetime_s, own)
    return StoredRecord.of(record, dialect.dumps(record), now + lifetime_s)


def _readable(value: Any, depth: int) -> Any:
    """The value within what a stock parser takes. One value that it cannot take costs it the whole reply."""
    kind = type(value)
    if kind is int:
        return value if -_INT64 <= value < _INT64 else None
    if kind is str:
        text = dialect.to_ascii(value)
        if len(text) > MAX_STRING_BYTES:
            raise BadInput(f"it has a string of over {MAX_STRING_BYTES:,} bytes")
        return text
    if kind is not dict and kind is not list:
        return value
    if not depth:
        raise BadInput(f"it is nested more than {MAX_NESTING} deep")
    if kind is list:
        return [_readable(item, depth - 1) for item in value]
    return {sys.intern(_readable(key, 0)): _readable(item, depth - 1) for key, item in value.items()}
