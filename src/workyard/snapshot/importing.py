"""The user's own modules as they travel, and how a warm process imports them.

A module may submit calls while the program is still importing it. A worker that imported all of it would
submit them again, and so would that worker's workers. So the import of such an *unfinished* module stops
where it first uses an executor. The variables that it would have set later travel with the call.
"""

import contextlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import msgspec


class ModuleSource(msgspec.Struct, array_like=True):
    path: bytes
    """Where the submitter has it. Empty for a namespace package."""
    text: bytes
    package_path: list[bytes] | None = None
    loaded: bool = False
    """Whether the submitter has imported it."""
    is_unfinished: bool = False
    """The submitter is still importing it."""


class Modules(msgspec.Struct):
    sources: dict[str, ModuleSource]
    search: list[bytes]
    """The submitter's own entries of sys.path, which give the rest where the disk is shared."""
    program: bytes = b""
    """Tells one running program from another, so that they share no warm process."""


Around = Callable[[], AbstractContextManager[Any]]
_running: list[ModuleSource] = []
"""The modules that this process is importing, outermost first."""


class _Stop(BaseException):
    """Its arguments are the modules that it has left so far."""


def is_in_unfinished_import() -> bool:
    return bool(_running) and _running[-1].is_unfinished


def stop_unfinished_import() -> None:
    """Does nothing elsewhere."""
    if is_in_unfinished_import():
        raise _Stop


def install(modules: Modules, around: Around = contextlib.nullcontext) -> None:
    """Import from these from now on, with an empty `__main__`. A process can take only one set.

    A module that the program has imported too is run within `around`.
    """
    sys.modules["__main__"] = sys.modules["__mp_main__"] = types.ModuleType("__main__")
    sys.meta_path.insert(0, _Importer(modules.sources, around))
    sys.path += [entry for entry in map(os.fsdecode, modules.search) if entry not in sys.path]


class _Importer:
    """Runs the text that was sent under the submitter's file name, so that data beside it is found."""

    def __init__(self, sources: dict[str, ModuleSource], around: Around) -> None:
        self._sources, self._around = sources, around

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        origin = os.fsdecode(source.path)
        spec = importlib.machinery.ModuleSpec(
            name, _Loader(name, origin, source, self._around), origin=origin or None
        )
        spec.has_location = bool(origin)
        if source.package_path is not None:
            spec.submodule_search_locations = list(map(os.fsdecode, source.package_path))
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, source: ModuleSource, around: Around) -> None:
        super().__init__(name, path)
        self._source, self._text = source, source.text
        self._around = around if source.loaded else contextlib.nullcontext

    def exec_module(self, module: types.ModuleType) -> None:
        is_nested = is_in_unfinished_import()
        _running.append(self._source)
        try:
            with self._around():
                super().exec_module(module)
        except _Stop as stop:
            if is_nested:
                raise _Stop(*stop.args, module) from None
            # Python has dropped these, as it does any module whose import raises.
            sys.modules.update((inner.__name__, inner) for inner in stop.args)
        finally:
            _running.pop()

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)

    def get_code(self, fullname: str) -> types.CodeType:
        lines = self.get_source(fullname).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._text), None, lines, self.path)
        return compile(self._text, self.path, "exec", dont_inherit=True)
