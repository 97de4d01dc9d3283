"""Split a closure into what calls share and what is each call's own.

    for i in range(1000):
        submit(lambda i=i: model.predict(i))

makes a thousand functions. All have the same code, and the same `model` in a cell. That much is the
*template*, which is sent once. Defaults, and cells that hold small constants, go with the arguments. So does
a cell that holds another long list each time, such as a slice of a table, unless the call can reach
part of that list in another way too.
"""

import functools
import gc
import sys
import threading
import types
from typing import Any

from workyard.pickling.definitions import functions
from workyard.pickling.definitions.bytecode import names_in
from workyard.pickling.definitions.homes import home_of
from workyard.pickling.loading import ATOMS

_SHORT = 1000
_LONG = 64
_KEPT = 256
_CONTAINERS = {list, tuple, dict, set, frozenset}
_CODE = (types.FunctionType, types.ModuleType, type)
_NUMBERS = ATOMS - {str, bytes}

Own = tuple[Any, ...] | None
"""The arguments with which a template makes the function. None if it is the function."""
Split = tuple[tuple[Any, ...], Own]
"""The template's key, and the rest. The key ends with the id of each cell's value, or 0 if not shared."""


def _is_small_constant(value: Any) -> bool:
    kind = type(value)
    if kind is tuple:
        return len(value) < _SHORT and all(map(_is_small_constant, value))
    return kind in _NUMBERS or (kind in ATOMS and len(value) < _SHORT)


def _references(table: dict[int, Any]) -> list[int]:
    return list(map(sys.getrefcount, table.values()))


_ONLY_IN_TABLE = _references({0: []})[0]


class Splitter:
    def __init__(self) -> None:
        self._cells: set[tuple[types.CodeType, int]] = set()
        self._containers: dict[int, Any] = {}
        """By id, the long ones that cells have held and the program still has."""
        self._lock = threading.RLock()

    def split(self, function: types.FunctionType) -> Split | None:
        """None if it must stay whole."""
        shared, varying, code = list[int](), [], function.__code__
        if function.__dict__:
            return None
        if cells := function.__closure__:
            if names_in(code).rebinds_closure:
                return None
            for cell in cells:
                if not (contents := functions.cell_contents(cell)):
                    return None
                value = contents[0]
                if _is_small_constant(value) or (
                    type(value) in _CONTAINERS and self._is_another(value, (code, len(shared)))
                ):
                    varying.append(value)
                    shared.append(0)
                elif type(value) is types.FunctionType and value.__closure__ and not home_of(value):
                    # The two may share a cell.
                    return None
                else:
                    shared.append(id(value))
        defaults, keywords = function.__defaults__, function.__kwdefaults__
        own = (defaults, keywords, *varying) if defaults or keywords or varying else None
        return (id(code), id(function.__globals__), function.__qualname__, own is None, *shared), own

    def _is_another(self, container: Any, cell: tuple[types.CodeType, int]) -> bool:
        """Whether it is long and new, in a cell that has held others. Watching it would be wasted."""
        if len(container) < _LONG or id(container) in self._containers:
            return False
        with self._lock:
            counted = zip(_references(self._containers), self._containers.items(), strict=True)
            self._containers = dict([entry for count, entry in counted if count > _ONLY_IN_TABLE][-_KEPT:])
            self._containers[id(container)] = container
            if cell in self._cells:
                return True
            if len(self._cells) > _KEPT:
                self._cells.clear()
            self._cells.add(cell)
            return False


def shares_objects(own: tuple[Any, ...], ids: set[int]) -> bool:
    """Whether the cells that go with the call hold an object with one of these ids."""
    seen: dict[int, Any] = {}
    level = list(own[2:]) if ids else []
    while kinds := set(map(type, level)) - ATOMS:
        kinds = {kind for kind in kinds if not issubclass(kind, _CODE)}
        new = {id(item): item for item in level if type(item) in kinds and id(item) not in seen}
        if not ids.isdisjoint(new):
            return True
        seen |= new
        level = gc.get_referents(*new.values())
    return False


def template_of(function: types.FunctionType, parts: Split) -> Any:
    key, own = parts
    given = function.__closure__ or ()
    cells = [
        types.CellType(cell.cell_contents) if is_shared else types.CellType()
        for cell, is_shared in zip(given, key[len(key) - len(given) :], strict=True)
    ]
    template = types.FunctionType(function.__code__, function.__globals__, None, None, tuple(cells) or None)
    for name, value in functions.attributes_of(function).items():
        if name not in ("__defaults__", "__kwdefaults__"):
            setattr(template, name, value)
    return template if own is None else functools.partial(join, template)


def join(template: types.FunctionType, defaults: Any, keywords: Any, *constants: Any) -> types.FunctionType:
    cells = template.__closure__
    if constants and cells:
        given = iter(constants)
        cells = tuple([it if functions.cell_contents(it) else types.CellType(next(given)) for it in cells])
    function = types.FunctionType(template.__code__, template.__globals__, template.__name__, defaults, cells)
    function.__qualname__, function.__kwdefaults__ = template.__qualname__, keywords
    return function


def carried(function: Any) -> Any:
    """The template of a callable that goes whole with the arguments."""
    return function
