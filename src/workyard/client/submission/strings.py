"""Find the strings in a call's values, since they may name files.

The walk takes a whole level of containers at a time, so a table of 5,000 rows needs no Python call for each.
"""

import functools
import gc
import itertools
import os
import types
from collections.abc import Callable, Iterable
from typing import Any

from workyard.pickling.loading import ATOMS

_COLLECTIONS = (list, tuple, set, frozenset)
_BUILT_IN = {*_COLLECTIONS, dict}
_CODE = (types.FunctionType, types.ModuleType, type)
_SHORT = 32


def strings_in(values: Iterable[Any]) -> list[str]:
    """Looks into containers and plain objects."""
    found: list[str] = []
    seen: dict[int, Any] = {}
    level = list(values)
    while level:
        if len(level) > _SHORT:
            kinds = set(map(type, level))
            if kinds <= ATOMS:
                return found + [item for item in level if type(item) is str] if str in kinds else found
            if kinds <= _BUILT_IN and sum(map(len, level)) <= _SHORT * len(level):
                inside = _inside_built_in(level, kinds)
                # Short rows that hold nothing further cost less to open twice than to remember.
                if not gc.get_referents(*inside):
                    return [*found, *filter(str.__instancecheck__, inside)]
        items, level = level, []
        for item in items:
            kind: Any = type(item)
            if kind is str:
                found.append(item)
            elif kind not in ATOMS and id(item) not in seen:
                seen[id(item)] = item
                level += _opener(kind)(item)
    return found


def _inside_built_in(level: list[Any], kinds: set[type]) -> list[Any]:
    if dict not in kinds:
        return gc.get_referents(*level)
    tables = [item for item in level if type(item) is dict]
    return [*itertools.chain(*level, *map(dict.values, tables))]


@functools.lru_cache(1024)
def _opener(kind: type) -> Callable[[Any], Iterable[Any]]:
    """Gives what an instance holds."""
    if issubclass(kind, _COLLECTIONS):
        return iter
    if issubclass(kind, dict):
        return lambda table: [*table.keys(), *table.values()]
    if issubclass(kind, str | os.PathLike):
        return _as_text
    if issubclass(kind, functools.partial):
        return lambda call: [call.func, *call.args, *call.keywords.values()]
    if kind is types.MethodType:
        return lambda method: [method.__self__]
    if issubclass(kind, _CODE) or hasattr(kind, "add_done_callback"):
        return lambda _: ()
    if fields := getattr(kind, "__dataclass_fields__", None):
        return lambda item: [getattr(item, name, None) for name in fields]
    return lambda item: getattr(item, "__dict__", {}).values()


def _as_text(path: Any) -> list[str]:
    try:
        return [str.__str__(os.fsdecode(path))]
    except (OSError, ValueError):
        return []
