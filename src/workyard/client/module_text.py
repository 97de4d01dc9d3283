"""What can be told about a module's variables from text alone."""

import ast
import contextlib
import functools
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from typing import Any

ANY = "*"
_is_mutator = re.compile(
    "add|append|clear|discard|extend|insert|pop|popitem|remove|reverse|setdefault|sort|update"
).fullmatch
_binds_unseen = re.compile(rb"import\s+\*|\b(?:globals|locals|vars|exec)\(|__name__\]").search
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Store = tuple[str, str]
"""`a.b = 1` stores to ("a", "b"), `setattr(a, ...)` to ("a", ANY), `b[0] = 1` to ("", "b")."""


class Facts:
    def __init__(self, text: bytes) -> None:
        tree = _parse(text)
        self.bindings = Counter(_bound_by(tree))
        """How often the top level binds each name."""
        self.all_bindings_seen = not _binds_unseen(text)
        self.literals = {name: value for name, value in _literals(tree) if self.bindings[name] == 1}
        self.stores: set[Store] = set()
        self.later_stores: set[Store] = set()
        """Those in functions, which importing the module need not repeat."""
        self.globals: set[str] = set()
        pending: list[tuple[ast.AST, bool]] = [(tree, False)]
        while pending:
            node, later = pending.pop()
            if isinstance(node, ast.Global):
                self.globals.update(node.names)
            elif isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
                (self.later_stores if later else self.stores).update(_stores(node))
            later = later or isinstance(node, _FUNCTIONS)
            pending += [(child, later) for child in ast.iter_child_nodes(node)]
        self.stores |= self.later_stores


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
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        else:
            pending += ast.iter_child_nodes(node)


def _stores(node: ast.Attribute | ast.Subscript | ast.Call) -> list[Store]:
    if isinstance(node, ast.Call):
        sets = isinstance(node.func, ast.Name) and node.func.id == "setattr" and node.args
        path = [*_path(node.args[0]), ANY] if sets else []
    elif not isinstance(node.ctx, ast.Load):
        path = _path(node)
    else:
        path = _path(node.value) if isinstance(node, ast.Attribute) and _is_mutator(node.attr) else []
    return list(zip(["", *path], path, strict=False))


def _path(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*_path(node.value), ANY if node.attr == "__dict__" else node.attr]
    if isinstance(node, ast.Subscript):
        return _path(node.value)
    if (
        isinstance(node, ast.Call)
        and isinstance(node.func, ast.Name)
        and node.func.id == "vars"
        and node.args
    ):
        return [*_path(node.args[0]), ANY]
    return [node.id] if isinstance(node, ast.Name) else ["?"]
