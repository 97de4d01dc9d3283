"""Make a warm process hold the variables of a snapshot.

Tasks keep things in variables, such as a loaded model or a cache, and these last until they may be out
of date. When a variable arrives in a new version, all the code that can reach it is *stale*. The
variables in which stale code may have kept something are set anew, and no others:

    def model():   global MODEL; MODEL = MODEL or load(PATH); return MODEL
    def predict(): return model()(TEMPERATURE)

A new TEMPERATURE makes `predict` stale, and MODEL stays. A new PATH makes `model` stale, and MODEL goes.
"""

import atexit
import contextlib
import functools
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from workyard.model.data import Blob, Data
from workyard.model.errors import WorkyardError
from workyard.pickling import loading
from workyard.pickling.definitions.functions import import_module
from workyard.pickling.definitions.homes import SCRIPT, Key, is_library
from workyard.pickling.generators import arriving
from workyard.snapshot import children, import_draws, importing, places
from workyard.snapshot.manifest import Manifest, VariableEntry, VariableGroup
from workyard.snapshot.picklers import VariablePickler
from workyard.snapshot.places import ABSENT

_FUNCTIONS_KEPT = 256
_decode = msgspec.msgpack.Decoder(Manifest).decode
_decode_spares = functools.lru_cache(4)(_decode)


def pieces_of(group: VariableGroup, function: Sequence[Data]) -> list[Data]:
    return [function[piece] if isinstance(piece, int) else piece for piece in group.pieces]


class Arrived:
    """A snapshot, from `Spec.function`."""

    def __init__(self, function: Sequence[Data], find: loading.Find) -> None:
        self.function, self.find = function, find
        self.manifest = _decode(loading.read(function[0], find))
        place = self.manifest.spares
        self.spares = _decode_spares(loading.read(function[place], find)) if place else None


def restore_in_child(modules: bytes, function: Sequence[Data], paths: dict[bytes, bytes]) -> None:
    Restorer(modules).restore(Arrived(function, lambda blob: paths[blob.digest]))


