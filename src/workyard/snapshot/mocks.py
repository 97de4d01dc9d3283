"""Tell which attributes `unittest.mock` has replaced. It keeps no list, so its patchers are noted here."""

import functools
import gc
import sys
import weakref
from typing import Any

from workyard.pickling.definitions.homes import Key, home_of, is_class, is_module, table_of
from workyard.snapshot.watch import ValueWatch


class MockPatches:
    def __init__(self) -> None:
        self._patchers = weakref.WeakSet[Any]()
        self._changes = 0
        self.is_following = False

    def follow(self) -> None:
        """Begins once the program has imported `mock`."""
        kind = getattr(sys.modules.get("unittest.mock"), "_patch", None)
        if kind and not self.is_following:
            self.is_following = True
            kind.__enter__, kind.__exit__ = self._noting(kind.__enter__), self._noting(kind.__exit__)
            self._patchers.update(it for it in gc.get_referrers(kind) if type(it) is kind)

    def _noting(self, method: Any) -> Any:
        @functools.wraps(method)
        def noting(patcher: Any, *args: Any) -> Any:
            try:
                return method(patcher, *args)
            finally:
                self._patchers.add(patcher)
                self._changes += 1

        return noting

    def add_to(self, watch: ValueWatch) -> None:
        if self.is_following:
            changes = self._changes
            watch.checks.append(lambda: self._changes == changes)

    def in_force(self) -> set[Key]:
        keys = set[Key]()
        for patcher in list(self._patchers):
            # It has a target only between its start and its end.
            target: Any = getattr(patcher, "target", None)
            if is_module(target):
                keys.add((table_of(target).get("__name__") or "", patcher.attribute))
            elif is_class(target) and (home := home_of(target)):
                keys.add((home[0], f"{home[1]}.{patcher.attribute}"))
        return keys


MOCKS = MockPatches()
