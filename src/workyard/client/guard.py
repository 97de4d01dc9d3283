"""Tell, much faster than by pickling it again, whether a function would pickle as it did before.

What cannot change is compared by identity: each global, cell, default and attribute of the functions
and classes that travel by value. What can change is pickled, with those left out, and hashed.
"""

import enum
import operator
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

from workyard.protocol.calls import ATOMS, describe
from workyard.protocol.pickling import Pickler, by_value, cell_value, global_names

_ABSENT = object()
_CODE = (types.FunctionType, type)
_FIXED = (*_CODE, enum.Enum, property, classmethod, staticmethod, types.MemberDescriptorType)


def _is_fixed(value: Any) -> bool:
    if type(value) in ATOMS or value is _ABSENT or isinstance(value, _FIXED):
        return True
    if type(value) in (tuple, frozenset):
        return all(map(_is_fixed, value))
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    return isinstance(value, types.ModuleType) and value.__name__ in sys.modules and not by_value(value)


class _Prober(Pickler):
    def reducer_override(self, item: Any) -> Any:
        return (int, (id(item),)) if isinstance(item, _CODE) and item is not int else NotImplemented


def _probe(values: list[Any]) -> bytes:
    prober = _Prober()
    prober.dump(values)
    return describe(prober.sink.chunks + prober.sink.buffers).digest


class Guard:
    """`met` is what pickling `root` comes across."""

    def __init__(self, root: Any, met: Sequence[Any]) -> None:
        self._functions: list[tuple[Any, ...]] = []
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[types.CellType, Any]] = []
        self._tables: list[tuple[Mapping[str, Any], list[str], list[Any]]] = []
        self._reached = [root]
        for item in filter(by_value, met):
            if isinstance(item, type):
                self._watch_table(vars(item), skip_special=True)
            else:
                self._watch_function(item)
        self._changeable = [value for value in self._reached if not _is_fixed(value)]
        self._digest = _probe(self._changeable) if self._changeable else b""
        self._plain = not (self._cells or self._tables or self._changeable)

    def holds(self) -> bool:
        for function, code, defaults, keywords, attributes in self._functions:
            if (
                function.__code__ is not code
                or function.__defaults__ is not defaults
                or function.__kwdefaults__ is not keywords
                or (function.__dict__ or None) is not attributes
            ):
                return False
        for table, name, value in self._globals:
            if table.get(name, _ABSENT) is not value:
                return False
        return self._plain or self._rest_holds()

    def _rest_holds(self) -> bool:
        for cell, value in self._cells:
            if cell_value(cell) is not value:
                return False
        for table, names, values in self._tables:
            if list(table) != names or not all(map(operator.is_, table.values(), values)):
                return False
        return not self._changeable or _probe(self._changeable) == self._digest

    def _watch_function(self, function: types.FunctionType) -> None:
        defaults, keywords, attributes = (
            function.__defaults__,
            function.__kwdefaults__,
            vars(function) or None,
        )
        self._functions.append((function, function.__code__, defaults, keywords, attributes))
        self._reached.append(defaults)
        for name in global_names(function):
            self._reached.append(function.__globals__.get(name, _ABSENT))
            self._globals.append((function.__globals__, name, self._reached[-1]))
        for cell in function.__closure__ or ():
            self._reached.append(cell_value(cell))
            self._cells.append((cell, self._reached[-1]))
        for table in (keywords, attributes):
            if table is not None:
                self._watch_table(table)

    def _watch_table(self, table: Mapping[str, Any], skip_special: bool = False) -> None:
        self._tables.append((table, list(table), list(table.values())))
        # Such as `__dataclass_fields__`, `_member_map_` and `_abc_impl`, which are made with the class.
        self._reached += [
            value
            for name, value in table.items()
            if not (skip_special and (name[:1] == name[-1:] == "_" or name == "_abc_impl"))
        ]
