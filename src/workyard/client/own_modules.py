"""Collect the user's own modules: all that are neither the standard library nor installed packages."""

import contextlib
import importlib.util
import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import msgspec

from workyard.client.module_edits import check_unedited
from workyard.client.module_reach import ANY_MODULE
from workyard.client.module_settings import ModuleSettings
from workyard.model.data import Blob
from workyard.protocol.calls import Keep, describe
from workyard.protocol.modules import Modules, Source

_STANDARD = os.path.dirname(os.__file__)
_NOT_SENT = {"workyard", "__main__", "__mp_main__"}
_IMPORT = re.compile(rb"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_BY_NAME = re.compile(rb"""\b(?:import_module|__import__)\(\s*(?:f?["'](\w+)[."'])?""")
_MOST_ENTRIES = 1000
"""A folder with no `__init__.py` may be data, so only so much of it is searched for modules."""


def _is_own(path: str) -> bool:
    path += "/"
    return not (path.startswith(_STANDARD + "/") or "/site-packages/" in path or "/dist-packages/" in path)


def _has_own_source(spec: Any) -> bool:
    origin = getattr(spec, "origin", None)
    return isinstance(origin, str) and origin.endswith(".py") and _is_own(origin)


class OwnModules:
    def __init__(self, keep: Keep, identify: bool) -> None:
        self.settings = ModuleSettings(keep, identify)
        self.count = 0
        """Of `sys.modules`, at the last refresh."""
        self.digest = b""
        """Of the names and texts alone, so that a run can be moved and still resumed."""
        self._keep = keep
        self._specs: list[ModuleSpec] = []
        self._wanted: set[str] = set()
        self._texts: dict[str, tuple[ModuleSpec, bytes]] = {}
        self._search: list[str] = []
        self._tables: list[dict[str, Any]] = []
        self._sources: dict[str, Source] = {}
        self._blob: tuple[bytes, Blob] | None = None

    def blob(self) -> Blob:
        era = self.settings.era
        if self._blob is None or self._blob[0] != era:
            modules = Modules(self._sources, list(map(os.fsencode, self._search)), era)
            self._blob = era, self._keep([msgspec.msgpack.encode(modules)])
        return self._blob[1]

    def _unchanged(self) -> bool:
        """Reloading a module gives it a new spec."""
        return len(sys.modules) == self.count and all(
            table.get("__spec__") is spec for table, spec in zip(self._tables, self._specs, strict=True)
        )

    def refresh(self, imports: Iterable[str]) -> bool:
        """Catch up with what has been imported, and add what `imports` names. True if that is news."""
        wanted = set(imports) - self._wanted - sys.stdlib_module_names
        if not wanted and self._unchanged():
            return False
        count, loaded = len(sys.modules), _loaded()
        specs = [table["__spec__"] for table in loaded.values()]
        search = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        search = [entry for entry in dict.fromkeys(search) if _is_own(entry) and os.path.isdir(entry)]
        before = self._sources, self._search
        same_modules = search == self._search and list(map(id, specs)) == list(map(id, self._specs))
        if wanted or not same_modules:
            self._build(loaded, search, self._wanted | wanted)
        self.count, self._specs, self._tables = count, specs, list(loaded.values())
        if same_modules and before == (self._sources, self._search):
            return False
        self._blob = None
        texts = {name: source.text for name, source in self._sources.items()}
        self.digest = describe([msgspec.msgpack.encode(texts)]).digest
        self.settings.start({name: loaded[name] for name in loaded.keys() & texts.keys()}, texts)
        return True

    def _build(self, tables: dict[str, dict[str, Any]], search: list[str], wanted: set[str]) -> None:
        loaded = {name: table["__spec__"] for name, table in tables.items()}
        sources: dict[str, Source] = {}
        tops = {name.partition(".")[0] for name in loaded} | wanted
        done = set(_NOT_SENT)
        while tops := tops - done:
            done.add(top := tops.pop())
            if top == ANY_MODULE:
                tops |= _importable(search)
                continue
            found = self._family(top, loaded, search)
            sources |= found
            for source in found.values():
                tops |= _imported_by(source.text)
        self._search, self._wanted, self._sources = search, wanted, dict(sorted(sources.items()))

    def _family(self, top: str, loaded: dict[str, ModuleSpec], search: list[str]) -> dict[str, Source]:
        """A top-level module, or all of a package. One with compiled parts has to be installed."""
        sources: dict[str, Source] = {}
        unloaded = top not in sys.modules and top not in sys.stdlib_module_names
        spec = loaded.get(top) or (PathFinder.find_spec(top, search) if unloaded else None)
        if spec and spec.origin and _has_own_source(spec):
            if spec.submodule_search_locations is None:
                _add(sources, top, spec.origin)
            elif not _add_package(sources, top, os.path.dirname(spec.origin)):
                return {}
        else:
            for place in _namespace(top) if spec or top in sys.modules else ():
                if not _add_members(sources, top, place, iter(range(_MOST_ENTRIES))):
                    sources.clear()
                    break
        for name, spec in loaded.items():
            if name.partition(".")[0] == top and spec.origin:
                _add(sources, name, spec.origin, spec.submodule_search_locations)
                self._keep_text_as_loaded(name, spec, sources)
        for name in list(sources):
            while (name := name.rpartition(".")[0]) and name not in sources:
                places = getattr(sys.modules.get(name), "__path__", None) or [
                    os.path.join(place, *name.split(".")) for place in search
                ]
                sources[name] = Source(b"", b"", list(map(os.fsencode, places)))
        return sources

    def _keep_text_as_loaded(self, name: str, spec: ModuleSpec, sources: dict[str, Source]) -> None:
        """An edit made while the program runs must not reach its later tasks."""
        if source := sources.get(name):
            if name not in self._texts or self._texts[name][0] is not spec:
                check_unedited(spec, _table_of(sys.modules[name]), source.text)
                self._texts[name] = (spec, source.text)
            source.text, source.loaded = self._texts[name][1], True


def _table_of(module: types.ModuleType) -> dict[str, Any]:
    # Plain attribute access would set off a lazily loaded module.
    table: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return table


def _loaded() -> dict[str, dict[str, Any]]:
    tables = {
        name: _table_of(module)
        for name, module in sys.modules.copy().items()
        if issubclass(type(module), types.ModuleType) and name.partition(".")[0] not in _NOT_SENT
    }
    return {
        name: table
        for name, table in tables.items()
        if _has_own_source(table.get("__spec__")) and table["__spec__"].name == name
    }


def _imported_by(text: bytes) -> set[str]:
    listed = b",".join(one or several for one, several in _IMPORT.findall(text)).decode()
    by_name = {name.decode() or ANY_MODULE for name in _BY_NAME.findall(text)}
    return by_name.union(re.findall(r"(?:^|,)\s*(\w+)", listed))


def _importable(search: list[str]) -> set[str]:
    """The modules and packages on the user's own path, but for the program itself."""
    import pkgutil

    program = os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    return {found.name for found in pkgutil.iter_modules(search)} - {program.removesuffix(".py")}


def _namespace(top: str) -> list[str]:
    """The folders of a package with no `__init__.py`, if they are all the user's."""
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(top)
        places = list(spec.submodule_search_locations or ()) if spec and spec.origin is None else []
        if all(map(_is_own, places)):
            return places[::-1]
    return []


def _add(sources: dict[str, Source], name: str, path: str, places: Iterable[str] | None = None) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        package_path = None if places is None else [os.fsencode(os.path.abspath(each)) for each in places]
        sources[name] = Source(os.fsencode(os.path.abspath(path)), file.read(), package_path)


def _add_package(sources: dict[str, Source], name: str, directory: str) -> bool:
    """False if it holds an extension module."""
    _add(sources, name, f"{directory}/__init__.py", [directory])
    return _add_members(sources, name, directory, iter(range(sys.maxsize)))


def _add_members(sources: dict[str, Source], name: str, directory: str, budget: Iterator[int]) -> bool:
    try:
        with os.scandir(directory) as listing:
            entries = sorted((entry.name, entry.is_dir()) for _, entry in zip(budget, listing, strict=False))
    except OSError:
        return True
    if name in sources:
        budget = iter(range(_MOST_ENTRIES))
    for entry, is_folder in entries if name.count(".") < 20 else ():
        stem, path = entry.removesuffix(".py"), f"{directory}/{entry}"
        if (entry.endswith(".so") and ".cpython-" in entry) or entry.endswith(".abi3.so"):
            return False
        if not stem.isidentifier() or stem in ("__init__", "__pycache__"):
            continue
        if stem != entry:
            _add(sources, f"{name}.{stem}", path)
        elif is_folder and os.path.exists(f"{path}/__init__.py"):
            if not _add_package(sources, f"{name}.{stem}", path):
                return False
        elif is_folder and f"{stem}.py" not in dict(entries):
            _add_members(sources, f"{name}.{stem}", path, budget)
    return True
