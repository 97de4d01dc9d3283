"""End a process that has run functions as a Python program ends, so that what they wrote is not lost."""

import atexit
import contextlib
import ctypes
import gc
import io
import signal
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from workyard.worker.task.fork_messages import ENDING_LIMIT_S

_THREADS_LIMIT_S = 5
"""A thread that a task left behind may never end."""


def disown_inherited() -> None:
    """What a library made in the template, such as a temporary directory, other slots still use."""
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False


def end(status: int = 0) -> None:
    """The interpreter's own finalization would leave open whatever this stack still refers to."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        signal.alarm(_THREADS_LIMIT_S)
        _attempt(threading._shutdown)  # type: ignore[attr-defined]
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(ENDING_LIMIT_S)
    atexit._run_exitfuncs()
    _finalize(gc.get_objects())
    for stream in (sys.stdout, sys.stderr):
        _attempt(stream.flush)
    # C and Fortran libraries close their files here.
    ctypes.PyDLL(None).exit(status)


def _finalize(objects: list[Any]) -> None:
    """Writers such as a ZipFile first, and then files, each before the one that it wraps."""
    finalized = {
        kind for kind in set(map(type, objects)) if _has_finalizer(kind) and not issubclass(kind, io.IOBase)
    }
    files = [item for item in objects if issubclass(type(item), io.IOBase)]
    for item in objects:
        if type(item) in finalized:
            # It may have run before, or count on an order that only its own program knows.
            with contextlib.suppress(Exception):
                item.__del__()
    files = list(filter(_is_open_for_writing, files))
    while files:
        wrapped = {id(inner) for file in files for inner in _held_by(file)}
        outermost = [file for file in files if id(file) not in wrapped] or files
        for file in outermost:
            _attempt(file.close)
        closed = set(map(id, outermost))
        files = [file for file in files if id(file) not in closed]


def _has_finalizer(kind: type) -> bool:
    return any(isinstance(vars(base).get("__del__"), types.FunctionType) for base in kind.__mro__)


def _is_open_for_writing(file: Any) -> bool:
    """A bare descriptor has nothing to flush, and may be that of a standard stream."""
    try:
        return (
            not isinstance(file, io.FileIO | io.StringIO | io.BytesIO) and not file.closed and file.writable()
        )
    except Exception:
        return False


def _held_by(file: Any) -> list[Any]:
    return [*gc.get_referents(file), *getattr(file, "__dict__", {}).values()]


def _attempt(step: Callable[[], object]) -> None:
    try:
        step()
    except Exception:
        sys.excepthook(*sys.exc_info())
