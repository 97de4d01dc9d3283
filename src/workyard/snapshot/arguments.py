"""Pickle a call's arguments. Their classes and code are left out, and travel once, in the snapshot."""

import itertools
import pickle
import re
import types
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any, NamedTuple

from workyard.model.data import INLINE_LIMIT, Data
from workyard.pickling.definitions.homes import SCRIPT, Key, scope_of
from workyard.pickling.dumping import SETS, OrderingSets, TooLarge, as_shared, body_and_parts, dump
from workyard.pickling.generators import sending
from workyard.pickling.loading import ATOMS, SPLIT, Keep, parent_value
from workyard.snapshot import places
from workyard.snapshot.closures import Own
from workyard.snapshot.fingerprints import code_key
from workyard.snapshot.picklers import ReferringPickler
from workyard.snapshot.reach import marked_names

_LONG = INLINE_LIMIT // 8
_CHARACTER = rb"(?:[\x00-\x7f]|[\xc2-\xf4][\x80-\xbf]{1,3})"
_has_mark = re.compile(
    rb"@(?=[A-Za-z_\xc2-\xf4])(?:%b{16}|%b{1,15}%b)" % (_CHARACTER, _CHARACTER, pickle.MEMOIZE)
).search
"""Finds `@name` in a pickled string, which ends with MEMOIZE. The bytes of numbers seldom look like it."""
_has_set = re.compile(pickle.EMPTY_SET + pickle.MEMOIZE).search
_has_frozenset = re.compile(pickle.FROZENSET + pickle.MEMOIZE).search
"""These are three times as quick as `in`."""
_ITEM_ENDS = rb"\x94", rb"[hK].", rb"M..", rb"[jJ]....", rb"[G\x95].{8}", rb"[N\x88\x89)]"
"""Of what may come last in a frozenset: text or a tuple, one seen before, a number, or a new frame."""
_SEARCHED_BYTES = 1 << 17
"""A longer chunk of a pickle is one value, such as an array, and takes longer to search than the memo."""
_SET_SIGNS = {
    pickle.EMPTY_SET: re.compile(rb"\x8f\x94\("),
    pickle.FROZENSET: re.compile(
        rb"\x91\x94(?:%b)" % b"|".join(rb"(?<=%b..)" % end for end in _ITEM_ENDS), re.DOTALL
    ),
}
"""For large pickles, where the bytes of some number would match the patterns above."""

Refer = Callable[[Future[Any]], int]
"""Makes a future a parent of the task, and gives its position among them."""


class PickledArguments(NamedTuple):
    body: bytes
    parts: list[Data]
    needs: frozenset[Key] = frozenset()
    """What the snapshot must reach for them."""
    generators: list[sending.Met] = []
    streams: list[list[bytes]] = []
    """The chunks of the pickles, without their large buffers."""
    strings: list[str] | None = None
    """Those that the arguments hold, if they are known already."""
    kinds: Collection[type] = ()
    """See `Pickler.kinds`."""

    @property
    def is_large(self) -> bool:
        return bool(self.parts) and _begins_large(self.streams)


def _begins_large(streams: list[list[bytes]]) -> bool:
    return sum(map(len, streams[0])) > INLINE_LIMIT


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


_Dumped = tuple[_Pickler, bytes, list[Data]]


def dump_arguments(
    call: Any,
    own: Collection[str],
    keep: Keep,
    refer: Refer,
    identify: bool = True,
    expects_large: bool = False,
) -> PickledArguments:
    """`call` is as `call_of` gives it.

    With `identify` even large arguments have the same bytes in every run, which only a journal needs.
    `expects_large` changes only the time: it spares a first try at fitting them into the task.
    """
    if bytes in map(type, values := values_in(call)):
        values = values_in(call := _with_shared_bytes(call))
    given = call, values, own, keep, refer
    large = _dump_large(*given, identify) if expects_large else None
    if large and _begins_large(large[0].sink.streams):
        pickler, body, parts = large
    else:
        pickler, body, parts = _dump_small(*given) or large or _dump_large(*given, identify)
    needs = {*pickler.holds, *pickler.modules, *[(places.LIBRARY, name) for name in pickler.libraries]}
    if _has_mark(body) or any(_has_mark(part) for part in parts if type(part) is bytes):
        needs |= marks_in([item for item in pickler.written() if type(item) is str], own)
    streams = pickler.sink.streams
    return PickledArguments(body, parts, frozenset(needs), pickler.generators, streams, None, pickler.kinds)


