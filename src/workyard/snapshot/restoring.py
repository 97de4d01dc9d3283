"""Make a warm process hold the variables of a snapshot.

Tasks keep things in variables, such as a loaded model or a cache, and these last until they may be out
of date. When a variable arrives in a new version, all the code that can reach it is *stale*. The
variables in which stale code may have kept something are set anew, and no others:

    def model():   global MODEL; MODEL = MODEL or load(PATH); return MODEL
    def predict(): return model()(TEMPERATURE)

A new TEMPERATURE makes `predict` stale, and MODEL stays. A new PATH makes `model` stale, and MODEL goes.
"""

import contextlib
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence

from workyard.model.data import Data
from workyard.protocol import calls
from workyard.protocol.definitions.functions import import_module
from workyard.protocol.definitions.homes import Key
from workyard.snapshot import importing, places
from workyard.snapshot.manifest import Entry, Group, Manifest
from workyard.snapshot.picklers import VariablePickler
from workyard.snapshot.places import ABSENT

_FUNCTIONS_KEPT = 256


def pieces_of(group: Group, function: Sequence[Data]) -> list[Data]:
    return [function[piece] if isinstance(piece, int) else piece for piece in group.pieces]


class Process:
    def __init__(self, modules: importing.Modules) -> None:
        self._own = modules.sources
        self._entries: dict[Key, Entry] = {}
        self._serials: dict[Key, int] = {}
        """Of the groups that are in place and up to date, by the key of each member."""
        self._users: dict[Key, set[Key]] = defaultdict(set)
        self._sent: set[Key] = set()
        """The variables of modules that hold the program's values, and not the import's."""
        self._copies: dict[tuple[Key, ...], bytes] = {}
        self._functions: dict[Key, None] = {}
        importing.install(modules, self._as_imported)

    def has(self, manifest: Manifest) -> bool:
        entries, serials = self._entries, self._serials
        return all(
            serials.get(entry.key) == group.serial and entries[entry.key].version == entry.version
            for group in manifest.groups
            for entry in group.entries
        )

    def restore(self, manifest: Manifest, function: Sequence[Data], find: calls.Find) -> None:
        for name in manifest.modules:
            import_module(name)
        entries = [entry for group in manifest.groups for entry in group.entries]
        self._outdate([it.key for it in entries if self._entries.get(it.key, it).version != it.version])
        for entry in entries:
            self._note(entry)
        for group in manifest.groups:
            keys = tuple(entry.key for entry in group.entries)
            if any(self._serials.get(key) != group.serial for key in keys):
                if not group.serial:
                    self._put_back(keys, group.can_be_copied)
                elif not (manifest.is_afresh and manifest.function in keys):
                    self._assign(keys, group, pieces_of(group, function), find)
                self._serials.update(dict.fromkeys(keys, group.serial))
        self._keep_function(manifest.function)

    def outdate_script(self) -> None:
        """The next call is to find nothing that an earlier one did to the script's variables."""
        self._serials = {key: serial for key, serial in self._serials.items() if key[0] in self._own}

    def _note(self, entry: Entry) -> None:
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

    def _assign(self, keys: tuple[Key, ...], group: Group, pieces: list[Data], find: calls.Find) -> None:
        try:
            values = calls.load_pieces(pieces, find)
        except Exception:
            if group.is_needed:
                raise
            values = {key: places.Missing(places.show(key)) for key in keys}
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
        for cached in pickler.caches:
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
            yield
        finally:
            self._sent = set(sent)
            for key, value in sent.items():
                places.write(key, value)
