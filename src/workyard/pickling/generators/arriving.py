"""Make the generators in a pickle, and set each to the stream that the call was given."""

import hashlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from workyard.pickling.generators.libraries import kind_of, load_state
from workyard.pickling.generators.table import GeneratorTable

Stream = tuple[int, int]
State = tuple[bytes, bytes]
COPY: Stream = (0, 0)

_held: GeneratorTable[State] = GeneratorTable()
"""The generators of the functions and variables that this process has loaded, by key."""
_held_streams: dict[bytes, Stream] = {}
_given_streams: Iterator[Stream] = iter(())
_result_stream = COPY


def _set(generator: Any, state: State, stream: Stream) -> Any:
    kind = kind_of(type(generator))
    assert kind
    if stream == COPY:
        kind.restore(generator, load_state(state))
    else:
        seed = hashlib.sha256(b"%b %d %d" % (state[0], *stream)).digest()[:16]
        kind.seed(generator, int.from_bytes(seed, "little"))
    return generator


def copied(make: Callable[..., Any], args: tuple[Any, ...], state: State) -> Any:
    """A generator in a result."""
    return _set(make(*args), state, _result_stream)


def load_on_stream(number: int, load: Callable[..., Any], *args: Any) -> Any:
    """Load a result that `number` calls were given before this one."""
    global _result_stream
    _result_stream = number, 0
    try:
        return load(*args)
    finally:
        _result_stream = COPY


def given(make: Callable[..., Any], args: tuple[Any, ...], state: State) -> Any:
    """A generator among the arguments. They load in the order in which they were pickled."""
    return _set(make(*args), state, next(_given_streams, COPY))


def held(make: Callable[..., Any], args: tuple[Any, ...], state: State, key: bytes) -> Any:
    """A generator that outlasts the call. Every pickle that has its key gives the same object."""
    if not (entry := _held.get(key)):
        entry = _held.add(key, _set(make(*args), state, _held_streams.get(key, COPY)), state)
    elif not _held_streams:
        # A Work Queue task has no streams. It loads its function afresh, and expects a fresh copy.
        _set(*entry, COPY)
    return entry[0]


def forget_held() -> None:
    """The next pickle that has one gives a new copy."""
    global _held
    _held = GeneratorTable()


def set_attributes(generator: Any, attributes: dict[str, Any]) -> None:
    vars(generator).update(attributes)


class RandomStreams:
    """Load and make a call within this. `table` is its `Extra.streams`.

    It is a class because `contextmanager` assigns to the exception that passes, which may be frozen.
    """

    def __init__(self, table: bytes) -> None:
        self._held, self._given = pickle.loads(table)

    def __enter__(self) -> None:
        global _held_streams, _given_streams
        for key, stream in self._held.items():
            if entry := _held.get(key):
                _set(*entry, stream)
        _held_streams, _given_streams = self._held, iter(self._given)

    def __exit__(self, *_: object) -> None:
        global _held_streams, _given_streams
        _held_streams, _given_streams = {}, iter(())
