"""The user's own modules as they travel, and how a warm process imports them."""

import contextlib
import importlib.machinery
import importlib.util
import linecache
import os
import sys
import types
from typing import Any

import msgspec

from workyard.protocol import module_state


class Source(msgspec.Struct, array_like=True):
    path: bytes
    """Where the submitter has it. Empty for a namespace package."""
    text: bytes
    package_path: list[bytes] | None = None
    loaded: bool = False
    """Whether the submitter has imported it."""


class Modules(msgspec.Struct):
    sources: dict[str, Source]
    search: list[bytes]
    """The submitter's own entries of sys.path, which give the rest where the disk is shared."""
    era: bytes = b""
    """Keeps a task out of a process that has run with other values of the modules' variables."""


def install(path: bytes) -> None:
    """Import from the `Spec.modules` at `path` from now on. A process can take only one."""
    with open(path, "rb") as file:
        modules = msgspec.msgpack.decode(file.read(), type=Modules)
    sys.meta_path.insert(0, _Importer(modules.sources))
    sys.path += [entry for entry in map(os.fsdecode, modules.search) if entry not in sys.path]


class _Importer:
    """Runs the text that was sent under the submitter's file name, so that data beside it is found."""

    def __init__(self, sources: dict[str, Source]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: Any, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        origin = os.fsdecode(source.path)
        spec = importlib.machinery.ModuleSpec(name, _Loader(name, origin, source), origin=origin or None)
        spec.has_location = bool(origin)
        if source.package_path is not None:
            spec.submodule_search_locations = list(map(os.fsdecode, source.package_path))
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, source: Source) -> None:
        super().__init__(name, path)
        self._text, self._loaded = source.text, source.loaded

    def exec_module(self, module: types.ModuleType) -> None:
        with module_state.as_imported() if self._loaded else contextlib.nullcontext():
            super().exec_module(module)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)

    def get_code(self, fullname: str) -> types.CodeType:
        lines = self.get_source(fullname).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._text), None, lines, self.path)
        return compile(self._text, self.path, "exec", dont_inherit=True)
