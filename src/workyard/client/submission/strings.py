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

_NOT_TEXT = ATOMS - {str}
_COLLECTIONS = (list, tuple, set, frozenset)
_BUILT_IN = {*_COLLECTIONS, dict}
_CODE = (types.FunctionType, types.ModuleType, type)
_SHORT_ROW = 32


def strings_in(values: Iterable[Any]) -> list[str]:
    """Looks into containers and plain objects."""
    found: list[str] = []
    seen: dict[int, Any] = {}
    level = list(values)
    while (kinds := set(map(type, level))) - _NOT_TEXT:
        if kinds == {str}:
            return found + level
        if not kinds.isdisjoint(ATOMS):
            found += [item for item in level if type(item) is str]
            level = [item for item in level if type(item) not in ATOMS]
            kinds -= ATOMS
        is_built_in = kinds <= _BUILT_IN
        if is_built_in and sum(map(len, level)) <= _SHORT_ROW * len(level):
            inside = _inside_built_in(level, kinds)
            # Short rows that hold nothing further cost less to open twice than to remember.
            if not gc.get_referents(*inside):
                return [*found, *filter(str.__instancecheck__, inside)]
        level = [seen.setdefault(id(item), item) for item in level if id(item) not in seen]
        level = _inside_built_in(level, kinds) if is_built_in else [*itertools.chain(*map(_inside, level))]
    return found


def _inside_built_in(level: list[Any], kinds: set[type]) -> list[Any]:
    if dict not in kinds:
        return gc.get_referents(*level)
    tables = [item for item in level if type(item) is dict]
    return [*itertools.chain(*level, *map(dict.values, tables))]


_is_path: Callable[[type], bool] = functools.lru_cache(1024)(lambda kind: issubclass(kind, str | os.PathLike))
"""Asking an abstract class takes a microsecond."""


def _inside(item: Any) -> Iterable[Any]:
    if isinstance(item, _COLLECTIONS):
        return item
    if isinstance(item, dict):
        return [*item.keys(), *item.values()]
    if _is_path(type(item)):
        try:
            return [str.__str__(os.fsdecode(item))]
        except (OSError, ValueError):
            return ()
    if isinstance(item, functools.partial):
        return [item.func, *item.args, *item.keywords.values()]
    if isinstance(item, types.MethodType):
        return [item.__self__]
    if isinstance(item, _CODE) or hasattr(type(item), "add_done_callback"):
        return ()
    if fields := getattr(type(item), "__dataclass_fields__", None):
        return [getattr(item, name, None) for name in fields]
    return [*getattr(item, "__dict__", {}).values()]
