"""Find what, in the user's own modules, some functions and values could use when a task runs."""

import concurrent.futures
import dis
import functools
import gc
import logging
import operator
import sys
import threading
import types
from collections.abc import Iterable, Sequence
from itertools import compress, pairwise
from typing import Any, NamedTuple

from workyard.protocol.calls import ATOMS
from workyard.protocol.module_state import VARIABLE, Path, read
from workyard.protocol.pickling import cell_value

ANY_MODULE = "*"
"""Stands for a name that is worked out when the task runs."""
_ROWS = 64
_BY_NAME = {"import_module", "__import__"}
_WHOLE_SCOPE = {"globals", "eval", "exec"}
_NO_FURTHER = (
    *(types.CodeType, types.FrameType, types.TracebackType),
    *(logging.Logger, threading.Thread, concurrent.futures.Executor),
)
_SPECIAL = (types.FunctionType, types.ModuleType, type, types.GeneratorType, concurrent.futures.Future)

Table = dict[str, Any]


class Mentions(NamedTuple):
    paths: frozenset[Path] = frozenset()
    """A path with no steps is a module that is used in ways that cannot be followed."""
    modules: frozenset[str] = frozenset()
    """Those whose variables are used if `words` has their names."""
    words: frozenset[str] = frozenset()
    bare: frozenset[str] = frozenset()
    """Names that are used other than to get at an attribute."""
    imports: frozenset[str] = frozenset()
    rebound: frozenset[str] = frozenset()

    def __or__(self, other: "Mentions") -> "Mentions":
        return Mentions._make(map(operator.or_, self, other))


NOTHING = Mentions()


class CodeFacts:
    """Of a function and those within it."""

    def __init__(self, code: types.CodeType) -> None:
        self.words = set(code.co_names)
        self.globals: set[str] = set()
        self.bare: set[str] = set()
        self.imports: set[str] = set()
        """As written, so a relative one lacks its package."""
        self.rebound: set[str] = set()
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        aliases = []
        for step, following in pairwise(steps):
            name = step.opname
            if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                self.globals.add(step.argval)
            elif name in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF"):
                self.rebound.add(step.argval)
            elif name in ("IMPORT_NAME", "IMPORT_FROM"):
                self.imports.add(step.argval)
                aliases.append((step.argval, following.argval))
            gets_attribute = following.opname.endswith(("_ATTR", "_METHOD"))
            if "LOAD_" in name and "CONST" not in name and "CLOSURE" not in name:
                names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
                self.bare.update(names[:-1] if gets_attribute and following.argval != "__dict__" else names)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                for field, names in vars(facts_of_code(constant)).items():
                    getattr(self, field).update(names)
            elif isinstance(constant, str) and constant.isidentifier():
                self.words.add(constant)
        self.bare.update(name for name, alias in aliases if alias in self.bare)
        if not _BY_NAME.isdisjoint(code.co_names) or {"sys", "modules"} <= self.words:
            self.imports.add(ANY_MODULE)


facts_of_code = functools.lru_cache(4096)(CodeFacts)


