"""What definitions and variables often hold and `pickle` refuses: type variables, locks and weak tables."""

import ast
import contextvars
import gc
import itertools
import struct
import threading
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from workyard.pickling.definitions.functions import Reduced
from workyard.pickling.definitions.homes import Table

_OPTIONS = ("bound", "covariant", "contravariant", "infer_variance")
_STARS = {"TypeVarTuple": "*", "ParamSpec": "**"}
_ALIAS: Any = getattr(typing, "TypeAliasType", None)
TYPE_NAMES: set[Any] = {
    typing.TypeVar,
    typing.ParamSpec,
    typing.NewType,
    getattr(typing, "TypeVarTuple", None),
    _ALIAS,
}
"""The kinds of annotation that `pickle` writes by name, as it does a class."""
TYPE_NAMES.discard(None)


def reduce_type_name(item: Any) -> Reduced:
    given, options = getattr(item, "__constraints__", ()), {}
    if isinstance(item, typing.NewType):
        given = (item.__supertype__,)
    elif type(item) is _ALIAS:
        value: list[Any] = []
        made = item.__name__, item.__type_params__, item.__module__, value
        return make_alias, made, (value, item.__value__), None, None, fill_alias
    for option in _OPTIONS:
        if chosen := getattr(item, f"__{option}__", None):
            options[option] = chosen
    if hasattr(item, "has_default") and item.has_default():
        options["default"] = item.__default__
    return make_type_name, (type(item), item.__name__, given, options, item.__module__)


def make_type_name(kind: Any, name: str, given: tuple[Any, ...], options: Table, module: str) -> Any:
    item = kind(name, *given, **options)
    item.__module__ = module
    return item


def make_alias(name: str, parameters: tuple[Any, ...], module: str, value: list[Any]) -> Any:
    """An alias may contain itself, and only the `type` statement lets its value come later."""
    listed = ", ".join(_STARS.get(type(each).__name__, "") + each.__name__ for each in parameters)
    scope = {"__name__": module, "__value": value}
    exec(f"type {name}{listed and f'[{listed}]'} = __value[0]", scope)
    return scope[name]


def fill_alias(_alias: Any, state: tuple[list[Any], Any]) -> None:
    state[0].append(state[1])


def make_forward_reference(text: str, module: str | None) -> Any:
    """From Python 3.14 the original holds all the variables of its module."""
    return typing.ForwardRef(text, module=module)


def make_lock(kind: str) -> Any:
    return getattr(threading, kind)()


def make_proxy(mapping: Any) -> Any:
    return types.MappingProxyType(mapping)


def _reduce_weak_table(table: Any) -> Reduced:
    """The copy keeps its items alive, since what holds them in the program may not travel."""
    items = list(table.items())
    return type(table), (), {"items_held": items}, None, iter(items)


def _reduce_context_variable(variable: contextvars.ContextVar[Any]) -> Reduced:
    try:
        default = {"default": contextvars.Context().run(variable.get)}
    except LookupError:
        default = {}
    context = contextvars.copy_context()
    return make_context_variable, (variable.name, default, [context[variable]] if variable in context else [])


def make_context_variable(name: str, default: Table, value: list[Any]) -> contextvars.ContextVar[Any]:
    variable: contextvars.ContextVar[Any] = contextvars.ContextVar(name, **default)
    for each in value:
        variable.set(each)
    return variable


def reduce_property(item: property) -> Reduced:
    """For an instance of a subclass, whose `__init__` may take other arguments."""
    return (
        make_property,
        (type(item), item.fget, item.fset, item.fdel),
        getattr(item, "__dict__", None) or None,
    )


def make_property(kind: type[property], *accessors: Any) -> property:
    item = property.__new__(kind)
    property.__init__(item, *accessors)
    return item


def _reduce_proxy(proxy: Any) -> Reduced:
    """It goes on showing the same dict, unless that is a class's own."""
    return make_proxy, (dict(proxy) if "__module__" in proxy else gc.get_referents(proxy)[0],)


REDUCERS: dict[type, Callable[[Any], Reduced]] = {
    type(threading.Lock()): lambda _: (make_lock, ("Lock",)),
    type(threading.RLock()): lambda _: (make_lock, ("RLock",)),
    contextvars.ContextVar: _reduce_context_variable,
    struct.Struct: lambda layout: (struct.Struct, (layout.format,)),
    itertools.count: lambda count: (itertools.count, ast.literal_eval(f"{repr(count)[6:-1]},")),
    typing.ForwardRef: lambda name: (make_forward_reference, (name.__forward_arg__, name.__forward_module__)),
    threading.local: lambda local: (threading.local, (), vars(local)),
    weakref.WeakKeyDictionary: _reduce_weak_table,
    weakref.WeakValueDictionary: _reduce_weak_table,
    types.MappingProxyType: _reduce_proxy,
}
"""A lock arrives unlocked, and guards only its own process, as after a fork."""
