"""Read and write variables by their keys, in the program or on a worker."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from workyard.model.errors import BadInput
from workyard.pickling.definitions import classes
from workyard.pickling.definitions.homes import SCRIPT, Key, is_class, table_of

LOCAL = "<local>"
"""In a key, in place of a module: a class with no home, or the code of a function with none."""
CALL = "<call>"
"""The callable that was submitted."""
LIBRARY = "<library>"
"""No variable: a library that an argument comes from."""
MARKED = "<marked>"
"""No variable: a name that follows `@` in an argument."""
ALL = "*"
"""In a key, in place of a name: every variable of the module."""
ABSENT: Any = object()

homeless: dict[Key, Any] = {}
"""What has a LOCAL or CALL key. In the program a class is not kept here, so that it can be freed."""
imported: dict[Key, Any] = {}
"""On a worker: what its own import gave, for each variable of a module that a call has reached."""
pinned: set[Key] = set()
"""On a worker: the variables that an initializer has set, to which nothing is written."""


def owner_of(key: Key) -> Mapping[str, Any]:
    """The table of the module or class that has it."""
    module = sys.modules.get(key[0])
    table: Mapping[str, Any] = {} if module is None else table_of(module)
    for part in key[1].split(".")[:-1]:
        table = vars(table[part]) if is_class(table.get(part)) else {}
    return table


def read(key: Key) -> Any:
    if key[0] in (LOCAL, CALL):
        return homeless[key] if key in homeless else classes.named(key[1], ABSENT)
    return owner_of(key).get(key[1].rpartition(".")[2], ABSENT)


def write(key: Key, value: Any) -> None:
    if key in pinned:
        return
    owner, _, name = key[1].rpartition(".")
    if key[0] in (LOCAL, CALL):
        homeless[key] = value
    elif not owner:
        table = table_of(sys.modules[key[0]])
        table.pop(name, None) if value is ABSENT else table.__setitem__(name, value)
    elif value is not read(key) and is_class(cls := read((key[0], owner))):
        classes.delete_member(cls, name) if value is ABSENT else classes.set_member(cls, name, value)


def local(name: str) -> Any:
    if (value := read((LOCAL, name))) is ABSENT:
        raise LookupError(f"this program has not submitted {name.partition('#')[0]}")
    return value


def show(key: Key) -> str:
    return key[1].partition("#")[0] if key[0] in (SCRIPT, LOCAL) else ".".join(key)


def is_reserved(name: str) -> bool:
    """Whether it has the form that Python keeps for itself, as `__slots__` and `_member_map_` do."""
    return name[:1] == name[-1:] == "_" and len(name) > 2


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """Its methods, and the attributes that a program might change."""
    for name, value in classes.members_of(cls).items():
        if not is_reserved(name) or hasattr(type(value), "__get__"):
            yield name, value


class MissingValue:
    """What could not travel. Only a task that uses it fails."""

    _name: str

    def __init__(self, name: str) -> None:
        vars(self)["_name"] = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BadInput(
            f"the program has set {self._name} to something that cannot be sent to a worker",
            hint="make it when its module is imported, or in the task",
        )

    __getattr__ = __setattr__ = __call__ = __iter__ = __next__ = __len__ = __bool__ = _refuse
    __getitem__ = __setitem__ = __enter__ = __exit__ = __str__ = __eq__ = __reduce_ex__ = _refuse
    __hash__ = _refuse
