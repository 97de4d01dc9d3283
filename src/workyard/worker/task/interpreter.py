"""Give this process the program's arguments, logging, warning filters and settings of libraries.

They are set again only when the program's have changed, so what a call changes stays, as in any pool.
What an initializer changes is never set again.
"""

import builtins
import contextlib
import importlib.util
import logging
import os
import pickle
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

from workyard.pickling.interpreter import libraries, state
from workyard.pickling.interpreter.log_records import Forwarder
from workyard.system.umask import current_umask

_LEAST_RECURSION_LIMIT = 100
"""This process needs some frames of its own."""


class WatchedArgv(list[str]):
    """`sys.argv`, which notes being read, so that on resume it counts only for the calls that use it."""

    was_read = False

    def __getitem__(self, index: Any) -> Any:
        WatchedArgv.was_read |= index != 0
        return super().__getitem__(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)


def _noting(name: str) -> Callable[..., Any]:
    def method(self: WatchedArgv, *arguments: Any) -> Any:
        WatchedArgv.was_read = True
        return getattr(list, name)(self, *arguments)

    return method


for _name in ("iter", "reversed", "len", "contains", "eq", "ne", "add", "repr"):
    setattr(WatchedArgv, f"__{_name}__", _noting(f"__{_name}__"))
for _name in ("copy", "count", "index", "pop", "remove"):
    setattr(WatchedArgv, _name, _noting(_name))


class _Category(type):
    """Stands in a filter for a class that this process may not have."""

    def __subclasscheck__(cls, kind: type) -> bool:
        return any(
            (base.__module__, base.__name__) == (cls.__module__, cls.__name__) for base in kind.__mro__
        )


class Interpreter:
    """`descriptor` is that of the calls' standard error."""

    def __init__(self, descriptor: int) -> None:
        self._forwarder = Forwarder(descriptor)
        self._data = b""
        self._loggers: set[str] = set()
        self._settings: dict[str, bytes] = {}
        self._finding = False
        self._own: dict[tuple[str, str], Any] = {}
        """What the initializer changed, by library and name."""
        self._own_filters: list[Any] = []

    @contextlib.contextmanager
    def keeping_changes(self) -> Iterator[None]:
        before, filters = _current_settings(), list(warnings.filters)
        yield
        for name, library in libraries.loaded().items():
            # One that has only now been imported began with these.
            first = library.defaults() | self._programs_settings(name)
            before = {(name, setting): value for setting, value in first.items()} | before
        self._own = {key: now for key, now in _current_settings().items() if now != before.get(key)}
        self._own_filters = [it for it in warnings.filters if not any(it is old for old in filters)]

    def adopt(self, data: bytes) -> None:
        """Take a `Spec.interpreter`, unless that is the last one taken."""
        if data and data != self._data:
            self._data = b""
            self._set(state.decode(data))
            self._data = data

    @contextlib.contextmanager
    def importing(self, data: bytes) -> Iterator[None]:
        """For loading a function. Imports see the program's arguments, and `adopt` overrules them."""
        if not data:
            yield
            return
        if data != self._data:
            self._set_for_imports(state.decode(data))
        count, was_read = len(sys.modules), WatchedArgv.was_read
        raising = any(action == "error" for action, *_ in warnings.filters)
        try:
            # The program may have imported a module before it turned that module's warnings into errors.
            with warnings.catch_warnings() if raising else contextlib.nullcontext():
                if raising:
                    warnings.simplefilter("ignore")
                yield
        finally:
            # What an import makes of the arguments counts by its value.
            WatchedArgv.was_read = was_read
            if data != self._data or len(sys.modules) != count:
                self._data = b""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        """As a finder, it gives a library its settings when a call first imports it."""
        if name not in self._settings or self._finding:
            return None
        self._finding = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_set(module: Any) -> None:
                execute(module)
                self._set_library(name, libraries.of(name, sys.modules[name]))

            vars(spec.loader)["exec_module"] = execute_and_set
        return spec

    def _set_for_imports(self, wanted: state.InterpreterState) -> None:
        sys.argv = WatchedArgv(map(os.fsdecode, wanted.arguments))
        if ("sys", "recursion_limit") not in self._own:
            sys.setrecursionlimit(max(wanted.recursion_limit, _LEAST_RECURSION_LIMIT))
        if wanted.int_digits is not None and hasattr(sys, "set_int_max_str_digits"):
            sys.set_int_max_str_digits(self._own.get(("sys", "int_digits"), wanted.int_digits))
        if wanted.umask is not None:
            os.umask(self._own.get(("os", "umask"), wanted.umask))
        # With a handler on the root, a module's `basicConfig` does not open the program's log a second time.
        self._set_logging(wanted)

    def _set(self, wanted: state.InterpreterState) -> None:
        self._set_for_imports(wanted)
        self._settings = wanted.settings
        for name, library in libraries.loaded().items():
            self._set_library(name, library)
        if self._settings and self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        warnings.resetwarnings()
        vars(warnings)["filters"] += [*self._own_filters, *map(_filter, wanted.filters)]
        logging.captureWarnings(wanted.logs_warnings)

    def _set_library(self, name: str, library: libraries.Library) -> None:
        with warnings.catch_warnings():
            # The program has been told if a setting is deprecated.
            warnings.simplefilter("ignore")
            own = {setting: value for (owner, setting), value in self._own.items() if owner == name}
            library.adopt(self._programs_settings(name) | own)

    def _programs_settings(self, library: str) -> libraries.Values:
        return pickle.loads(self._settings[library]) if library in self._settings else {}

    def _set_logging(self, wanted: state.InterpreterState) -> None:
        for name in self._loggers | wanted.loggers.keys():
            if ("logger", name) in self._own:
                continue
            logger, theirs = logging.getLogger(name), wanted.loggers.get(name) or state.Logger()
            logger.level, logger.propagate = theirs.level, theirs.propagates
            logger.removeHandler(self._forwarder)
            if theirs.has_handlers:
                logger.handlers = [self._forwarder]
        self._loggers = set(wanted.loggers)
        # This also empties the loggers' caches of levels.
        logging.disable(self._own.get(("logging", "disabled"), wanted.logging_disabled))


def _current_settings() -> dict[tuple[str, str], Any]:
    settings: dict[tuple[str, str], Any] = {
        ("sys", "recursion_limit"): sys.getrecursionlimit(),
        ("sys", "int_digits"): getattr(sys, "get_int_max_str_digits", int)(),
        ("os", "umask"): current_umask(),
        ("logging", "disabled"): logging.root.manager.disable,
    }
    for name, logger in {**logging.root.manager.loggerDict, "": logging.root}.items():
        if isinstance(logger, logging.Logger) and (logger.level or logger.handlers or not logger.propagate):
            settings["logger", name] = logger.level, logger.propagate, logger.handlers[:]
    for name, library in libraries.loaded().items():
        settings |= {(name, setting): value for setting, value in library.read().items()}
    return settings


def _filter(given: state.WarningFilter) -> tuple[Any, ...]:
    message, module = (
        re.compile(*one) if isinstance(one, tuple) else one for one in (given.message, given.module)
    )
    home, name = given.category
    kind = getattr(builtins, name, None) if home == "builtins" else None
    return (
        given.action,
        message,
        kind or _Category(name, (Warning,), {"__module__": home}),
        module,
        given.line,
    )
