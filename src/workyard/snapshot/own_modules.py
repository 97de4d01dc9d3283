"""Collect the user's own modules: all that are neither the standard library nor installed packages.

Workers need not see the user's files, so these travel as source text, in one blob. The set starts from what
the program has imported or a task may import. It grows by whole top-level packages, and by what their text
imports, until nothing is new. A package with compiled parts has to be installed, so its folder is not read.

For example, a script imports `lab.fit`, and a function there says `import plots`. All of `lab` travels, and
so does `plots.py`, which the program never loaded. A loaded module keeps the text that was first read, so
an edit in mid-run reaches no task unless the program reloads it.
"""

import ast
import contextlib
import functools
import importlib.util
import os
import pkgutil
import sys
import types
import warnings
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import msgspec

from workyard.model.data import Blob
from workyard.pickling.chunks import describe
from workyard.pickling.definitions.bytecode import Import, compiled, imports_among, imports_in, steps_of
from workyard.pickling.definitions.homes import (
    is_being_imported,
    is_library,
    is_module,
    is_own_path,
    table_of,
)
from workyard.pickling.loading import Keep
from workyard.snapshot.edits import check_unedited
from workyard.snapshot.importing import Modules, ModuleSource, note_use_of_executor, stop_line_of

_NOT_SENT = {"workyard", "__main__", "__mp_main__"}
_MOST_ENTRIES = 1000
"""A folder with no `__init__.py` may be data, so only so much of it is searched for modules."""


def _has_own_source(spec: Any) -> bool:
    origin = getattr(spec, "origin", None)
    return isinstance(origin, str) and origin.endswith(".py") and is_own_path(origin)


class OwnModules:
    def __init__(self, keep: Keep) -> None:
        self.count = 0
        """Of `sys.modules`, at the last refresh."""
        self.sources: dict[str, ModuleSource] = {}
        self.loaded: dict[str, dict[str, Any]] = {}
        """The tables of those that the program has imported, in that order."""
        self.reloaded: set[str] = set()
        """Those that the last refresh found imported anew."""
        self.unfinished: set[str] = set()
        """Those that it found still being imported."""
        self._keep, self.program = keep, os.urandom(8)
        self._specs: dict[str, ModuleSpec] = {}
        self._wanted: set[str] = set()
        self._texts: dict[str, tuple[ModuleSpec, bytes]] = {}
        self._search: list[str] = []
        self._blob: Blob | None = None

    @property
    def content(self) -> Modules:
        return Modules(self.sources, list(map(os.fsencode, self._search)), self.program)

    def blob(self) -> Blob:
        self._blob = self._blob or self._keep([msgspec.msgpack.encode(self.content)])
        return self._blob

    def code_of(self, name: str) -> types.CodeType | None:
        return compiled(self.sources[name].text)

    def loaded_code(self) -> dict[str, types.CodeType]:
        return {name: code for name in self.loaded if name in self.sources and (code := self.code_of(name))}

    def package_of(self, name: str) -> str:
        return name if self.sources[name].package_path is not None else name.rpartition(".")[0]

    def digest_of(self, name: str) -> bytes:
        """Comments, layout and the file's place do not count."""
        return _digest(self.sources[name].text)

    def libraries_of(self, names: set[str], own: set[str]) -> tuple[str, ...]:
        """The installed modules among `names`, and among what importing the modules `own` imports."""
        names, pending = names | own, list(own)
        while pending:
            for statement in _top_imports(self.sources[module := pending.pop()].text):
                with contextlib.suppress(ImportError):
                    name = importlib.util.resolve_name(
                        "." * statement.level + statement.module, self.package_of(module)
                    )
                    new = {name, *(f"{name}.{member}" for member in statement.members)} - names
                    names |= new
                    pending += new & self.sources.keys()
        installed = set(filter(is_installed, names))
        return _in_import_order(frozenset(installed))

    def refresh(self) -> bool:
        """Catch up with what has been imported. True if that is news."""
        # Reloading a module gives it a new spec.
        if (
            len(sys.modules) == self.count
            and all(table.get("__spec__") is self._specs[name] for name, table in self.loaded.items())
            and all(map(is_being_imported, self.unfinished))
        ):
            return False
        count, loaded = len(sys.modules), _loaded()
        specs = {name: table["__spec__"] for name, table in loaded.items()}
        search = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        search = [entry for entry in dict.fromkeys(search) if is_own_path(entry) and os.path.isdir(entry)]
        reloaded = {name for name, spec in specs.items() if spec is not self._specs.get(name)}
        is_news = bool(reloaded) or search != self._search or specs.keys() != self._specs.keys()
        unfinished = set(filter(is_being_imported, loaded))
        if unfinished:
            note_use_of_executor()
        is_news, self.unfinished = is_news or unfinished != self.unfinished, unfinished
        if not reloaded.isdisjoint(self._specs):
            # Even with the same text, a warm process has the old module.
            self.program = os.urandom(8)
        if is_news:
            self._build(specs, search, self._wanted)
        self.count, self._specs, self.loaded, self.reloaded = count, specs, loaded, reloaded
        return is_news

    def want(self, imports: set[str], everything: bool) -> bool:
        """Add the modules that a task may import. True if there are new ones."""
        wanted = {name.partition(".")[0] for name in imports} - sys.stdlib_module_names
        wanted |= _importable(self._search) if everything else set()
        new = {name for name in wanted - self._wanted - self.sources.keys() if name.isidentifier()}
        if new := {
            name for name in new if not is_library(name) or not getattr(sys.modules[name], "__file__", None)
        }:
            count = len(self.sources)
            self._build(self._specs, self._search, self._wanted | new)
            return len(self.sources) != count
        return False

    def _build(self, loaded: dict[str, ModuleSpec], search: list[str], wanted: set[str]) -> None:
        sources: dict[str, ModuleSource] = {}
        tops = {name.partition(".")[0] for name in loaded} | wanted
        done = {*_NOT_SENT}
        while tops := tops - done:
            done.add(top := tops.pop())
            found = self._package_sources(top, loaded, search)
            sources |= found
            for source in found.values():
                tops |= _imported_by(source.text)
        self._search, self._wanted, self._blob = search, wanted, None
        # Picklers keep this dict.
        self.sources.update(sources)
        for name in self.sources.keys() - sources.keys():
            del self.sources[name]

    def _package_sources(
        self, top: str, loaded: dict[str, ModuleSpec], search: list[str]
    ) -> dict[str, ModuleSource]:
        """A top-level module, or all of a package. One with compiled parts has to be installed."""
        sources: dict[str, ModuleSource] = {}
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
                sources[name] = ModuleSource(b"", b"", list(map(os.fsencode, places)))
        return sources

    def _keep_text_as_loaded(self, name: str, spec: ModuleSpec, sources: dict[str, ModuleSource]) -> None:
        """An edit made while the program runs must not reach its later tasks."""
        if source := sources.get(name):
            if name not in self._texts or self._texts[name][0] is not spec:
                check_unedited(spec, table_of(sys.modules[name]), source.text)
                self._texts[name] = (spec, source.text)
            source.text, source.loaded = self._texts[name][1], True
            source.stop_line = stop_line_of(spec) if name in self.unfinished else 0


