"""Tests on a record's bytes, by which a reader passes over most records without decoding them."""

from collections.abc import Callable, Iterable

from msgspec.msgpack import encode

Sieve = Callable[[bytes], bool]


def of_kind(*kinds: type) -> Sieve:
    # A record is a small map, whose first item is its tag.
    starts = tuple(encode("type") + encode(kind.__name__) for kind in kinds)
    return lambda body: body.startswith(starts, 1)


def mentioning(values: Iterable[int | str]) -> Sieve:
    """Passes every record that holds one of these ids, names or field names, and perhaps some others."""
    marks = [encode(value) for value in values]

    def holds_one(body: bytes) -> bool:
        for mark in marks:  # noqa: SIM110 - `any` takes twice as long, and this sees every record
            if mark in body:
                return True
        return False

    return holds_one