class Search:
    """Looks through values as far as what has a place in one of `tables`, and collects `Mentions`."""

    def __init__(self, tables: dict[str, Table]) -> None:
        self.paths: set[Path] = set()
        self.modules: set[str] = set()
        self.words: set[str] = set()
        self.bare: set[str] = set()
        self.imports: set[str] = set()
        self.rebound: set[str] = set()
        self._tables = tables
        self._seen: dict[int, Any] = {}

    def mentions(self) -> Mentions:
        if not (self.paths or self.modules or self.imports):
            return NOTHING
        return Mentions(*(frozenset(getattr(self, field)) for field in Mentions._fields))

    def include(self, mentions: Mentions) -> None:
        for field, names in zip(Mentions._fields, mentions, strict=True):
            getattr(self, field).update(names)

    def look_in(self, level: Sequence[Any]) -> "Search":
        """A level at a time, so that a long list of plain data costs no line of Python for each item."""
        while kinds := set(map(type, level)) - ATOMS:
            level = list(compress(level, map(kinds.__contains__, map(type, level))))
            if len(level) > _ROWS and kinds <= {tuple, list, dict} and _are_rows_of_atoms(level):
                break
            fresh = dict(zip(map(id, level), level, strict=True))
            for key in fresh.keys() & self._seen.keys():
                del fresh[key]
            self._seen |= fresh
            plain = set(filter(_is_plain, kinds))
            within = compress(fresh.values(), map(plain.__contains__, map(type, fresh.values())))
            level = gc.get_referents(*within)
            level += [kind for kind in kinds if kind.__module__ != "builtins"]
            if plain != kinds:
                for item in fresh.values():
                    if type(item) not in plain:
                        level += self._inside(item)
        return self

    def own_module(self, scope: Table) -> str | None:
        name = scope.get("__name__")
        return name if isinstance(name, str) and self._tables.get(name) is scope else None

    def home(self, item: Any) -> Path | None:
        """Where a function or class of the user's is kept under its own name."""
        if (module := item.__module__) not in self._tables:
            return None
        value, path = sys.modules.get(module), (module,)
        for name in item.__qualname__.split("."):
            value, path = read(value, (VARIABLE, name)), (*path, (VARIABLE, name))  # type: ignore[assignment]
        return path if value is item else None

    def read_code(self, code: types.CodeType, scope: Table) -> list[Any]:
        """Gives the globals that it uses, where those are the program's."""
        module = self.own_module(scope)
        if module is None and scope.get("__name__") != "__main__" and scope.get("__name__") in sys.modules:
            return []
        facts = facts_of_code(code)
        self.words |= facts.words
        self.bare |= facts.bare
        self.rebound |= facts.rebound
        self.imports |= facts.imports - sys.stdlib_module_names if module is None else facts.imports
        if module:
            self.paths.update((module, (VARIABLE, name)) for name in facts.globals)
            if not _WHOLE_SCOPE.isdisjoint(facts.globals):
                self.paths.add((module,))
            return []
        used = []
        for name in facts.globals:
            value = scope.get(name)
            if issubclass(type(value), types.ModuleType) and name not in facts.bare:
                self.modules.update(self.names_of(value))
            else:
                used.append(value)
        return used

    def names_of(self, module: Any) -> list[str]:
        """Its own name if it is the user's, or those of the user's modules in a package with no code."""
        name = object.__getattribute__(module, "__dict__").get("__name__")
        if name in self._tables:
            return [name]
        return [other for other in self._tables if other.startswith(f"{name}.")]

    def _inside(self, item: Any) -> Iterable[Any]:
        kind = type(item)
        if issubclass(kind, types.ModuleType):
            self.paths.update((name,) for name in self.names_of(item))
        elif issubclass(kind, concurrent.futures.Future):
            # Its result may be of any class that its task could use.
            function = item.job.spec.function if hasattr(item, "job") else None
            self.include(getattr(function, "mentions", NOTHING))
        elif kind is types.GeneratorType and (frame := item.gi_frame):
            return [*self.read_code(item.gi_code, frame.f_globals), *gc.get_referents(item)[1:]]
        elif issubclass(kind, type) or kind is types.FunctionType:
            if path := self.home(item):
                self.paths.add(path[:2])
            elif kind is types.FunctionType:
                held = [cell_value(cell) for cell in item.__closure__ or ()]
                held += [item.__defaults__, item.__kwdefaults__, vars(item)]
                return held + self.read_code(item.__code__, item.__globals__)
            elif item.__module__ == "__main__" or item.__module__ in self._tables:
                return [*vars(item).values(), *item.__bases__]
        elif _is_array(kind) and item.dtype.hasobject:
            return [item.tolist()]
        return ()


def _are_rows_of_atoms(rows: list[Any]) -> bool:
    """Long rows are left out, since they may all be one list, which is better looked through once."""
    return sum(map(len, rows)) < _ROWS * len(rows) and ATOMS.issuperset(map(type, gc.get_referents(*rows)))


def _is_array(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("numpy"), "ndarray", ()))


@functools.lru_cache(1024)
def _is_plain(kind: type) -> bool:
    """Whether to go on to all that an instance refers to."""
    if issubclass(kind, (*_SPECIAL, *_NO_FURTHER)) or _is_array(kind):
        return False
    return not str(kind.__module__).startswith("workyard.") or kind.__module__ == "workyard.joblib"