class Restorer:
    """`encoded` is the content of `Spec.modules`."""

    def __init__(self, encoded: bytes | memoryview) -> None:
        modules = msgspec.msgpack.decode(encoded, type=importing.Modules)
        self._own, self._modules = modules.sources, modules
        self._current: Arrived | None = None
        self._entries: dict[Key, VariableEntry] = {}
        self._serials: dict[Key, int] = {}
        """Of the groups that are in place and up to date, by the key of each member."""
        self._users: dict[Key, set[Key]] = defaultdict(set)
        self._sent: set[Key] = set()
        """The variables of modules that hold the program's values, and not the import's."""
        self._copies: dict[tuple[Key, ...], bytes] = {}
        self._functions: dict[Key, None] = {}
        self._hidden: dict[Key, Any] = {}
        self._unpatched: dict[Key, Any] = {}
        """What libraries held before the program's patches."""
        importing.install(modules, self._as_imported)
        vars(sys.modules[SCRIPT])["__getattr__"] = self._find_spare
        children.prepare_with(self._for_child)

    @property
    def manifest(self) -> Manifest | None:
        return self._current.manifest if self._current else None

    def return_to(self, arrived: Arrived) -> bool:
        """False if the process no longer has its variables."""
        entries, serials = self._entries, self._serials
        has_all = arrived is self._current or all(
            serials.get(entry.key) == group.serial and entries[entry.key].version == entry.version
            for group in arrived.manifest.groups
            for entry in group.entries
        )
        if has_all and arrived is not self._current:
            self._enter(arrived)
        return has_all

    def restore(self, arrived: Arrived) -> None:
        self._current = None
        self._reveal()
        self._restore(arrived.manifest, arrived.manifest.groups, arrived.function, arrived.find)
        self._keep_function(arrived.manifest.function)
        self._enter(arrived)

    def initialize(self, arrived: Arrived) -> None:
        """Call an initializer that has been restored, and pin the variables that it sets or changes."""
        from workyard.snapshot.variables import PickledVariable

        manifest = arrived.manifest
        watches = {}
        for key in self._entries.keys() - {manifest.function}:
            with contextlib.suppress(WorkyardError):  # It holds a MissingValue.
                watches[key] = PickledVariable(key, places.read(key), self._own).watch
        tables = {name: dict(vars(sys.modules[name])) for name in (SCRIPT, *self._own) if name in sys.modules}
        places.read(manifest.function)()
        places.pinned.update(manifest.provided, (key for key, watch in watches.items() if not watch.holds()))
        for module, before in tables.items():
            bound = {
                (module, name)
                for name, it in vars(sys.modules[module]).items()
                if before.get(name, ABSENT) is not it
            }
            places.pinned.update(bound - watches.keys())

    def _enter(self, arrived: Arrived) -> None:
        """Take away what the program has changed or undone since it was loaded."""
        self._current = arrived
        self._reveal()
        if self._unpatched:
            live = {entry.key for group in arrived.manifest.groups for entry in group.entries}
            for key in self._unpatched.keys() - live:
                places.write(key, self._unpatched.pop(key))
                self._serials.pop(key, None)
        for group in self._spare_groups():
            for entry in group.entries:
                if entry.key[0] == SCRIPT and self._entries.get(entry.key, entry).version != entry.version:
                    self._serials.pop(entry.key, None)
                    places.write(entry.key, ABSENT)
        for key in ((SCRIPT, name) for name in arrived.manifest.hidden):
            if (value := places.read(key)) is not ABSENT:
                self._hidden[key] = value
                places.write(key, ABSENT)
        if self._hidden:
            # The last to be registered runs first, so earlier calls' handlers find their variables.
            atexit.unregister(self._reveal)
            atexit.register(self._reveal)

    def _reveal(self) -> None:
        while self._hidden:
            key, value = self._hidden.popitem()
            if places.read(key) is ABSENT:
                places.write(key, value)

    def _spare_groups(self) -> list[VariableGroup]:
        if not (self._current and self._current.spares):
            return []
        live = {entry.key for group in self._current.manifest.groups for entry in group.entries}
        return [
            it for it in self._current.spares.groups if not any(entry.key in live for entry in it.entries)
        ]

    def _find_spare(self, name: str) -> Any:
        groups, key = self._spare_groups(), (SCRIPT, name)
        if not (
            self._current
            and self._current.spares
            and any(it.key == key for group in groups for it in group.entries)
        ):
            raise AttributeError(
                f"the script's {name!r} did not come with the task, whose code does not name it"
            )
        self._restore(self._current.spares, groups, (), self._current.find)
        # They are no part of the call's identity. This makes the script one of the files that it has read.
        with contextlib.suppress(OSError):
            open(self._current.manifest.script, "rb").close()
        if (value := places.read(key)) is ABSENT:
            raise AttributeError(f"the script has no {name!r}")
        return value

    def _for_child(self) -> tuple[Any, ...]:
        assert self._current
        function, find = list(self._current.function), self._current.find
        paths = {piece.digest: find(piece) for piece in function if isinstance(piece, Blob)}
        return restore_in_child, (msgspec.msgpack.encode(self._modules), function, paths)

    def _restore(
        self, manifest: Manifest, groups: list[VariableGroup], function: Sequence[Data], find: loading.Find
    ) -> None:
        for name in manifest.modules:
            import_module(name)
        entries = [entry for group in groups for entry in group.entries]
        self._outdate([it.key for it in entries if self._entries.get(it.key, it).version != it.version])
        for entry in entries:
            self._note(entry)
        for group in groups:
            keys = tuple(entry.key for entry in group.entries)
            if any(self._serials.get(key) != group.serial for key in keys):
                if places.pinned.issuperset(keys):
                    pass  # Even loading a class would reset its attributes.
                elif not group.serial:
                    self._put_back(keys, group.can_be_copied)
                elif not (manifest.is_afresh and manifest.function in keys):
                    self._assign(keys, group, pieces_of(group, function), find)
                self._serials.update(dict.fromkeys(keys, group.serial))

    def outdate_script(self) -> None:
        """The next call is to find nothing that an earlier one did to the script's variables."""
        arriving.forget_held()
        self._serials = {key: serial for key, serial in self._serials.items() if key[0] in self._own}

    def _note(self, entry: VariableEntry) -> None:
        if entry.key[0] in self._own and entry.key not in places.imported:
            places.imported[entry.key] = places.read(entry.key)
        self._entries[entry.key] = entry
        for used in entry.uses:
            self._users[used].add(entry.key)

    def _outdate(self, changed: list[Key]) -> None:
        stale, pending = set(changed), changed[:]
        while pending:
            key = pending.pop()
            users = {*self._users.get(key, ()), *self._users.get((key[0], places.ALL), ())} - stale
            stale |= users
            pending += users
        for key in stale:
            for outdated in (key, *self._entries[key].may_change) if key in self._entries else ():
                self._serials.pop(outdated, None)

    def _assign(
        self, keys: tuple[Key, ...], group: VariableGroup, pieces: list[Data], find: loading.Find
    ) -> None:
        for key in keys:
            if key[0] not in self._own and is_library(key[0]):
                # The pickle may name what the library had there.
                places.write(key, self._unpatched.setdefault(key, places.read(key)))
        try:
            values = loading.load_pieces(pieces, find)
        except Exception:
            if group.is_needed:
                raise
            values = {key: places.MissingValue(places.show(key)) for key in keys}
        for key in keys:
            places.write(key, values.get(key, ABSENT))
        self._sent.update(key for key in keys if key[0] in self._own)

    def _put_back(self, keys: tuple[Key, ...], can_be_copied: bool) -> None:
        """Give them what the import gave, as it was before any task ran."""
        for key in keys:
            places.write(key, places.imported[key])
        self._sent.difference_update(keys)
        if not can_be_copied:
            return
        pickler = VariablePickler(self._own, keys)
        try:
            pickler.dump([places.imported[key] for key in keys])
            now = b"".join(pickler.sink.chunks) if not pickler.sink.buffers else b""
        except Exception:
            now = b""
        if (before := self._copies.setdefault(keys, now)) and before != now:
            for key, value in zip(keys, pickle.loads(before), strict=True):
                places.write(key, value)
                places.imported[key] = value
        for cached in pickler.cached:
            cached.cache_clear()

    def _keep_function(self, key: Key) -> None:
        self._functions[key] = self._functions.pop(key, None)
        if len(self._functions) > _FUNCTIONS_KEPT:
            del self._functions[oldest := next(iter(self._functions))]
            for used in self._entries.pop(oldest).uses:
                self._users[used].discard(oldest)
            self._serials.pop(oldest, None)
            places.homeless.pop(oldest, None)

    @contextlib.contextmanager
    def _as_imported(self) -> Iterator[None]:
        """The program imported the module before it set these variables. Its effects on them are in them."""
        sent, self._sent = {key: places.read(key) for key in self._sent}, set()
        for key in sent:
            places.write(key, places.imported[key])
        try:
            with _without_output(), import_draws.kept_apart():
                yield
        finally:
            self._sent = set(sent)
            for key, value in sent.items():
                places.write(key, value)


@contextlib.contextmanager
def _without_output() -> Iterator[None]:
    """What a module prints on import, the program has printed already."""
    sys.stdout.flush()
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)
