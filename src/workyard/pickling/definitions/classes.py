"""Classes and the members of enums, written part by part.

A class is made blank and then given a copy of its members. Its metaclass does not run again, since all
that it did is among them. Each class has a name that no other has in the program, so one that arrives
twice, or comes home in a result, is still one class.
"""

import abc
import contextlib
import copyreg
import enum
import itertools
import os
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from workyard.pickling.definitions.functions import Reduced, annotations_of
from workyard.pickling.definitions.homes import Table, is_library

_LAYOUT = (types.MemberDescriptorType, types.GetSetDescriptorType)
_NEEDED_AT_BIRTH = ("__module__", "__slots__", "__orig_bases__", "__parameters__")
_REMADE = {"_abc_impl", "__slotnames__", "__annotate_func__", "__annotate__", "__annotations_cache__"}
"""What Python keeps in a class for itself."""
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

_by_name: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_names: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_blank: weakref.WeakSet[type] = weakref.WeakSet()
_numbers: dict[str, Iterator[int]] = defaultdict(itertools.count)
_lock = threading.RLock()


def is_written_in_python(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def name_of(cls: type, is_programs: bool = True) -> str:
    """A class of the program's has the same name in each run. One that a task made has a random one."""
    with _lock:
        while cls not in _names:
            label = f"{cls.__module__}.{cls.__qualname__}"
            name = f"{label}#{next(_numbers[label]) if is_programs else os.urandom(12).hex()}"
            if _by_name.setdefault(name, cls) is cls:
                _names[cls] = name
        return _names[cls]


def named(name: str, default: Any) -> Any:
    return _by_name.get(name, default)


def members_of(cls: type) -> Table:
    members = {
        name: value
        for name, value in vars(cls).items()
        if name not in _REMADE and not (isinstance(value, _LAYOUT) and value.__objclass__ in (cls, object))
    }
    members.pop("__annotations__", None)
    if {"__annotations__", "__annotate_func__"} & vars(cls).keys() and (found := annotations_of(cls)):
        members["__annotations__"] = found
    return members


def reduce_class(cls: type, name: str, replace: bool) -> Reduced:
    """With `replace`, a process that has the class already takes these members in place of its own."""
    table = vars(cls)
    first = {key: table[key] for key in _NEEDED_AT_BIRTH if key in table} | {"__qualname__": cls.__qualname__}
    hooked = next(base for base in cls.__mro__[1:] if "__init_subclass__" in vars(base))
    muted = None if is_library(hooked.__module__) else hooked
    virtual = [each() for each in vars(abc)["_get_dump"](cls)[0]] if "_abc_impl" in table else []
    blank = name, type(cls), cls.__name__, cls.__bases__, first, muted
    return (
        make_class,
        blank,
        (members_of(cls), virtual, copyreg.dispatch_table.get(cls), replace),
        None,
        None,
        fill_class,
    )


def _compiled(metaclass: type, method: str) -> Any:
    """The method as it is below all the metaclass's Python code."""
    methods = (vars(base).get(method) for base in metaclass.__mro__)
    return next(
        it for it in methods if isinstance(it, types.BuiltinFunctionType | types.WrapperDescriptorType)
    )


def make_class(name: str, metaclass: type, title: str, bases: Any, first: Table, muted: type | None) -> type:
    with _lock:
        if (cls := _by_name.get(name)) is None:
            with _without_subclass_hook(muted):
                cls = _compiled(metaclass, "__new__")(metaclass, title, bases, first)
            _compiled(metaclass, "__init__")(cls, title, bases, first)
            if isinstance(cls, abc.ABCMeta):
                vars(abc)["_abc_init"](cls)
            _by_name[name], _names[cls] = cls, name
            _blank.add(cls)
        return cls


@contextlib.contextmanager
def _without_subclass_hook(base: type | None) -> Iterator[None]:
    """The user's `__init_subclass__` has run in the program, and what it did travels too."""
    hook = vars(base).get("__init_subclass__") if base is not None else None
    if base is None or hook is None:
        yield
        return
    set_member(base, "__init_subclass__", classmethod(lambda _: None))
    try:
        yield
    finally:
        set_member(base, "__init_subclass__", hook)


def set_member(cls: type, name: str, value: Any) -> None:
    _compiled(type(cls), "__setattr__")(cls, name, value)


def delete_member(cls: type, name: str) -> None:
    _compiled(type(cls), "__delattr__")(cls, name)


def fill_class(cls: type, state: tuple[Table, list[type], Any, bool]) -> None:
    members, virtual, reducer, replace = state
    if cls in _blank:
        _blank.discard(cls)
    elif replace:
        for name in members_of(cls).keys() - members.keys():
            delete_member(cls, name)
    else:
        return
    for name, value in members.items():
        set_member(cls, name, value)
    if reducer:
        copyreg.pickle(cls, reducer)
    for subclass in virtual:
        abc.ABCMeta.register(cls, subclass)  # type: ignore[arg-type]


def reduce_enum_member(member: enum.Enum, replace: bool) -> Reduced:
    mixed_in = vars(type(member))["_member_type_"]
    raw = mixed_in.__getnewargs__(member) if hasattr(mixed_in, "__getnewargs__") else ()
    if not raw and not is_written_in_python(mixed_in) and mixed_in is not object:
        raw = mixed_in.__reduce__(member)[1]
    made = type(member), member._name_, mixed_in, raw
    return make_enum_member, made, (vars(member), replace), None, None, fill_enum_member


def make_enum_member(cls: type, name: str, mixed_in: Any, raw: tuple[Any, ...]) -> Any:
    known = vars(cls).get("_member_map_", {})
    return known[name] if name in known else mixed_in.__new__(cls, *raw)


def fill_enum_member(member: enum.Enum, state: tuple[Table, bool]) -> None:
    if state[1] or not vars(member):
        vars(member).update(state[0])
