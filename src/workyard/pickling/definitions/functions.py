"""Functions, their cells and their caches, written part by part."""

import builtins
import functools
import importlib
import marshal
import sys
import types
from collections.abc import Iterator
from typing import Any

from workyard.pickling.definitions.bytecode import names_in
from workyard.pickling.definitions.homes import Table, is_module, module_everywhere, scope_of, table_of

_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")

Reduced = tuple[Any, ...]


def cell_contents(cell: types.CellType) -> tuple[Any, ...]:
    """Its value, or nothing if it has none."""
    try:
        return (cell.cell_contents,)
    except ValueError:
        return ()


def annotations_of(item: Any) -> Table:
    try:
        annotations: Table = item.__annotations__
    except NameError:
        # From Python 3.14 they are worked out when they are read, and may name what does not exist.
        library = importlib.import_module("annotationlib")
        annotations = library.get_annotations(item, format=library.Format.STRING)
    return annotations


def attributes_of(function: types.FunctionType) -> Table:
    attributes = {name: getattr(function, name) for name in _ATTRIBUTES}
    attributes["__annotations__"] = annotations_of(function)
    if parameters := getattr(function, "__type_params__", ()):
        attributes["__type_params__"] = parameters
    return attributes


def carried_globals(function: types.FunctionType) -> Table:
    """The globals that it names, if they belong to no module and so must go with it."""
    if scope_of(function):
        return {}
    scope = function.__globals__
    return {name: scope[name] for name, *_ in names_in(function.__code__).chains if name in scope}


def submodules_of(function: types.FunctionType) -> list[str]:
    """The loaded modules that it reaches as attributes, as in `scipy.linalg.det`."""
    names = names_in(function.__code__)
    values = [function.__globals__.get(chain[0]) for chain in names.chains]
    values += [value for cell in function.__closure__ or () for value in cell_contents(cell)]
    return sorted({name for value in filter(is_module, values) for name in _below(value, names.attributes)})


def _below(package: Any, attributes: set[str]) -> Iterator[str]:
    if "__path__" in (table := table_of(package)):
        for attribute in attributes & table.keys():
            if sys.modules.get(name := f"{table['__name__']}.{attribute}") is table[attribute]:
                yield name
                yield from _below(table[attribute], attributes) if is_module(table[attribute]) else ()


def reduce_function(function: types.FunctionType, code: Any, scopes: dict[int, Table]) -> Reduced:
    """`code` pickles as its code. `scopes` keeps, for one pickle, the globals that belong to no module."""
    table = function.__globals__
    scope = scope_of(function) or scopes.setdefault(
        id(table), {name: table[name] for name in ("__name__", "__package__", "__file__") if name in table}
    )
    state = attributes_of(function), vars(function), carried_globals(function), submodules_of(function)
    return make_function, (code, scope, function.__closure__), state, None, None, fill_function


def make_function(code: types.CodeType, scope: str | Table, closure: Any) -> types.FunctionType:
    table = vars(import_module(scope)) if isinstance(scope, str) else scope
    table.setdefault("__builtins__", builtins)
    return types.FunctionType(code, table, None, None, closure)


def fill_function(function: types.FunctionType, state: tuple[Table, Table, Table, list[str]]) -> None:
    attributes, own_attributes, carried, submodules = state
    for name, value in attributes.items():
        setattr(function, name, value)
    vars(function).update(own_attributes)
    function.__globals__.update(carried)
    for name in submodules:
        import_module(name)


def import_module(name: str) -> types.ModuleType:
    return sys.modules.get(name) or importlib.import_module(name)


def reduce_module(module: types.ModuleType) -> Reduced:
    table = table_of(module)
    if module_everywhere(name := table.get("__name__")):
        return import_module, (name,)
    return types.ModuleType, (name,), {key: value for key, value in table.items() if key != "__builtins__"}


def reduce_code(code: types.CodeType) -> Reduced:
    return marshal.loads, (_marshalled(code, code.co_filename),)


@functools.lru_cache(1024)
def _marshalled(code: types.CodeType, _filename: str) -> bytes:
    """Code in two files may be equal."""
    return marshal.dumps(code)


def reduce_cell(cell: types.CellType) -> Reduced:
    return make_cell, (), cell_contents(cell), None, None, fill_cell


def make_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[Any, ...]) -> None:
    if contents:
        cell.cell_contents = contents[0]
