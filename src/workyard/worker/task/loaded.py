"""A function that stays loaded in a warm process."""

import functools
from collections.abc import Callable
from typing import Any

from workyard.model.data import Blob
from workyard.model.task import Spec
from workyard.pickling import loading
from workyard.snapshot import places
from workyard.snapshot.manifest import Manifest
from workyard.snapshot.restoring import Arrived, Restorer, pieces_of

_process: Restorer | None = None
"""The worker sends a process only specs that have the same modules."""


def _restorer(modules: Blob, find: loading.Find) -> Restorer:
    global _process
    _process = _process or Restorer(loading.view(modules, find))
    return _process


def manifest() -> Manifest | None:
    """That of the function which was last made ready."""
    return _process.manifest if _process else None


def load_initializer(spec: Spec, find: loading.Find) -> Callable[[], None]:
    assert spec.modules
    restorer, arrived = _restorer(spec.modules, find), Arrived(spec.function[spec.initializer_at :], find)
    restorer.restore(arrived)
    return functools.partial(restorer.initialize, arrived)


class Loaded:
    """A spec with no modules has a plain pickle in place of a snapshot."""

    def __init__(self, spec: Spec, find: loading.Find) -> None:
        self.function: Callable[..., Any]
        self._arrived: Arrived | None = None
        self._needs_files = False
        if not spec.modules:
            self.function = loading.load_pieces(spec.function, find)
            return
        restorer = _restorer(spec.modules, find)
        self._arrived = Arrived(spec.function, find)
        if spec.fresh_function:
            restorer.outdate_script()
        restorer.restore(self._arrived)
        manifest = self._arrived.manifest
        self.function = places.read(manifest.function)
        if manifest.is_afresh:
            group = next(it for it in manifest.groups if it.entries[0].key == manifest.function)
            self._needs_files = int in map(type, group.pieces)
            load = functools.partial(loading.load_pieces, pieces_of(group, spec.function), find)
            self.function = lambda *args, **kwargs: load()[manifest.function](*args, **kwargs)

    def is_ready(self) -> bool:
        """Whether the process still has its variables. `find` is good for one order only."""
        if not (self._arrived and _process):
            return True
        if self._needs_files or not _process.return_to(self._arrived):
            return False
        if not self._arrived.manifest.is_afresh:
            self.function = places.read(self._arrived.manifest.function)
        return True
