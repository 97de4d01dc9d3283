"""Find the settings that a program has changed in its own modules, as in `config.SCALE = 5`.

A setting is a name that a module gives a literal value, once, at its top level. A worker imports the
module afresh, so the values that differ now are assigned again at the end of the text that it is sent.
What the module's own code changes is left alone: it may be a cache, or say that something has been set up.
"""

import ast
import contextlib
import functools
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Callable
from operator import is_
from typing import Any

from workyard.model.errors import say
from workyard.protocol.modules import Source
from workyard.protocol.pickling import Pickler, by_value, is_constant

_MOST_BYTES = 1 << 20
_is_mutator = re.compile(
    "add|append|clear|discard|extend|insert|pop|popitem|remove|reverse|setdefault|sort|update"
).fullmatch


@functools.lru_cache(maxsize=4096)
def _literals(text: bytes) -> dict[str, Any]:
    literals = {}
    for node in _parse(text).body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name) and not target.id.startswith("_"):
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    literals[target.id] = ast.literal_eval(node.value)
    return literals


@functools.lru_cache(maxsize=4096)
def _uses(text: bytes) -> tuple[Counter[str], set[str]]:
    """How often the top level binds each name, and the names that the module's own code changes."""
    tree = _parse(text)
    return Counter(_bound_by(tree)), {name for node in ast.walk(tree) for name in _changed_by(node)}


def _parse(text: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _bound_by(node: ast.AST) -> list[str]:
    """The names that a statement binds in its module."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.alias):
        return [node.asname or node.name]
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    return [name for child in ast.iter_child_nodes(node) for name in _bound_by(child)]


def _changed_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Global):
        return node.names
    stores = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
    if stores or (isinstance(node, ast.Attribute) and _is_mutator(node.attr)):
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        return [node.id] if isinstance(node, ast.Name) else []
    return []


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

    def unchanged(self) -> bool:
        return all(map(is_, map(dict.get, self._tables, self._names), self._values)) and (
            not self._changeable or _frozen(self._changeable) == self._pickled
        )

    def apply(self, sources: dict[str, Source], tables: dict[str, dict[str, Any]]) -> None:
        """Add the assignments to the sources of the loaded modules, whose variables `tables` has."""
        texts = [source.text for source in sources.values()]
        watched: list[tuple[Any, ...]] = []
        for module in sources.keys() & tables.keys():
            text, table = sources[module].text, tables[module]
            for name, literal in _literals(text).items():
                if name not in table:
                    continue
                if not _same(table[name], literal):
                    line = self._assignment(f"{module}.{name}", table[name], text, texts)
                    sources[module].text += line
                    if not line:
                        continue
                watched.append((table, name, table[name]))
        self._tables, self._names, self._values = ([each[at] for each in watched] for at in range(3))
        self._changeable = [value for value in self._values if not is_constant(value)]
        self._pickled = _frozen(self._changeable)

    def _assignment(self, setting: str, value: Any, text: bytes, texts: list[bytes]) -> bytes:
        name = setting.rpartition(".")[2]
        bindings, changed_inside = _uses(text)
        # Importing the other module would add its entry a second time.
        grown = re.compile(rb"\b%b(?:\.append|\.extend|\.insert| *\+=)" % name.encode())
        if bindings[name] > 1 or (type(value) is list and any(map(grown.search, texts))):
            return b""
        if name not in changed_inside and (pickled := self._plain(value)):
            return f"\n{name} = __import__('pickle').loads({pickled!r})\n".encode()
        if is_constant(_literals(text)[name]) and setting not in self._said:
            self._said.add(setting)
            say(
                f"{setting} has changed since it was imported, and tasks will not see the change\n"
                "  next: if they need it, pass it as an argument, or make the same change in the task"
            )
        return b""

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
