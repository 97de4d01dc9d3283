"""Pickle a call's arguments. Their classes and code are left out, and travel once, in the snapshot."""

import pickle
import re
import types
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

from workyard.model.data import INLINE_LIMIT, Data
from workyard.pickling.definitions.homes import SCRIPT, Key, scope_of
from workyard.pickling.dumping import OrderingSets, TooLarge, as_shared, dump
from workyard.pickling.generators import sending
from workyard.pickling.loading import SPLIT, Keep, parent_value
from workyard.snapshot import places
from workyard.snapshot.fingerprints import code_key
from workyard.snapshot.picklers import ReferringPickler
from workyard.snapshot.reach import marked_names

_LONG = INLINE_LIMIT // 8
_CHARACTER = rb"(?:[\x00-\x7f]|[\xc2-\xf4][\x80-\xbf]{1,3})"
_has_mark = re.compile(
    rb"@(?=[A-Za-z_\xc2-\xf4])(?:%b{16}|%b{1,15}%b)" % (_CHARACTER, _CHARACTER, pickle.MEMOIZE)
).search
"""Finds `@name` in a pickled string, which ends with MEMOIZE. The bytes of numbers seldom look like it."""

Refer = Callable[[Future[Any]], int]
"""Makes a future a parent of the task, and gives its position among them."""


class PickledArguments(NamedTuple):
    body: bytes
    parts: list[Data]
    needs: frozenset[Key] = frozenset()
    """What the snapshot must reach for them."""
    generators: list[sending.Met] = []


class _Local:
    def __init__(self, key: Key) -> None:
        self._name = key[1]

    def __reduce__(self) -> Any:
        return places.local, (self._name,)


class _Pickler(ReferringPickler):
    def __init__(self, own: Collection[str], refer: Refer, limit: float = float("inf")) -> None:
        super().__init__(own, limit)
        self._refer = refer

    def code_of(self, function: types.FunctionType) -> Any:
        key = code_key(function.__code__, scope_of(function))
        self.holds[key] = None
        return _Local(key)

    def reduce_generator(self, generator: Any) -> Any:
        return sending.reduce_given(generator, self.generators)

    def reduce_future(self, future: Future[Any]) -> Any:
        return parent_value, (self._refer(future),)


class _OrderingPickler(OrderingSets, _Pickler):
    pass


def dump_arguments(call: Any, own: Collection[str], keep: Keep, refer: Refer) -> PickledArguments:
    """`call` is one of the forms that `pickling.loading` describes."""
    args, kwargs, *rest = (call, {}) if type(call) is tuple else call
    if bytes in map(type, (*args, *kwargs.values())):
        args, kwargs = tuple(map(as_shared, args)), {name: as_shared(value) for name, value in kwargs.items()}
        call = args if type(call) is tuple else [args, kwargs, *rest]
    pickler, values = _Pickler(own, refer, INLINE_LIMIT), (*args, *kwargs.values(), *_opened(rest))
    try:
        if any(map(_is_long, values)):
            raise TooLarge
        body, parts = dump(call, keep, pickler=pickler)
    except TooLarge:
        values = tuple(value for value in values if type(value) is not int and value is not None)
        half = INLINE_LIMIT // 2
        large = [it for it in values if len(values) == 1 or _is_large(_Pickler(own, refer, half), it)]
        body, parts = dump(call, keep, large, pickler := _Pickler(own, refer))
    else:
        if pickle.EMPTY_SET + pickle.MEMOIZE in body or pickle.FROZENSET + pickle.MEMOIZE in body:
            body, parts = dump(call, keep, pickler=(pickler := _OrderingPickler(own, refer)))
            # Only the loader of split objects reads ordered sets.
            body, parts = (body, parts) if parts else (SPLIT + b"1", list[Data]([body]))
    needs = {*pickler.holds, *pickler.modules, *[(places.LIBRARY, name) for name in pickler.libraries]}
    if _has_mark(body) or any(_has_mark(part) for part in parts if type(part) is bytes):
        needs |= marks_in([item for _, item in pickler.memo.copy().values() if type(item) is str], own)
    return PickledArguments(body, parts, frozenset(needs), pickler.generators)


def marks_in(strings: list[str], own: Collection[str]) -> set[Key]:
    return {
        (places.MARKED, name)
        for name in marked_names(strings)
        if any(places.read((module, name)) is not places.ABSENT for module in (SCRIPT, *own))
    }


def _opened(rest: list[Any]) -> list[Any]:
    """What a function brings of its own: its defaults and each of its cells."""
    return [*(rest[0] or ()), *rest[1:]] if rest else []


def _is_long(value: Any) -> bool:
    """Finding out that it is large would cost 64 KB of pickling, which is how often a pickler writes."""
    return type(value) in (list, tuple, dict) and len(value) >= _LONG


def _is_large(pickler: _Pickler, value: Any) -> bool:
    if _is_long(value):
        return True
    try:
        pickler.dump(value)
    except TooLarge:
        return True
    return False