@functools.lru_cache(256)
def _in_import_order(names: frozenset[str]) -> tuple[str, ...]:
    return tuple(name for name in sys.modules.copy() if name in names)


def is_installed(name: str) -> bool:
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names or top in _NOT_SENT or not is_library(name):
        return False
    return is_module(sys.modules[name]) and "__file__" in table_of(sys.modules[name])


def _loaded() -> dict[str, dict[str, Any]]:
    tables = {
        name: table_of(module)
        for name, module in sys.modules.copy().items()
        if is_module(module) and name.partition(".")[0] not in _NOT_SENT
    }
    return {
        name: table
        for name, table in tables.items()
        if _has_own_source(table.get("__spec__")) and table["__spec__"].name == name
    }


@functools.lru_cache(4096)
def _digest(text: bytes) -> bytes:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        text = ast.dump(ast.parse(text)).encode(errors="backslashreplace")
    return describe([text]).digest


@functools.lru_cache(4096)
def _top_imports(text: bytes) -> list[Import]:
    return imports_among(steps_of(code)) if (code := compiled(text)) else []


@functools.lru_cache(4096)
def _imported_by(text: bytes) -> set[str]:
    """The top-level modules that it or its functions import."""
    return {statement.module.partition(".")[0] for statement in imports_in(text) if not statement.level}


def _importable(search: list[str]) -> set[str]:
    """The modules and packages on the user's own path, but for the program itself."""
    program = os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    return {found.name for found in pkgutil.iter_modules(search)} - {program.removesuffix(".py")}


def _namespace(top: str) -> list[str]:
    """The folders of a package with no `__init__.py`, if they are all the user's."""
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(top)
        places = list(spec.submodule_search_locations or ()) if spec and spec.origin is None else []
        if all(map(is_own_path, places)):
            return places[::-1]
    return []


def _add(sources: dict[str, ModuleSource], name: str, path: str, places: Iterable[str] | None = None) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        package_path = None if places is None else [os.fsencode(os.path.abspath(each)) for each in places]
        sources[name] = ModuleSource(os.fsencode(os.path.abspath(path)), file.read(), package_path)


def _add_package(sources: dict[str, ModuleSource], name: str, directory: str) -> bool:
    """False if it holds an extension module."""
    _add(sources, name, f"{directory}/__init__.py", [directory])
    return _add_members(sources, name, directory, iter(range(sys.maxsize)))


def _add_members(sources: dict[str, ModuleSource], name: str, directory: str, budget: Iterator[int]) -> bool:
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
