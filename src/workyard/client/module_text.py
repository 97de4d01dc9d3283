"""What can be told about a module's variables from its text alone."""

import ast
import contextlib
import functools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

_binds_unseen = re.compile(rb"\b(?:globals|locals|vars)\(\)|\bexec\(|__name__\]").search
_environment_keys = re.compile(rb"""environ(?:\[["'](\w+)["']\] *=[^=]|\.setdefault\(["'](\w+))""").findall
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SETTERS = ("setattr", "patch", "object")


class Statement:
    """One that runs on import."""

    def __init__(self, node: ast.stmt) -> None:
        self.binds = set(_bound_by(node))
        self.is_definition = isinstance(node, (*_FUNCTIONS, ast.ClassDef))
        self.decorators = set(map(_first_name, getattr(node, "decorator_list", ())))
        self.words: set[str] = set()
        """The names and short strings that it uses. A call with no arguments is there as `name()` too."""
        self.handed: set[tuple[str, str]] = set()
        """`yard.submit(lab.f)` and `yard.map(lab.f)` are here as ("yard", "f"), and not in `words`."""
        pending: list[ast.AST] = [node]
        while pending:
            children = list(ast.iter_child_nodes(part := pending.pop()))
            if isinstance(part, ast.Call):
                if not part.args and not part.keywords:
                    self.words.add(f"{_last_name(part.func)}()")
                elif part.args and _last_name(part.func) in ("submit", "map") and _last_name(part.args[0]):
                    self.handed.add((_first_name(part.func), _last_name(part.args[0])))
                    children.remove(part.args[0])
            elif isinstance(part, ast.Constant) and isinstance(part.value, str) and part.value.isidentifier():
                self.words.add(part.value)
            elif isinstance(part, ast.Attribute) or (isinstance(part, ast.Name) and _is_load(part)):
                self.words.add(_last_name(part))
            pending += children


class Facts:
    def __init__(self, text: bytes) -> None:
        tree = _parse(text)
        bindings = Counter(_bound_by(tree))
        self.literals = {name: value for name, value in _literals(tree) if bindings[name] == 1}
        self.binds_unseen = bool(_binds_unseen(text))
        self.environment_keys = {(one or other).decode() for one, other in _environment_keys(text)}
        """The environment variables that it sets."""
        self.statements = list(map(Statement, tree.body))
        members = [each for node in tree.body if isinstance(node, ast.ClassDef) for each in node.body]
        self.attributes = [Statement(node) for node in members if not isinstance(node, _FUNCTIONS)]
        self.globals: set[str] = set()
        self.assigned: set[str] = set()
        """`a.b = 1`, `setattr(a, "b", 1)`, `patch("a.b")` and `b.seed(1)` all assign "b"."""
        self.deleted: set[str] = set()
        self.executors: set[str] = set()
        self.imported: list[tuple[str, str]] = []
        """The last part of each name that it imports, and the name that it then goes by."""
        self.bare: set[str] = set()
        """Names that are used other than to get at an attribute."""
        owners: set[ast.AST] = set()
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and node.attr != "__dict__":
                owners.add(node.value)
            if isinstance(node, ast.Name | ast.Attribute) and node not in owners and _is_load(node):
                self.bare.add(_last_name(node))
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Del):
                self.deleted.add(node.attr)
            elif isinstance(node, ast.Global):
                self.globals.update(node.names)
            elif isinstance(node, ast.alias):
                last = node.name.rpartition(".")[2]
                self.imported.append((last, node.asname or last))
            self.assigned.update(_assigned_by(node))
            self.executors.update(_executors_in(node))


facts_of = functools.lru_cache(maxsize=4096)(Facts)


def _parse(text: bytes) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _literals(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    for node in tree.body:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Name):
                with contextlib.suppress(ValueError, TypeError, RecursionError):
                    yield target.id, ast.literal_eval(node.value)


def _bound_by(tree: ast.AST) -> Iterator[str]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and not _is_load(node):
            yield node.id
        else:
            pending += ast.iter_child_nodes(node)


def _assigned_by(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute):
        if not _is_load(node) and _first_name(node) != "self":
            yield node.attr
        elif node.attr == "seed":
            yield _last_name(node.value)
    elif isinstance(node, ast.Call) and _last_name(node.func) in _SETTERS:
        for argument in node.args[:2]:
            if isinstance(argument, ast.Constant) and isinstance(argument.value, str):
                yield argument.value.rpartition(".")[2]


def _executors_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.withitem | ast.Assign):
        value, target = (
            (node.value, node.targets[0])
            if isinstance(node, ast.Assign)
            else (node.context_expr, node.optional_vars)
        )
        made = isinstance(value, ast.Call) and _last_name(value.func) in ("Executor", "options", "connect")
        if made and isinstance(target, ast.Name):
            yield target.id


def _is_load(node: ast.Name | ast.Attribute) -> bool:
    return isinstance(node.ctx, ast.Load)


def _last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _first_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute | ast.Call):
        node = node.value if isinstance(node, ast.Attribute) else node.func
    return _last_name(node)
