"""Run in a template the import statements that begin a function, as the function itself would.

The program has not imported these libraries, so all that their import does belongs to the call. The
template therefore takes the call's arguments and settings, and notes the files that are read. Its slots
carry on from there, as if an earlier call had made the imports.

An import may also do what a fork would not pass on: print, write a file, seed a generator, or change a
setting that a slot sets for itself. The template then gives up, and each call imports for itself.
"""

import contextlib
import os
import random
import signal
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

from workyard.snapshot import importing
from workyard.system.memory_file import memory_file
from workyard.worker.forking.templates import generators
from workyard.worker.forking.templates.blueprint import Ahead
from workyard.worker.machine import process_tree
from workyard.worker.task.interpreter import Interpreter
from workyard.worker.task.opened import OpenedFiles


class NotShareable(Exception):
    pass


def run_imports(ahead: Ahead, private: bytes) -> tuple[Interpreter, OpenedFiles]:
    """`private` is the worker's own directory. Gives what a slot takes over."""
    interpreter, opened, began = Interpreter(), OpenedFiles(private), time.time()
    with _silent(), _without_own_modules(ahead):
        interpreter.adopt(ahead.interpreter)
        opened.begin()
        random.seed()
        random.random()
        before = _process_state()
        for module, members in ahead.imports.statements:
            __import__(module, fromlist=members)
        interpreter.keep_filters()
        if _process_state() != before or generators.is_any_seeded() or opened.has_written_since(began):
            raise NotShareable
        if interpreter.undo_changes():
            raise NotShareable
    return interpreter, opened


def _process_state() -> list[Any]:
    """What each slot sets for itself, or would share with the others."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    streams = sys.stdin, sys.stdout, sys.stderr
    finalizers = [it for it in list(weakref.finalize._registry) if it.atexit]  # type: ignore[attr-defined]
    # A seed changes the generator's words. After its first draw, 300 more do not.
    words = random.getstate()[1][:-1]
    arguments = list.copy(sys.argv)  # This does not count as reading them.
    return [handlers, streams, arguments, os.getcwdb(), len(os.listdir("/proc/self/fd")), finalizers, words]


@contextlib.contextmanager
def _silent() -> Iterator[None]:
    saved, printed = {number: os.dup(number) for number in (1, 2)}, memory_file("printed")
    for number in saved:
        os.dup2(printed, number)
    yield
    sys.stdout.flush()
    sys.stderr.flush()
    process_tree.libc.fflush(None)
    if os.fstat(printed).st_size:
        raise NotShareable
    for number, copy in saved.items():
        os.dup2(copy, number)
        os.close(copy)
    os.close(printed)


class _Refusing:
    """A finder for the user's modules, whose text only a slot has."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names = names

    def find_spec(self, name: str, path: Any, target: Any = None) -> None:
        if name in self._names:
            os._exit(1)  # The library might catch an exception.


@contextlib.contextmanager
def _without_own_modules(ahead: Ahead) -> Iterator[None]:
    """A library may import one, such as a file of settings or one with the name of a standard module."""
    finder = _Refusing(ahead.imports.own)
    importing.install(importing.Modules({}, list(ahead.imports.search)))
    sys.meta_path.insert(0, finder)
    yield
    sys.meta_path.remove(finder)
