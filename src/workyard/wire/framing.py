"""A message on a stream is a four-byte length and that much MessagePack."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

FRAME_LIMIT = 256 << 20
_BATCH_BYTES = 4 << 20
_BATCH_ITEMS = 2000

Item = TypeVar("Item")
_encode_into = msgspec.msgpack.Encoder().encode_into


def frame(message: object) -> bytearray:
    data = bytearray(4)
    _encode_into(message, data, 4)
    data[:4] = (len(data) - 4).to_bytes(4, "big")
    return data


def frames(wrap: Callable[[Sequence[Item]], object], items: Sequence[Item]) -> list[bytearray]:
    """`items` in as many messages as keep each small."""
    if len(items) > _BATCH_ITEMS:
        starts = range(0, len(items), _BATCH_ITEMS)
        return [data for start in starts for data in frames(wrap, items[start : start + _BATCH_ITEMS])]
    data = frame(wrap(items))
    if len(data) > _BATCH_BYTES and (half := len(items) // 2):
        return frames(wrap, items[:half]) + frames(wrap, items[half:])
    return [data]