def _dump_small(
    call: Any, values: tuple[Any, ...], own: Collection[str], keep: Keep, refer: Refer
) -> _Dumped | None:
    """None if the pickle would be too large to go with the task."""
    if any(map(_is_long, values)):
        return None
    try:
        if SETS.isdisjoint(map(type, values)):
            body, parts = dump(call, keep, (), pickler := _Pickler(own, refer, INLINE_LIMIT))
            if not (_has_set(body) or _has_frozenset(body)):
                return pickler, body, parts
        body, parts = dump(call, keep, (), ordering := _OrderingPickler(own, refer, INLINE_LIMIT))
    except TooLarge:
        return None
    # Only the loader of split objects reads ordered sets.
    return (ordering, SPLIT + b"1", [body]) if ordering.sets and not parts else (ordering, body, parts)


def _dump_large(
    call: Any, values: tuple[Any, ...], own: Collection[str], keep: Keep, refer: Refer, identify: bool
) -> _Dumped:
    """Each large value gets a part of its own, which other calls may share."""
    large = [value for value in values if not _is_short_atom(value)]
    if len(large) > 1:
        large = [value for value in large if _is_large(_Pickler(own, refer, INLINE_LIMIT // 2), value)]
    if not identify or SETS.isdisjoint(map(type, values)):
        (pickler := _Pickler(own, refer)).dump_each(*large, call)
        if not (identify and _has_written_sets(pickler)):
            return pickler, *body_and_parts(pickler.sink, keep)
    return (pickler := _OrderingPickler(own, refer)), *dump(call, keep, large, pickler)


def _has_written_sets(pickler: _Pickler) -> bool:
    """Each test is slower and surer than the one before."""
    for chunk in itertools.chain(*pickler.sink.streams):
        for opcode, sign in _SET_SIGNS.items() if type(chunk) is bytes else ():
            if len(chunk) > _SEARCHED_BYTES or (opcode in chunk and sign.search(chunk)):
                return not SETS.isdisjoint(map(type, pickler.written()))
    return False


def marks_in(strings: list[str], own: Collection[str]) -> set[Key]:
    return {
        (places.MARKED, name)
        for name in marked_names(strings)
        if any(places.read((module, name)) is not places.ABSENT for module in (SCRIPT, *own))
    }


def call_of(args: tuple[Any, ...], kwargs: dict[str, Any], own: Own) -> Any:
    """The shortest of the forms that `pickling.loading` describes."""
    return [args, kwargs, own] if own else [args, kwargs] if kwargs else args


def values_in(call: Any) -> tuple[Any, ...]:
    """Its arguments, and what its function brings of its own."""
    if type(call) is tuple:
        return call
    if len(call) == 2:
        return *call[0], *call[1].values()
    args, kwargs, (first, *rest) = call
    # A function's defaults come first, as a tuple.
    return *args, *kwargs.values(), *(first if type(first) is tuple else [first]), *rest


def _with_shared_bytes(call: Any) -> Any:
    if type(call) is tuple:
        return tuple(map(as_shared, call))
    args, kwargs, *rest = call
    return [_with_shared_bytes(args), {name: as_shared(value) for name, value in kwargs.items()}, *rest]


def _is_short_atom(value: Any) -> bool:
    return len(value) < _LONG if type(value) in (str, bytes) else type(value) in ATOMS


def _is_long(value: Any) -> bool:
    """Finding out that it is large would cost 64 KB of pickling, which is how often a pickler writes."""
    return type(value) in (list, tuple, dict, *SETS) and len(value) >= _LONG


def _is_large(pickler: _Pickler, value: Any) -> bool:
    if _is_long(value):
        return True
    try:
        pickler.dump(value)
    except TooLarge:
        return True
    return False
