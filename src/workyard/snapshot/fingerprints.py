"""Digests of code and data that are the same in every process that makes equal values.

They compare a variable with its baseline, and tell a resumed run which calls it has seen before.
"""

import contextlib
import functools
import os
import pickle
import types
from collections.abc import Collection, Container
from typing import Any

from workyard.pickling.chunks import describe
from workyard.pickling.definitions import caches, classes, functions
from workyard.pickling.definitions.homes import Key, home_of, is_class, is_library, scope_of
from workyard.pickling.dumping import Pieces, is_constant
from workyard.pickling.generators import sending
from workyard.pickling.tensors import torch_storage
from workyard.snapshot import places
from workyard.snapshot.picklers import VariablePickler, kind_of_resource

_TABLE_ITEMS = 1000
_CODE_FIELDS = "code consts names varnames freevars cellvars argcount posonlyargcount kwonlyargcount flags"
_CLASS_LINE = "__firstlineno__"


class _NotPlain(Exception):
    pass


class _PlainPickler(pickle.Pickler):
    """For numbers, text and their containers. Before protocol 4, a set too comes to `reducer_override`."""

    def reducer_override(self, item: Any) -> Any:
        raise _NotPlain


def _plain_digest(container: object) -> bytes:
    """Empty if it holds anything else."""
    sink = Pieces(float("inf"))
    try:
        _PlainPickler(sink, 3).dump(container)
    except (_NotPlain, OverflowError):
        return b""
    return describe(sink.chunks).digest


def _as(*state: Any) -> Any:
    return tuple, (), list(state)


class _Fingerprinter(VariablePickler):
    """Writes what no one will load, leaving out all that differs between two runs of one program."""

    def __init__(self, own: Container[str], keys: Collection[Key]) -> None:
        super().__init__(own, keys)
        self._digests: dict[int, tuple[Any, object]] = {}

    def persistent_id(self, item: Any) -> Any:
        kind = type(item)
        if kind is str:
            # Whether two equal strings are one object depends on how their module was loaded.
            return bytearray(item.encode(errors="surrogatepass"))
        if kind is set or kind is frozenset:
            return self._once(item, self._describe_set)
        if kind in (list, tuple, dict) and len(item) >= _TABLE_ITEMS:
            # This method is called for every item, which makes a table of data five times as slow.
            return self._once(item, _plain_digest) or None
        return None

    def _once(self, item: Any, digest: Any) -> Any:
        if id(item) not in self._digests:
            self._digests[id(item)] = digest(item), item
        return self._digests[id(item)][0]

    def _describe_set(self, members: Any) -> Any:
        if is_constant(tuple(members)):
            return [type(members), *sorted(members, key=repr)]
        # Each member is digested alone, so a set that one of them leads back to must end the descent.
        self._digests[id(members)] = [type(members)], members
        digests = []
        for member in list(members):
            inner = _Fingerprinter(self.own, self.keys)
            inner._digests = {key: known for key, known in self._digests.items() if type(known[0]) is list}
            digests.append(inner.digest(member))
        return [type(members), *sorted(digests)]

    def digest(self, item: Any) -> bytes:
        self.dump(item)
        return describe(self.sink.chunks + self.sink.buffers).digest

    def is_written_here(self, item: Any, key: Key) -> bool:
        return key[0] == places.LOCAL or super().is_written_here(item, key)

    def reduce_whole(self, item: Any) -> Any:
        if type(item) is types.FunctionType:
            attributes = functions.attributes_of(item)
            del attributes["__doc__"]
            carried = functions.carried_globals(item)
            return _as(item.__code__, scope_of(item), item.__closure__, attributes, vars(item), carried)
        if is_class(item) and classes.is_written_in_python(item):
            self.whole_classes.add(item)
            members = sorted(pair for pair in classes.members_of(item).items() if pair[0] != _CLASS_LINE)
            return _as(item.__qualname__, type(item), item.__bases__, members)
        return super().reduce_whole(item)

    def reduce_generator(self, generator: Any) -> Any:
        return sending.reduce_copy(generator)

    def reduce_special(self, item: Any) -> Any:
        if type(item) is types.CodeType:
            fields = [getattr(item, f"co_{field}") for field in _CODE_FIELDS.split()]
            return _as(*fields, getattr(item, "co_exceptiontable", b""))
        return super().reduce_special(item)

    def reduce_ordinary(self, item: Any) -> Any:
        if (storage := torch_storage(item)) is not None:
            return _as(storage)
        return super().reduce_ordinary(item)

    def reduce_resource(self, item: Any, error: Exception) -> Any:
        return _as(kind_of_resource(item))


def subject_of(key: Key, value: Any, own: Container[str]) -> Any:
    """What stands for a module's variable when it is compared. Mostly that is its value."""
    if key[0] not in own or not callable(value):
        return value
    with contextlib.suppress(Exception):
        if is_class(value) and home_of(value) == key:
            # Its members are variables of their own.
            return value, type(value), value.__bases__
        kind = type(value)
        is_wrapper = kind not in (types.FunctionType, caches.CACHED, functools.partial)
        if is_wrapper and is_library(kind.__module__) and home_of(value) == key:
            # A library has decorated it, and keeps there such things as compiled code.
            return kind, vars(value)["__wrapped__"]
    return value


def fingerprint(item: Any, own: Container[str] = (), keys: Collection[Key] = ()) -> bytes:
    """The user's definitions count by name alone, unless they are among `keys` or have no home."""
    try:
        return _Fingerprinter(own, keys).digest(item)
    except Exception:
        # What cannot be compared is sent, and is run again.
        return os.urandom(32)


def code_key(code: types.CodeType, scope: str | None) -> Key:
    key = _code_key(code, scope)
    places.homeless.setdefault(key, code)
    return key


@functools.lru_cache(4096)
def _code_key(code: types.CodeType, scope: str | None) -> Key:
    return places.LOCAL, f"{code.co_name}#{fingerprint(code).hex()[:24]}#{scope or ''}"


def scope_in(key: Key) -> str | None:
    """The scope that `code_key` was given."""
    return key[1].rpartition("#")[2] or None
