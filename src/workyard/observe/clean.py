"""Choose which runs' directories to remove."""

import contextlib
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workyard.journal.directory import RunDirectory, runs
from workyard.model.errors import BadInput
from workyard.model.settings import RUNS
from workyard.observe.runs import ObservedRun


def chosen(names: list[str]) -> list[RunDirectory]:
    """The named runs of this directory, or all of them."""
    known = {directory.path.name: directory for directory in runs(Path())}
    for name in names:
        if name not in known:
            raise BadInput(f"there is no run called {name!r} in {RUNS}/ here", hint="workyard status")
    return [known[name] for name in dict.fromkeys(names)] if names else list(known.values())


def which_are_running(directories: list[RunDirectory]) -> list[bool]:
    """All are looked at together, since it takes seconds to be sure of one that died on another node."""

    def is_running(directory: RunDirectory) -> bool:
        with ObservedRun(directory.path.name, directory=directory) as run:
            return directory.in_use() or run.live

    with ThreadPoolExecutor(32) as threads:
        return list(threads.map(is_running, directories))


def reason_to_keep(directory: RunDirectory, older_than_s: float, unfinished_too: bool) -> str:
    if directory.seems_in_use() and directory.in_use():
        return "it is running"
    if time.time() - directory.journal.stat().st_mtime < older_than_s:
        return "it is recent"
    if not unfinished_too and not directory.is_complete():
        return "it can be resumed (name it, or give --all)"
    return ""


def size_bytes(directory: RunDirectory) -> int:
    return sum(_sizes(directory.path))


def _sizes(root: Path) -> Iterator[int]:
    for parent, _, files in os.walk(root):
        for name in files:
            with contextlib.suppress(OSError):
                yield os.lstat(os.path.join(parent, name)).st_size
