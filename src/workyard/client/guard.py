"""Tell, much faster than by pickling it again, whether a function would pickle as it did before.

What cannot change is compared by identity: each global, cell, default and attribute of the functions
and classes that travel by value. What can change is pickled, with those left out, and hashed.
"""

import enum
import operator
import pickle
import sys
import types
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from workyard.protocol.calls import ATOMS, describe
from workyard.protocol.pickling import Pickler, by_value, cell_value, global_names
from workyard.protocol.uncopied import home_of_generator, stand_in

_ABSENT = object()
_SMALL_BYTES = 1 << 16
_CODE = (types.FunctionType, type)
_FIXED = (*_CODE, enum.Enum, property, classmethod, staticmethod, types.MemberDescriptorType)


def _is_fixed(value: Any) -> bool:
    if type(value) in ATOMS or value is _ABSENT or isinstance(value, _FIXED):
        return True
    if type(value) in (tuple, frozenset):
        return all(map(_is_fixed, value))
    if home_of_generator(value):
        return True
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    return isinstance(value, types.ModuleType) and value.__name__ in sys.modules and not by_value(value)


class _Prober(Pickler):
    opaque: Container[int] = ()
    is_plain = True

    def reducer_override(self, item: Any) -> Any:
        self.is_plain = False
        is_opaque = (isinstance(item, _CODE) and item is not int) or id(item) in self.opaque
        if is_opaque:
            return int, (id(item),)
        return (type(item).__name__ in self.uncopied and stand_in(item)) or NotImplemented


def _watch_contents(values: list[Any], opaque: Container[int]) -> Callable[[], bool]:
    def probe() -> tuple[bytes, bool]:
        prober = _Prober()
        prober.opaque = opaque
        prober.dump(values)
        blob = describe(prober.sink.chunks + prober.sink.buffers)
        return blob.digest, prober.is_plain and blob.size < _SMALL_BYTES

    digest, is_small_and_plain = probe()
    pickled = pickle.dumps(values, 5) if is_small_and_plain else b""

    def unchanged() -> bool:
        try:
            return pickle.dumps(values, 5) == pickled if pickled else probe()[0] == digest
        except Exception:
            return False

    return unchanged


class Guard:
    """`met` is what pickling `root` comes across. `opaque` has the ids of what stays behind."""

    def __init__(self, root: Any, met: Sequence[Any], opaque: Container[int] = ()) -> None:
        self._opaque = opaque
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
        changeable = [value for value in self._reached if not _is_fixed(value)]
        self._unchanged = _watch_contents(changeable, opaque) if changeable else None
        self._plain = not (self._cells or self._tables or changeable)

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
        return not self._unchanged or self._unchanged()

    def _watch_function(self, function: types.FunctionType) -> None:
        defaults, keywords, attributes = (
            function.__defaults__,
            function.__kwdefaults__,
            vars(function) or None,
        )
        self._functions.append((function, function.__code__, defaults, keywords, attributes))
        self._reached.append(defaults)
        for name in () if id(function.__globals__) in self._opaque else global_names(function):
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
