"""Pickle generators, and number the calls that get each one."""

import functools
import hashlib
import itertools
import pickle
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from workyard.model.errors import say
from workyard.pickling.generators import arriving
from workyard.pickling.generators.arriving import COPY, State, Stream
from workyard.pickling.generators.libraries import Reduced, dump_state, kind_of, reduce_stateless
from workyard.pickling.generators.table import GeneratorTable

_STATES_KEPT = 10_000
"""For each generator. One that is put back in an older state counts as new."""


class GeneratorState:
    """One generator in one state."""

    __slots__ = ("__weakref__", "name", "numbers")

    def __init__(self) -> None:
        self.numbers = itertools.count()
        self.name = b""
        """Tells it from other objects in that state. Only a source that a function holds needs one."""


class Met(NamedTuple):
    """A generator that a pickler came across. An argument has no key."""

    source: GeneratorState
    key: bytes = b""


_sources: GeneratorTable[dict[bytes, GeneratorState]] = GeneratorTable()
_named: Counter[bytes] = Counter()
_lock = threading.RLock()


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:12]


def _source(generator: Any, state: State, needs_name: bool = False) -> GeneratorState:
    digest = _digest(state[0])
    with _lock:
        by_state = (_sources.get(id(generator)) or _sources.add(id(generator), generator, {}))[1]
        source = by_state.get(digest) or by_state.setdefault(digest, GeneratorState())
        if len(by_state) > _STATES_KEPT:
            del by_state[next(iter(by_state))]
        if needs_name and not source.name:
            _named[digest] += 1
            source.name = b"%b%d" % (digest, _named[digest])
    return source


def _reduce(generator: Any, load: Callable[..., Any], note: Callable[[State], Reduced]) -> Reduced:
    if reduced := reduce_stateless(generator):
        return reduced
    kind = kind_of(type(generator))
    assert kind
    state = dump_state(kind, generator)
    # A subclass may have attributes of its own. That of `random.Random` itself is part of its state.
    attributes = {
        name: value for name, value in getattr(generator, "__dict__", {}).items() if name != "gauss_next"
    }
    arguments = (*kind.blank(generator), state, *note(state))
    return load, arguments, attributes or None, None, None, arriving.set_attributes


def reduce_copy(generator: Any) -> Reduced:
    """For results and digests. It depends on the generator's state alone."""
    return _reduce(generator, arriving.copied, lambda _: ())


def reduce_given(generator: Any, met: list[Met]) -> Reduced:
    """For an argument."""

    def note(state: State) -> Reduced:
        met.append(Met(_source(generator, state)))
        return ()

    return _reduce(generator, arriving.given, note)


def reduce_held(generator: Any, met: list[Met]) -> Reduced:
    """For what a function or a variable holds. It changes with the object, as well as with its state."""

    def note(state: State) -> Reduced:
        source = _source(generator, state, needs_name=True)
        met.append(Met(source, _digest(source.name + state[1])))
        return (met[-1].key,)

    return _reduce(generator, arriving.held, note)


class Series:
    """The calls of one `submit` or one `map`."""

    def __init__(self) -> None:
        self._streams: weakref.WeakKeyDictionary[GeneratorState, Iterator[Stream]] = (
            weakref.WeakKeyDictionary()
        )

    def next_table(self, held: Sequence[Met], given: Sequence[Met]) -> bytes:
        """`Extra.streams` for the next call, which gets these generators."""
        streams = {
            source: self._next(source) for source in dict.fromkeys(met.source for met in (*held, *given))
        }
        if any(stream != COPY for stream in streams.values()):
            _announce()
        elif not held:
            return b""
        return pickle.dumps(
            ({met.key: streams[met.source] for met in held}, [streams[met.source] for met in given]), 5
        )

    def _next(self, source: GeneratorState) -> Stream:
        if source not in self._streams:
            self._streams[source] = zip(itertools.repeat(next(source.numbers)), itertools.count())
        return next(self._streams[source])


def table_for_child(own: bytes, given: Sequence[Met], key: bytes) -> bytes:
    """`Extra.streams` for a task's child. `own` is the task's, and `key` tells its children apart."""
    branch = int.from_bytes(_digest(own + key), "big")
    held = dict.fromkeys(pickle.loads(own)[0] if own else (), (0, branch))
    numbers = {source: next(source.numbers) for source in dict.fromkeys(met.source for met in given)}
    streams = [(number, branch) if (number := numbers[met.source]) else COPY for met in given]
    return pickle.dumps((held, streams), 5)


@functools.cache
def _announce() -> None:
    say(
        "several calls get the same random generator, so each after the first draws from a stream "
        "of its own; for equal draws, give each call copy.deepcopy(rng)"
    )
