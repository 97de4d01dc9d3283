"""The user's own modules as they travel, and how a warm process imports them.

A module may submit calls while the program is still importing it. A worker that imported all of it would
submit them again, and so would that worker's workers. So a worker runs such an *unfinished* module
only up to the statement that first used an executor. To stop it within that statement, by an exception, would
run its `finally` blocks, which may delete the program's files. Later variables travel with the call.
"""

import ast
import contextlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Callable, Iterator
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
    stop_line: int = 0
    """If the submitter is still importing it, the line at which it first used an executor."""


class Modules(msgspec.Struct):
    sources: dict[str, ModuleSource]
    search: list[bytes]
    """The submitter's own entries of sys.path, which give the rest where the disk is shared."""
    program: bytes = b""
    """Tells one running program from another, so that they share no warm process."""


Around = Callable[[], AbstractContextManager[Any]]
_first_uses: dict[str, tuple[importlib.machinery.ModuleSpec, int]] = {}
"""By a module's name: which import of it used an executor, and at what line."""


def note_use_of_executor() -> None:
    """For the modules that are being imported. One may be waiting for the thread that calls this."""
    for innermost in sys._current_frames().values():
        for frame in reversed(list(_module_frames(innermost))):
            spec = frame.f_globals["__spec__"]
            if not stop_line_of(spec):
                _first_uses[spec.name] = spec, frame.f_lineno


def stop_line_of(spec: importlib.machinery.ModuleSpec) -> int:
    noted, line = _first_uses.get(spec.name, (None, 0))
    return line if noted is spec else 0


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
        with self._around():
            super().exec_module(module)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)

    def get_code(self, fullname: str) -> types.CodeType:
        lines = self.get_source(fullname).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._text), None, lines, self.path)
        if line := self._source.stop_line:
            tree = ast.parse(self._text, self.path)
            tree.body = [statement for statement in tree.body if (statement.end_lineno or 0) < line]
            return compile(tree, self.path, "exec", dont_inherit=True)
        return compile(self._text, self.path, "exec", dont_inherit=True)


def _module_frames(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    """Among it and its callers, those that run the top level of a module other than the script."""
    while frame:
        table = frame.f_globals
        if (
            frame.f_code.co_name == "<module>"
            and table.get("__spec__")
            and table.get("__name__") != "__main__"
        ):
            yield frame
        frame = frame.f_back
