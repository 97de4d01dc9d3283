"""The variables that an initializer sets, as far as the program can tell before it has run."""

import inspect
import sys
import types
from collections.abc import Callable, Collection
from typing import Any

from workyard.pickling.definitions.homes import SCRIPT, Key, is_class, is_module, scope_of, table_of
from workyard.snapshot import places
from workyard.snapshot.reach import Reach


def assignments_of(initializer: Callable[..., Any], own: Collection[str]) -> tuple[set[Key], set[Key]]:
    """What its own code assigns; and that together with what the functions that it leads to assign."""
    reach, seen = Reach(own), set[Key]()
    _add(reach, inspect.unwrap(initializer))
    direct = set(reach.assigned)
    while new := reach.keys.keys() - seen:
        seen |= new
        for key in new:
            _add(reach, places.read(key))
    reached = {key for key in reach.assigned if key[0] == SCRIPT or key[0] in own}
    return direct & reached, reached


def _add(reach: Reach, value: Any) -> None:
    function = value.__func__ if type(value) is types.MethodType else value
    if type(function) is types.FunctionType:
        reach.add(function.__code__, scope_of(function))


def holders_of_instance(initializer: Callable[..., Any], own: Collection[str]) -> frozenset[Key]:
    """For `service.load`, the variable `service`: the method must work on that object, and not on a copy."""
    if type(initializer) is not types.MethodType or is_class(instance := initializer.__self__):
        return frozenset()
    tables = {name: table_of(it).copy() for name in (SCRIPT, *own) if is_module(it := sys.modules.get(name))}
    return frozenset(
        (module, name) for module, table in tables.items() for name, it in table.items() if it is instance
    )
