"""What an initializer changed in its process, of the things that are put back after every call."""

import os
import sys
from typing import Any

_STREAMS = ("stdin", "stdout", "stderr")


class ProcessSettings:
    """Made just before the initializer runs."""

    def __init__(self) -> None:
        self._before = _settings()
        self._directory: int | None = None
        self._descriptors: dict[int, int] = {}
        self._streams: dict[str, Any] = {}

    def keep_changes(self) -> None:
        changed = {name: now for name, now in _settings().items() if now != self._before[name]}
        self._directory = os.open(".", os.O_PATH) if "." in changed else None
        self._descriptors = {number: os.dup(number) for number in range(3) if changed.get(number)}
        self._streams = {name: changed[name] for name in _STREAMS if name in changed}

    def apply(self, *, with_directory: bool) -> None:
        if with_directory and self._directory is not None:
            os.fchdir(self._directory)
        for number, kept in self._descriptors.items():
            os.dup2(kept, number)
        vars(sys).update(self._streams)


def _settings() -> dict[str | int, Any]:
    settings: dict[str | int, Any] = {name: getattr(sys, name) for name in _STREAMS}
    for file in (".", 0, 1, 2):
        found = os.stat(file) if os.path.exists(file) else None
        settings[file] = found and (found.st_dev, found.st_ino)
    return settings
