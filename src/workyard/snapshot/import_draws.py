"""Give the imports of the user's modules their own states of the global random generators.

A module that calls `numpy.random.seed(0)` would otherwise make every process repeat the same draws. The
next module that is imported still goes on from that seed, as it did in the program.
"""

import contextlib
import random
import sys
import threading
from collections.abc import Iterator
from typing import Any

_others: dict[str, Any] = {}
"""The states that are not in use: the imports' while a task runs, and the task's during an import."""
_importing = threading.Lock()


@contextlib.contextmanager
def kept_apart() -> Iterator[None]:
    """It may be nested."""
    if not _importing.acquire(blocking=False):
        yield
        return
    try:
        _swap()
        yield
    finally:
        _swap()
        _importing.release()


def _swap() -> None:
    for name, read, write, reseed in _generators():
        now = read()
        write(_others[name]) if name in _others else reseed()
        _others[name] = now


def _generators() -> Iterator[tuple[str, Any, Any, Any]]:
    yield "random", random.getstate, random.setstate, random.seed
    if numpy := sys.modules.get("numpy.random"):
        yield "numpy", lambda: numpy.get_state(legacy=False), numpy.set_state, numpy.seed
    if torch := getattr(sys.modules.get("torch"), "default_generator", None):
        yield "torch", torch.get_state, torch.set_state, torch.seed
