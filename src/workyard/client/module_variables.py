"""Follow `Mentions` to each variable that a task could use: those of modules, classes and closures."""

import enum
import functools
import re
import types
from collections.abc import Iterator, Sized
from typing import Any

from workyard.client.module_reach import ANY_MODULE, Mentions, Search, Table, facts_of_code
from workyard.protocol.module_state import ABSENT, ATTRIBUTE, ITEM, VARIABLE, Path, follow, read

_WRAPPED = ("__func__", "__wrapped__", "py_func", "fget", "fset", "func")
_words_in = re.compile(rb"[A-Za-z_]\w*").findall


def is_code(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, type | types.FunctionType | types.ModuleType) or hasattr(kind, "__get__"):
        return not issubclass(kind, types.MethodType | functools.partial)
    if kind is types.BuiltinFunctionType:
        return isinstance(value.__self__, types.ModuleType | None)
    return callable(value) and read(value, (VARIABLE, "__wrapped__")) is not ABSENT


class Variable:
    def __init__(self, path: Path) -> None:
        self.path, self.owner = path, follow(path[:-1])
        self.value = read(self.owner, path[-1])
        self.name = next(key for kind, key in reversed(path[1:]) if kind == VARIABLE)
        self.mentions: Mentions | None = None
        self.sizes: list[tuple[Sized, int]] = []
        """Of its own table of attributes, which may gain a name."""


class Variables:
    """Remembers what it reads, so it is of no use once any of that has changed."""

    def __init__(self, tables: dict[str, Table], unloaded: dict[str, bytes]) -> None:
        self.known: dict[Path, Variable] = {}
        self._tables, self._unloaded = tables, unloaded
        self._places: dict[int, Path] = {}

    def reach(self, mentions: Mentions) -> tuple[list[Variable], Search]:
        search, found, read_texts = Search(self._tables), dict[Path, Variable](), set[str]()
        search.include(mentions)
        while paths := set(self._named(search, found, read_texts)) - found.keys():
            for path in sorted(paths, key=repr):
                found[path] = variable = self.known.get(path) or self.known.setdefault(path, Variable(path))
                search.include(self._mentions_of(variable))
        return [found[path] for path in sorted(found, key=repr)], search

    def _named(self, search: Search, found: dict[Path, Variable], read_texts: set[str]) -> Iterator[Path]:
        self._import(search, read_texts)
        for path in list(search.paths):
            if len(path) == 1 and path[0] in self._tables:
                search.modules.add(path[0])
                yield from _members(path, self._tables[path[0]])
            elif path[0] in self._tables:
                yield path
        for module in search.modules & self._tables.keys():
            for name in search.words & self._tables[module].keys():
                if name[:2] != "__":
                    yield module, (VARIABLE, name)
            if "__getattr__" in self._tables[module]:
                yield module, (VARIABLE, "__getattr__")
        for variable in found.values():
            if issubclass(type(variable.value), types.ModuleType) and variable.name in search.bare:
                for name in search.names_of(variable.value):
                    yield from _members((name,), self._tables[name])

    def _import(self, search: Search, read_texts: set[str]) -> None:
        """What the task imports and the program has not is known only as words."""
        if not search.imports:
            return
        anything, before = ANY_MODULE in search.imports, None
        while before != len(read_texts):
            before = len(read_texts)
            named = {part for name in search.imports for part in name.split(".")}
            for module, text in self._unloaded.items():
                if module not in read_texts and (anything or module.rpartition(".")[2] in named):
                    read_texts.add(module)
                    words = set(map(bytes.decode, _words_in(text)))
                    search.words |= words
                    search.imports |= words
        for module in self._tables:
            last = module.rpartition(".")[2]
            if anything or last in named or ("" in named and self._tables[module].get("__path__")):
                search.modules.add(module)
            if module in search.bare or (last in search.bare and last in named):
                search.paths.add((module,))

    def _mentions_of(self, variable: Variable) -> Mentions:
        if variable.mentions is None:
            search, value = Search(self._tables), variable.value
            if issubclass(type(value), types.ModuleType) and variable.path[-1][0] == VARIABLE:
                search.modules.update(search.names_of(value))
            elif is_code(value):
                self._open(variable, search)
            else:
                search.look_in([value])
            variable.mentions = search.mentions()
        return variable.mentions

    def _open(self, variable: Variable, search: Search) -> None:
        """The parts of a function or class are variables too, under the first path that led to it."""
        value, path = variable.value, variable.path
        is_class = issubclass(type(value), type)
        home = search.home(value) if is_class or type(value) is types.FunctionType else None
        if (place := self._places.setdefault(id(value), home or path)) != path:
            search.paths.add(place)
        elif is_class and home:
            variable.sizes.append((vars(value), len(vars(value))))
            search.paths.update(_members(path, vars(value)))
            search.look_in([type(value), *value.__bases__])
            if issubclass(value, enum.Enum):
                search.look_in([vars(member) for member in value])
        elif type(value) is types.FunctionType:
            self._open_function(variable, search)
        elif wrapped := [name for name in _WRAPPED if not is_class and _has(value, name)]:
            search.paths.add((*path, (ATTRIBUTE, wrapped[0])))
            search.look_in([getattr(value, name) for name in wrapped[1:]])
        else:
            search.look_in([value])

    def _open_function(self, variable: Variable, search: Search) -> None:
        function, path = variable.value, variable.path
        is_own = search.own_module(function.__globals__) and function.__code__.co_filename[:1] != "<"
        search.look_in(search.read_code(function.__code__, function.__globals__))
        for at, cell in enumerate(function.__closure__ or ()):
            held = read(cell, (ATTRIBUTE, "cell_contents"))
            if (name := function.__code__.co_freevars[at]) == "__classdict__":
                continue
            is_dispatch_table = name == "registry" and function.__globals__ is vars(functools)
            if is_own or is_dispatch_table or type(held) is types.FunctionType:
                search.paths.add(
                    (*path, (ATTRIBUTE, "__closure__"), (ITEM, at), (ATTRIBUTE, "cell_contents"))
                )
            else:
                search.look_in([held])
        if is_own:
            variable.sizes.append((vars(function), len(vars(function))))
            search.paths.update(_members(path, vars(function)))
            search.paths.update(
                (*path, (ATTRIBUTE, name))
                for name in ("__defaults__", "__kwdefaults__")
                if getattr(function, name)
            )
            if "__subclasses__" in facts_of_code(function.__code__).words:
                search.paths.update((module,) for module in self._tables)
        else:
            search.look_in([function.__defaults__, vars(function)])


def _has(value: Any, name: str) -> bool:
    return callable(read(value, (ATTRIBUTE, name)))


def _members(path: Path, table: Any) -> Iterator[Path]:
    """Data with a name such as `__slots__` or `_member_map_` is Python's own."""
    for name, value in list(table.items()):
        is_special = not isinstance(name, str) or name[:1] == name[-1:] == "_" or name == "_abc_impl"
        if not is_special or (isinstance(name, str) and len(path) > 1 and is_code(value)):
            yield (*path, (VARIABLE, name))
