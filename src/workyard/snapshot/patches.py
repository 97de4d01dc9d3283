"""Find what the program has put in a library, as a monkey patch, `mock.patch` or a pandas accessor does.

A library has no baseline, since its caches change all the time. So one of its attributes counts as patched
if the user's bytecode assigns it, or if the call names it and it holds a definition of the user's.
"""

import contextlib
import functools
import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

from workyard.pickling.definitions.homes import SCRIPT, Key, home_of, is_class, is_module, scope_of, table_of


def holds_users_code(value: Any, own: Collection[str]) -> bool:
    """Whether it is the user's function, class or instance, or directly wraps one."""
    parts = [value, type(value)]
    if issubclass(type(value), property):
        parts.append(value.fget)
    elif type(value) in (classmethod, staticmethod, types.MethodType):
        parts.append(value.__func__)
    elif type(value) is functools.partial:
        parts.append(value.func)
    elif not (is_class(value) or is_module(value)):
        with contextlib.suppress(AttributeError, TypeError):
            parts += table_of(value).values()
    scopes = [scope_of(it) for it in parts if type(it) is types.FunctionType]
    scopes += [it.__module__ for it in parts if is_class(it)]
    return any(scope == SCRIPT or scope in own for scope in scopes if type(scope) is str)


def patched_members(package: str, names: set[str], own: Collection[str]) -> Iterator[Key]:
    """Those with one of the `names`, in the classes that the package offers."""
    if is_module(module := sys.modules.get(package)):
        for cls in _classes_in(package, len(table_of(module))):
            for name in vars(cls).keys() & names:
                if holds_users_code(vars(cls)[name], own) and (home := home_of(cls)):
                    yield home[0], f"{home[1]}.{name}"


@functools.lru_cache(256)
def _classes_in(package: str, _size: int) -> list[type]:
    offered = [it for it in table_of(sys.modules[package]).copy().values() if is_class(it)]
    bases = {id(base): base for cls in offered for base in cls.__mro__}.values()
    return [base for base in bases if str(base.__module__).partition(".")[0] == package.partition(".")[0]]
