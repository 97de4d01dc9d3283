"""A table that forgets a generator once nothing else refers to it. NumPy's allow no weak references."""

import sys
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")
_LEAST_SWEPT = 64


def _references(entry: tuple[Any, Any]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _references((object(), None))


class GeneratorTable(Generic[Value]):
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Any, Value]] = {}
        self._sweep_at = _LEAST_SWEPT

    def get(self, key: Hashable) -> tuple[Any, Value] | None:
        return self._entries.get(key)

    def add(self, key: Hashable, generator: Any, value: Value) -> tuple[Any, Value]:
        if len(self._entries) >= self._sweep_at:
            self._entries = {
                key: entry for key, entry in self._entries.items() if _references(entry) > _UNUSED
            }
            self._sweep_at = max(_LEAST_SWEPT, 2 * len(self._entries))
        return self._entries.setdefault(key, (generator, value))
