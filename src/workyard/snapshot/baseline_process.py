"""The throw-away process of `baseline`. It reads a request, imports, and writes digests of what it got."""

import contextlib
import importlib
import os
import random
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from workyard.pickling.definitions.homes import Key, home_of, is_class
from workyard.snapshot import importing, places, read_only
from workyard.snapshot.baseline import BaselineAnswer, BaselineQuery
from workyard.snapshot.reach import variables_in
from workyard.snapshot.variables import digest_of


def main() -> None:
    request = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=BaselineQuery)
    reply = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.argv[:] = map(os.fsdecode, request.argv)
    own, answer = request.modules.sources, BaselineAnswer()
    importing.install(request.modules)
    read_only.enter()
    has_drawn = _watch_for_draws(request.has_numpy)
    read = _watch_environment()
    imported = []
    for name in request.wanted:
        with contextlib.suppress(BaseException):
            importlib.import_module(name)
            # A draw may give here what it gave in the program, and another value on a worker.
            imported += [] if has_drawn() else [name]
    answer.environment = sorted(read)
    for name in imported:
        keys = [key for variable in variables_in(name) for key in _with_members((name, variable))]
        answer.digests[name] = {key[1]: digest_of(key, places.read(key), own) for key in keys}
    answer.imported = [name for name in own if name in sys.modules]
    reply.write(msgspec.msgpack.encode(answer))
    reply.flush()
    # Neither the modules' threads nor their exit handlers are to run on.
    os.killpg(os.getpid(), signal.SIGKILL)


def _with_members(key: Key) -> Iterator[Key]:
    yield key
    if is_class(value := places.read(key)) and home_of(value) == key:
        for name, _ in places.members(value):
            yield from _with_members((key[0], f"{key[1]}.{name}"))


def _watch_environment() -> set[bytes]:
    read: set[bytes] = set()
    kind: Any = type(os.environ)
    look_up = kind.__getitem__

    def noting(self: Any, name: str | bytes) -> Any:
        read.add(os.fsencode(name))
        return look_up(self, name)

    kind.__getitem__ = noting
    return read


def _watch_for_draws(has_numpy: bool) -> Callable[[], bool]:
    """Tells whether a few numbers have been drawn from a global generator that nobody has seeded.

    The first draw renews the words of a Mersenne Twister, and they then last for 600 more.
    """
    words: list[tuple[Any, Callable[[Any], Any]]] = [(random, lambda it: it.getstate()[1][:-1])]
    if has_numpy:
        words.append((importlib.import_module("numpy.random"), lambda it: it.get_state()[1].tobytes()))
    renewed = []
    for library, read in words:
        library.seed(seed := int.from_bytes(os.urandom(4), "big"))
        library.random()
        renewed.append(read(library))
        library.seed(seed)
    return lambda: any(read(library) == drawn for (library, read), drawn in zip(words, renewed, strict=True))
