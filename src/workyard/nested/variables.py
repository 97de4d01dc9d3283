"""A child sees the program's variables, and not what its parent has done to them. So say when those differ.

Only a variable whose value was small when it arrived is compared, since a large one would have to be read
again for each parent.
"""

import contextlib
import functools
import io
import pickle
import types
from collections.abc import Container
from typing import Any

from workyard.model.errors import BadInput, say
from workyard.pickling.definitions.bytecode import names_in
from workyard.pickling.definitions.homes import SCRIPT, Key, home_of, is_library, scope_of
from workyard.pickling.dumping import is_constant
from workyard.snapshot import places
from workyard.snapshot.manifest import Manifest, VariableGroup
from workyard.worker.task import loaded

_HINT = "pass it as an argument"
_PLAIN_LIBRARIES = ("builtins", "collections", "copyreg", "argparse", "types", "pathlib")
_may_be_caches: set[Key] = set()


class _PlainUnpickler(pickle.Unpickler):
    """Loading anything else could have effects, as on a generator or a class."""

    def find_class(self, module: str, name: str) -> Any:
        if is_library(module) and module not in _PLAIN_LIBRARIES:
            raise pickle.UnpicklingError(module)
        return super().find_class(module, name)


class _Changeable:
    """The variables that the code of one snapshot may change."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._entries = {entry.key: entry for group in manifest.groups for entry in group.entries}
        self._groups = {entry.key: group for group in manifest.groups for entry in group.entries}
        self.keys = {key for entry in self._entries.values() for key in entry.may_change} - places.pinned
        self._given: dict[Key, tuple[Any, bytes] | None] = {}

    def reached_from(self, starts: list[Key]) -> set[Key]:
        reached = set(starts)
        while starts:
            if entry := self._entries.get(starts.pop()):
                starts += set(entry.uses) - reached
                reached.update(entry.uses)
        return reached

    def is_changed_by(self, key: Key, code: Container[Key]) -> bool:
        return any(key in entry.may_change for entry in self._entries.values() if entry.key in code)

    def given(self, key: Key) -> Any:
        return (self._given[key] or [None])[0]

    def has_changed(self, key: Key) -> bool:
        if key not in self._given:
            self._given[key] = None
            with contextlib.suppress(Exception):
                value = _as_given(key, self._groups[key])
                self._given[key] = value, pickle.dumps(value, 5)
        if (given := self._given[key]) is None:
            return False
        now = places.read(key)
        if type(now) is not type(given[0]):
            return True
        try:
            return bool(now != given[0]) and pickle.dumps(now, 5) != given[1]
        except Exception:
            return True


def _as_given(key: Key, group: VariableGroup) -> Any:
    if not group.serial:
        if not is_constant(value := places.imported[key]):
            raise TypeError("no copy is kept")
        return value
    [piece] = group.pieces
    assert isinstance(piece, bytes)
    return _PlainUnpickler(io.BytesIO(piece)).load()[key]


_latest: _Changeable | None = None


def check(function: Any, name: str) -> None:
    """Raises BadInput if the child would surely read another value than its parent has."""
    global _latest
    if (manifest := loaded.manifest()) is None:
        return
    changeable = _latest = _latest if _latest and _latest.manifest is manifest else _Changeable(manifest)
    if not changeable.keys:
        return
    reached = changeable.reached_from(_starts(function))
    for key in filter(changeable.has_changed, changeable.keys & reached - _may_be_caches):
        fact = f"a task has changed {places.show(key)}, but its child {name} would see the program's value"
        if is_constant(given := changeable.given(key)) and not changeable.is_changed_by(key, reached):
            raise BadInput(fact, hint=_HINT)
        _may_be_caches.add(key)
        if given is not None:  # Code that fills one from None would do so in the child too.
            say(f"{fact}\n  next: if it is more than a cache, {_HINT}")


def _starts(function: Any) -> list[Key]:
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, types.MethodType):
        function = function.__func__
    if type(function) is not types.FunctionType:
        return []
    scope, home = scope_of(function) or SCRIPT, home_of(function)
    named = [(scope, chain[0]) for chain in names_in(function.__code__).chains]
    return [*named, home] if home else named
