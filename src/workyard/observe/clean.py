"""Choose which runs' directories to remove."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from workyard.journal.directory import RunDirectory, runs
from workyard.model.errors import BadInput
from workyard.model.settings import RUNS
from workyard.observe.runs import Run


def chosen(names: list[str]) -> list[RunDirectory]:
    """The named runs of this directory, or all of them."""
    known = {directory.path.name: directory for directory in runs(Path())}
    for name in names:
        if name not in known:
            raise BadInput(f"there is no run called {name!r} in {RUNS}/ here", hint="workyard status")
    return [known[name] for name in dict.fromkeys(names)] if names else list(known.values())


def reason_to_keep(directory: RunDirectory, older_than_s: float, unfinished_too: bool) -> str:
    # A lock need not span hosts, so the manager is asked as well.
    with Run(directory.path.name, directory=directory) as run:
        if directory.in_use() or run.live:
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
