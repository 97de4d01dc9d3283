"""Collect the user's own modules: all that are neither the standard library nor installed packages."""

import contextlib
import operator
import os
import re
import sys
import types
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import msgspec

from workyard.client.module_settings import ModuleSettings
from workyard.model.data import Blob
from workyard.protocol.calls import Keep, describe
from workyard.protocol.modules import Modules, Source

_STANDARD = os.path.dirname(os.__file__)
_NOT_SENT = {"workyard", "__main__", "__mp_main__"}
_IMPORT = re.compile(rb"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_spec_in = operator.methodcaller("get", "__spec__")


def _is_own(path: str) -> bool:
    path += "/"
    return not (path.startswith(_STANDARD + "/") or "/site-packages/" in path or "/dist-packages/" in path)


def _has_own_source(spec: Any) -> bool:
    origin = getattr(spec, "origin", None)
    return isinstance(origin, str) and origin.endswith(".py") and _is_own(origin)


class OwnModules:
    def __init__(self, keep: Keep) -> None:
        self.blob: Blob | None = None
        self.digest = b""
        """Of the names and texts alone, so that a run can be moved and still resumed."""
        self._keep = keep
        self._count = 0
        self._tables: list[dict[str, Any]] = []
        self._specs: list[ModuleSpec] = []
        self._wanted: set[str] = set()
        self._texts: dict[str, tuple[ModuleSpec, bytes]] = {}
        self._search: list[str] = []
        self._settings = ModuleSettings(self._texts.__contains__)

    def unchanged(self) -> bool:
        """Reloading a module gives it a new spec."""
        return len(sys.modules) == self._count and (
            not self._tables
            or (
                all(map(operator.is_, map(_spec_in, self._tables), self._specs))
                and self._settings.unchanged()
            )
        )

    def refresh(self, imports: Iterable[str]) -> bool:
        """Catch up with what has been imported, and add what `imports` names. True if that changed `blob`."""
        wanted = set(imports) - self._wanted - sys.stdlib_module_names
        if not wanted and self.unchanged():
            return False
        self._wanted |= wanted
        count, loaded = len(sys.modules), _loaded()
        specs = [table["__spec__"] for table in loaded.values()]
        search = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        search = [entry for entry in dict.fromkeys(search) if _is_own(entry) and os.path.isdir(entry)]
        before = self.blob
        same_modules = search == self._search and list(map(id, specs)) == list(map(id, self._specs))
        if wanted or not same_modules or not self._settings.unchanged():
            self._search = search
            self._build(loaded)
        self._count, self._tables, self._specs = count, list(loaded.values()), specs
        return self.blob != before

    def _build(self, tables: dict[str, dict[str, Any]]) -> None:
        loaded = {name: table["__spec__"] for name, table in tables.items()}
        sources: dict[str, Source] = {}
        tops = {name.partition(".")[0] for name in loaded} | self._wanted
        done = set(_NOT_SENT)
        while tops := tops - done:
            done.add(top := tops.pop())
            found = self._family(top, loaded)
            sources |= found
            for source in found.values():
                tops |= _imported_by(source.text)
        self._settings.apply(sources, tables)
        sources = dict(sorted(sources.items()))
        texts = msgspec.msgpack.encode({name: source.text for name, source in sources.items()})
        self.digest = describe([texts]).digest
        self.blob = self._keep(
            [msgspec.msgpack.encode(Modules(sources, list(map(os.fsencode, self._search))))]
        )

    def _family(self, top: str, loaded: dict[str, ModuleSpec]) -> dict[str, Source]:
        """A top-level module, or all of a package. One with compiled parts has to be installed."""
        sources: dict[str, Source] = {}
        unloaded = top not in sys.modules and top not in sys.stdlib_module_names
        spec = loaded.get(top) or (PathFinder.find_spec(top, self._search) if unloaded else None)
        if spec and spec.origin and _has_own_source(spec):
            if spec.submodule_search_locations is None:
                _add(sources, top, spec.origin)
            elif not _add_package(sources, top, os.path.dirname(spec.origin)):
                return {}
        for name, spec in loaded.items():
            if name.partition(".")[0] == top and spec.origin:
                _add(sources, name, spec.origin, spec.submodule_search_locations)
                self._keep_text_as_loaded(name, spec, sources)
        for name in list(sources):
            while (name := name.rpartition(".")[0]) and name not in sources:
                places = getattr(sys.modules.get(name), "__path__", ())
                sources[name] = Source(b"", b"", list(map(os.fsencode, places)))
        return sources

    def _keep_text_as_loaded(self, name: str, spec: ModuleSpec, sources: dict[str, Source]) -> None:
        """An edit made while the program runs must not reach its later tasks."""
        if source := sources.get(name):
            if name not in self._texts or self._texts[name][0] is not spec:
                self._texts[name] = (spec, source.text)
            source.text = self._texts[name][1]


def _loaded() -> dict[str, dict[str, Any]]:
    # Plain attribute access would set off a lazily loaded module.
    tables = {
        name: object.__getattribute__(module, "__dict__")
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), types.ModuleType) and name.partition(".")[0] not in _NOT_SENT
    }
    return {
        name: table
        for name, table in tables.items()
        if _has_own_source(spec := table.get("__spec__")) and spec.name == name
    }


def _imported_by(text: bytes) -> set[str]:
    listed = b",".join(one or several for one, several in _IMPORT.findall(text)).decode()
    return set(re.findall(r"(?:^|,)\s*(\w+)", listed))


def _add(sources: dict[str, Source], name: str, path: str, places: Iterable[str] | None = None) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        package_path = None if places is None else [os.fsencode(os.path.abspath(each)) for each in places]
        sources[name] = Source(os.fsencode(os.path.abspath(path)), file.read(), package_path)


def _add_package(sources: dict[str, Source], name: str, directory: str) -> bool:
    """False if it holds an extension module."""
    _add(sources, name, f"{directory}/__init__.py", [directory])
    for entry in os.listdir(directory) if name in sources and name.count(".") < 20 else ():
        stem, path = entry.removesuffix(".py"), f"{directory}/{entry}"
        if (entry.endswith(".so") and ".cpython-" in entry) or entry.endswith(".abi3.so"):
            return False
        if stem.isidentifier() and stem != "__init__":
            if stem != entry:
                _add(sources, f"{name}.{stem}", path)
            elif not _add_package(sources, f"{name}.{stem}", path):
                return False
    return True
