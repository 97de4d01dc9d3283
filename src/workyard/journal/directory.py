"""A run's directory: its journal, its last status, the blobs of its results, and its clients' spools."""

import contextlib
import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from workyard.journal.format import Reader
from workyard.model.settings import RUNS
from workyard.model.status import Snapshot
from workyard.protocol.drafts import write_whole

_FINISHED_SUFFIX = ".previous"
_LOOKERS_S = 10.0


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal"
        self.blobs = path / "blobs"
        self.spool = path / "spool"
        self._status = path / "status.json"
        self._lock = path / "lock"

    def reader(self) -> Reader:
        return Reader(self.journal)

    def snapshot(self) -> Snapshot | None:
        """The run at its end or, if `run.ended_at` is None, a few seconds before now or before a crash."""
        try:
            return msgspec.json.decode(self._status.read_bytes(), type=Snapshot)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save(self, snapshot: Snapshot) -> None:
        write_whole(self._status, msgspec.json.encode(snapshot))

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Yields False if another process holds the lock. True proves less: it may not span hosts."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock.open("a") as file:
            deadline = time.monotonic() + _LOOKERS_S
            while not (free := _try_lock(file, fcntl.LOCK_EX)) and time.monotonic() < deadline:
                if self.in_use():
                    break
                time.sleep(0.01)
            yield free

    def in_use(self) -> bool:
        """Looks with a shared lock, which misleads no other looker and which `lock` waits out."""
        try:
            with self._lock.open() as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def is_complete(self) -> bool:
        """Whether the last manager ended in order, and every task succeeded."""
        last = self.snapshot()
        return bool(last and last.run.ended_at and last.tasks.succeeded == last.tasks.submitted)

    def set_aside(self) -> "RunDirectory":
        """Move the run to a sibling directory. Every unfinished run is kept, and the latest complete one."""
        if self.is_complete():
            aside = self.path.with_name(self.path.name + _FINISHED_SUFFIX)
            shutil.rmtree(aside, ignore_errors=True)
        else:
            name = f"{self.path.name}.{time.strftime('%Y%m%d-%H%M%S')}"
            taken = len(list(self.path.parent.glob(f"{name}*")))
            aside = self.path.with_name(f"{name}-{taken}" if taken else name)
        aside.mkdir(mode=0o700)
        for part in (self.blobs, self.spool, self._status, self.journal):
            with contextlib.suppress(FileNotFoundError):
                os.rename(part, aside / part.name)
        return RunDirectory(aside)


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except OSError as error:
        # Lustre mounted with noflock refuses every lock, with another error.
        return not isinstance(error, BlockingIOError)
    return True


def runs(working_dir: Path) -> list[RunDirectory]:
    """The journaled runs under a working directory, newest first."""
    journals = sorted((working_dir / RUNS).glob("*/journal"), key=lambda path: -path.stat().st_mtime)
    return [RunDirectory(path.parent) for path in journals]
