"""The user's own modules as they travel, and how a warm process imports them."""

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


class Modules(msgspec.Struct):
    sources: dict[str, ModuleSource]
    search: list[bytes]
    """The submitter's own entries of sys.path, which give the rest where the disk is shared."""
    program: bytes = b""
    """Tells one running program from another, so that they share no warm process."""


Around = Callable[[], AbstractContextManager[Any]]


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
        self._text, self._around = source.text, around if source.loaded else contextlib.nullcontext

    def exec_module(self, module: types.ModuleType) -> None:
        with self._around():
            super().exec_module(module)

    def get_source(self, fullname: str) -> str:
        return importlib.util.decode_source(self._text)

    def get_code(self, fullname: str) -> types.CodeType:
        lines = self.get_source(fullname).splitlines(keepends=True)
        linecache.cache[self.path] = (len(self._text), None, lines, self.path)
        return compile(self._text, self.path, "exec", dont_inherit=True)
