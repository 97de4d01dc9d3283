"""Find the settings that a program has changed in its own modules, as in `config.SCALE = 5`.

A worker imports the module afresh, so what has changed is assigned again at the end of the text that it
is sent. A literal is compared with the text. A computed value cannot be, so it counts as changed if the
program has a statement that stores to it, or if it is rebound between two submits. What the module's own
code changes is left alone: it may be a cache, or say that something has been set up.
"""

import contextlib
import linecache
import pickle
import re
import sys
import types
from collections import defaultdict
from collections.abc import Callable
from operator import is_
from typing import Any

from workyard.client.module_text import ANY, facts_of
from workyard.model.errors import say
from workyard.protocol.modules import Source
from workyard.protocol.pickling import Pickler, by_value, is_constant

_MOST_BYTES = 1 << 20
_CODE = (types.ModuleType, types.FunctionType, types.BuiltinFunctionType, type)
_ABSENT = object()

Table = dict[str, Any]


def _stored_to(sources: dict[str, Source], tables: dict[str, Table]) -> dict[str, set[str]]:
    """For each module, the names that the program, or a function of another module, stores to."""
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    cells = main.get("_ih") or ["".join(linecache.getlines(main.get("__file__") or ""))]
    writers = [(main, facts_of(cell.encode(errors="replace")).stores) for cell in cells]
    writers += [(tables[name], facts_of(sources[name].text).later_stores) for name in tables]
    by_word, holders, stored = defaultdict(list), defaultdict(list), defaultdict(set)
    for module, table in tables.items():
        by_word[module.rpartition(".")[2]].append(module)
        for name, value in list(table.items()):
            holders[name, id(value)].append(module)
    for scope, stores in writers:
        for owner, name in stores:
            if not owner:
                modules = holders.get((name, id(scope.get(name, _ABSENT))), [])
            elif type(alias := scope.get(owner)) is types.ModuleType:
                modules = [alias.__name__]
            else:
                modules = by_word.get(owner, [])
            if owner or (scope is main and not issubclass(type(scope.get(name)), _CODE)):
                for module in modules:
                    stored[module].add(name)
    return stored


def _frozen(value: Any) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception:
        return b""


def _same(value: Any, literal: Any) -> bool:
    with contextlib.suppress(Exception):
        return type(value) is type(literal) and bool(value == literal)
    return False


class ModuleSettings:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self._said: set[str] = set()
        self._tables: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []
        self._changeable: list[Any] = []
        self._pickled = b""
        self._sized: list[Table] = []
        self._size = 0
        self._first: dict[str, tuple[Any, Table]] = {}
        """Each module's spec, and what it held when it was first seen."""

    def unchanged(self) -> bool:
        return (
            all(map(is_, map(dict.get, self._tables, self._names), self._values))
            and sum(map(len, self._sized)) == self._size
            and (not self._changeable or _frozen(self._changeable) == self._pickled)
        )

    def apply(self, sources: dict[str, Source], tables: dict[str, Table]) -> None:
        """Add the assignments to the sources of the loaded modules, whose variables `tables` has."""
        texts = [source.text for source in sources.values()]
        tables = {module: table for module, table in tables.items() if module in sources}
        stored = _stored_to(sources, tables)
        # Reloading a module gives it a new spec.
        self._tables, self._names = list(tables.values()), ["__spec__"] * len(tables)
        self._values, self._changeable = [table["__spec__"] for table in self._tables], []
        for module, table in tables.items():
            sources[module].text += self._assignments(
                module, table, sources[module].text, stored[module], texts
            )
        self._pickled = _frozen(self._changeable)
        self._sized = list(tables.values())
        self._size = sum(map(len, self._sized))

    def _assignments(
        self, module: str, table: Table, text: bytes, stored: set[str], texts: list[bytes]
    ) -> bytes:
        facts, lines, now = facts_of(text), b"", table.copy()
        if self._first.get(module, [None])[0] is not now["__spec__"]:
            self._first[module] = now["__spec__"], now
        first = self._first[module][1]
        for name, value in sorted(now.items()):
            is_setting = not name.startswith("_") and not issubclass(type(value), _CODE)
            if not name.isidentifier() or issubclass(type(value), types.ModuleType):
                continue
            if not is_setting and name not in stored:
                continue
            if name in facts.literals:
                changed = not _same(value, facts.literals[name])
            else:
                changed = (
                    not stored.isdisjoint((name, ANY))
                    or (facts.all_bindings_seen and name not in facts.bindings)
                    or first.get(name, _ABSENT) is not value
                )
            if changed:
                lines += (line := self._assignment(module, name, value, text, name in stored, texts))
                if not line:
                    continue
            elif name in facts.globals and name not in facts.literals:
                self._say_missed(f"{module}.{name}", "may have")
                continue
            self._tables.append(table)
            self._names.append(name)
            self._values.append(value)
            if (changed or name in facts.literals) and not is_constant(value):
                self._changeable.append(value)
        return lines

    def _assignment(
        self, module: str, name: str, value: Any, text: bytes, stored: bool, texts: list[bytes]
    ) -> bytes:
        facts, pickled = facts_of(text), self._plain(value)
        # Importing the other module would add its entry a second time.
        growth = re.compile(rb"\b%b(?:\.append|\.extend|\.insert| *\+=)" % name.encode())
        grown = type(value) is list and any(map(growth.search, texts))
        if pickled and not grown and name not in facts.globals and ("", name) not in facts.stores:
            return f"\n{name} = __import__('pickle').loads({pickled!r})\n".encode()
        # A table that importing fills, as with plug-ins, is filled on the worker too.
        filled_later = pickled and ("", name) in facts.later_stores
        if stored or filled_later or name in facts.globals or is_constant(facts.literals.get(name)):
            self._say_missed(f"{module}.{name}", "has" if name in facts.literals else "may have")
        return b""

    def _say_missed(self, setting: str, verb: str) -> None:
        if setting not in self._said:
            self._said.add(setting)
            say(
                f"{setting} {verb} changed since it was imported, and tasks will not see the change\n"
                "  next: if they need it, pass it as an argument, or make the same change in the task"
            )

    def _plain(self, value: Any) -> bytes:
        """Empty if it is large, or needs the user's code, which may be half imported when it is loaded."""
        pickler = Pickler(limit=_MOST_BYTES)
        try:
            pickler.dump(value)
        except Exception:
            return b""
        if sum(map(len, pickler.sink.buffers)) > _MOST_BYTES or any(
            by_value(item) or self._is_own(item.__module__) for item in pickler.met
        ):
            return b""
        return _frozen(value)
