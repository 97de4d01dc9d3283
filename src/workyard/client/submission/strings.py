"""Find the strings in a call's values, since they may name files.

The walk takes a whole level of containers at a time, so a table of 5,000 rows needs no Python call for each.
"""

import functools
import gc
import itertools
import logging
import math
import os
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from workyard.pickling import packed_text
from workyard.pickling.definitions.homes import home_of
from workyard.pickling.loading import ATOMS

_COLLECTIONS = (list, tuple, set, frozenset)
_BUILT_IN = {*_COLLECTIONS, dict}
_BY_NAME = (types.ModuleType, types.BuiltinFunctionType, type, logging.Logger)
_SHORT = 32
_LEAVES = ATOMS | {type, object, range, weakref.ref}


class TooMany(Exception):
    pass


def strings_in(values: Iterable[Any], most: float = math.inf) -> list[str]:
    """Looks into containers, objects, arrays and closures. Raises TooMany on meeting over `most` objects."""
    found: list[str] = []
    seen: dict[int, Any] = {}
    level = list(values)
    while level:
        if (most := most - len(level)) < 0:
            raise TooMany
        if len(level) > _SHORT:
            kinds = set(map(type, level))
            if kinds <= _LEAVES:
                return found + _texts(level, kinds)
            if kinds <= _BUILT_IN and sum(map(len, level)) <= _SHORT * len(level):
                inside = _inside_built_in(level, kinds)
                # Short rows that hold nothing further cost less to open twice than to remember.
                if (kinds := set(map(type, inside))) <= ATOMS:
                    return found + _texts(inside, kinds)
        items, level = level, []
        for item in items:
            kind: Any = type(item)
            if kind not in _LEAVES:
                if (address := id(item)) not in seen:
                    seen[address] = item
                    level += _opener(kind)(item)
            elif kind is str:
                found.append(item)
            elif kind is bytes:
                found += packed_text.texts_among([item])
    return found


def _texts(atoms: list[Any], kinds: set[type]) -> list[str]:
    if bytes in kinds:
        return packed_text.texts_among(atoms)
    return list(filter(str.__instancecheck__, atoms)) if str in kinds else []


def _inside_built_in(level: list[Any], kinds: set[type]) -> list[Any]:
    if dict not in kinds:
        return gc.get_referents(*level)
    tables = [item for item in level if type(item) is dict]
    return [*itertools.chain(*level, *map(dict.values, tables))]


@functools.lru_cache(1024)
def _opener(kind: Any) -> Callable[[Any], Iterable[Any]]:
    """Gives what an instance holds."""
    if kind in _COLLECTIONS:
        return _items_of
    if kind is dict:
        return lambda table: [*table, *table.values()]
    if issubclass(kind, dict):
        return lambda table: [*dict.keys(table), *_attributes_of(table)]
    if issubclass(kind, str | os.PathLike):
        return _as_text
    if issubclass(kind, functools.partial):
        return lambda call: [call.func, *call.args, *call.keywords.values()]
    if kind is types.MethodType:
        return lambda method: [method.__self__]
    if kind is types.FunctionType:
        return lambda it: () if home_of(it) else (it.__closure__, it.__defaults__, it.__kwdefaults__)
    if issubclass(kind, _BY_NAME) or hasattr(kind, "add_done_callback"):
        return lambda _: ()
    parts_of = packed_text.reader_for(kind) or (_attributes_of if kind.__dictoffset__ else gc.get_referents)
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    # A compiled function points to all of its module.
    return (lambda it: () if home_of(it) else parts_of(it)) if is_callable else parts_of


def _items_of(collection: Any) -> Iterable[Any]:
    """Weak references cannot be pickled, so a list of them does not travel. pandas keeps hundreds in one."""
    return () if type(next(iter(collection), None)) is weakref.ref else collection


def _attributes_of(item: Any) -> list[Any]:
    """Their values, in slots too, and not their names."""
    table = getattr(item, "__dict__", {})
    return [*table.values(), *[it for it in gc.get_referents(item) if it is not table]]


def _as_text(path: Any) -> list[str]:
    try:
        return [str.__str__(os.fsdecode(path))]
    except (OSError, ValueError):
        return []
