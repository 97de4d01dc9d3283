"""What a session and its managers leave on disk, which goes when the session ends."""

import re
import shutil

from workyard.model.task import Origin
from workyard.system.shared_directory import make_origin, unmark

_MANAGER_SCRATCH = rb"(?s)^.*/workyard-manager-[^/]+"


class LeftoverFiles:
    def __init__(self) -> None:
        self._origins: dict[bytes, Origin] = {}
        self._scratch: list[bytes] = []

    def origin(self, path: bytes, mark: bool) -> Origin:
        if path not in self._origins:
            self._origins[path] = make_origin(path, mark=mark)
        return self._origins[path]

    def note_killed_manager(self, store: bytes) -> None:
        """One with no journal leaves its scratch directory, which is the root of its store."""
        self._scratch += re.findall(_MANAGER_SCRATCH, store)

    def clear(self) -> None:
        for origin in self._origins.values():
            unmark(origin)
        for directory in self._scratch:
            shutil.rmtree(directory, ignore_errors=True)
