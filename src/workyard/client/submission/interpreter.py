"""Take the state of this interpreter for `Spec.interpreter`, and see at each `submit` that it holds."""

import logging
import os
import re
import sys
import warnings
from typing import Any, NamedTuple

import cloudpickle

from workyard.model.errors import BadInput
from workyard.pickling.chunks import describe
from workyard.pickling.interpreter import libraries, state
from workyard.pickling.interpreter.libraries import Check
from workyard.snapshot.fingerprints import fingerprint
from workyard.system.libraries import put_first
from workyard.system.umask import current_umask

_int_digits = getattr(sys, "get_int_max_str_digits", type(None))


class Taken(NamedTuple):
    state: bytes = b""
    """For `Spec.interpreter`."""
    digest: bytes = b""
    """Of what in it could change an answer. Empty if nothing could."""
    sites: bytes = b""
    """Directories of libraries that must come first on a worker too, spelt as in PYTHONPATH."""


_latest: tuple[list[Check], Taken] = ([bool], Taken())
"""The checks of what was last taken, and that. The first check fails."""


def now() -> Taken:
    global _latest
    checks, taken = _latest
    for check in checks:
        if not check():
            # The checks come first, so that none can miss a change.
            checks, loaded = [_watch()], libraries.loaded()
            checks += [library.watch() for library in loaded.values()]
            _latest = checks, (taken := _take(loaded))
            break
    return taken


def with_state(fields: dict[str, Any], taken: Taken) -> dict[str, Any]:
    """A function's fields for a Spec, with what `now` gave."""
    code = (
        describe([fields["code"], taken.digest]).digest if fields["code"] and taken.digest else fields["code"]
    )
    return {**fields, "interpreter": taken.state, "code": code}


def _watch() -> Check:
    # Setting any level empties every logger's cache, and making any handler adds to a list.
    probe, root, mark = logging.getLogger(__name__), logging.root, object()
    cache, handlers, modules = vars(probe)["_cache"], vars(logging)["_handlerList"], sys.modules
    cache.clear()
    cache[mark] = False
    count, arguments, filters, show = len(modules), sys.argv[:], warnings.filters[:], warnings.showwarning
    depth, digits, made, roots = sys.getrecursionlimit(), _int_digits(), handlers[-1:], root.handlers[:]
    # Giving a logger its first handler leaves no such trace, and matters only if the root has none.
    kinds = {type(held()) for held in handlers[:]} - {logging.NullHandler, type(logging.lastResort)}
    can_be_given, named = bool(kinds) and not roots, list(root.manager.loggerDict.values())
    bare = [it.handlers for it in named if isinstance(it, logging.Logger) and not it.handlers]
    mask, path = current_umask(), sys.path[:]
    return lambda: (
        len(modules) == count
        and sys.argv == arguments
        and sys.path == path
        and warnings.filters == filters
        and warnings.showwarning is show
        and sys.getrecursionlimit() == depth
        and _int_digits() == digits
        and current_umask() == mask
        and mark in cache
        and handlers[-1:] == made
        and root.handlers == roots
        and not (can_be_given and (len(root.manager.loggerDict) != len(named) or any(bare)))
    )


def _take(loaded: dict[str, libraries.Library]) -> Taken:
    changed = {name: values for name, library in loaded.items() if (values := library.changed())}
    filters = [
        state.WarningFilter(
            action, _pattern(message), (kind.__module__, kind.__name__), _pattern(module), line
        )
        for action, message, kinds, module, line in warnings.filters
        for kind in (kinds if isinstance(kinds, tuple) else [kinds])
    ]
    taken = state.InterpreterState(
        [os.fsencode(str(word)) for word in sys.argv],
        sys.getrecursionlimit(),
        _int_digits(),
        filters,
        getattr(warnings.showwarning, "__module__", None) == "logging",
        _loggers(),
        logging.root.manager.disable,
        {name: _pickle(name, values) for name, values in changed.items()},
        current_umask(),
    )
    # A filter changes an answer only by raising, or by coming before one that would.
    deciding = filters[: max((at + 1 for at, one in enumerate(filters) if one.action == "error"), default=0)]
    counted = (changed, repr(deciding))
    sites = os.fsencode(":".join(put_first(sys.path)))
    return Taken(state.encode(taken), fingerprint(counted) if changed or deciding else b"", sites)


def _pattern(pattern: Any) -> Any:
    return (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else pattern


def _loggers() -> dict[str, state.Logger]:
    every = {**logging.root.manager.loggerDict, "": logging.root}
    described = {
        name: state.Logger(int(logger.level), bool(logger.propagate), bool(logger.handlers))
        for name, logger in every.items()
        if isinstance(logger, logging.Logger)
    }
    return {name: logger for name, logger in described.items() if logger != state.Logger() or not name}


def _pickle(library: str, values: libraries.Values) -> bytes:
    try:
        return bytes(cloudpickle.dumps(values))
    except Exception as error:
        names = ", ".join(values)
        raise BadInput(f"the settings of {library} ({names}) cannot be sent to a worker: {error}") from error
