"""A run's directory: its journal, its last status, the blobs of its results, and its clients' spools."""

import contextlib
import fcntl
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec

from workyard.blobs.store import REPLAY, RESULTS, SPOOL, BlobStore
from workyard.journal.checksums import Damaged
from workyard.journal.format import Reader
from workyard.model.settings import RUNS
from workyard.model.status import Snapshot
from workyard.system import heartbeat
from workyard.system.atomic_write import write_whole

_FINISHED_SUFFIX = ".previous"
_ASIDE_SUFFIX = r"\.(previous|\d{8}-\d{6}(-\d+)?)"
_LOOKERS_S = 10.0


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / "journal"
        self.store = BlobStore(os.fsencode(path))
        self.blobs, self.spool = path / RESULTS.decode(), path / SPOOL.decode()
        self.environments = path / "environments"
        self.log = path / "log"
        """The messages of a run that has no terminal."""
        self.output = path / "output"
        """What the tasks of such a run have printed."""
        self.heartbeat = path / "alive"
        """Its manager's, for `system.heartbeat`."""
        self._status = path / "status.json"
        self._lock = path / "lock"
        self._companions = path / "companions"

    def reader(self) -> Reader:
        return Reader(self.journal)

    def snapshot(self) -> Snapshot | None:
        """The run at its end or, if `run.ended_at` is None, a few seconds before now or before a crash."""
        try:
            return self.checked_snapshot()
        except Damaged:
            return None

    def checked_snapshot(self) -> Snapshot | None:
        """As `snapshot`, but raises Damaged where that gives None for a damaged file."""
        try:
            content = self._status.read_bytes()
        except FileNotFoundError:
            return None
        # 0.1.0 wrote no checksum.
        if content.startswith(b'{"run":') or content == _with_checksum(content.partition(b",")[2]):
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):
                return msgspec.json.decode(content, type=Snapshot)
        raise Damaged(f"{self._status} is damaged", hint="no result is in it, and a resume writes it afresh")

    def save(self, snapshot: Snapshot) -> None:
        write_whole(self._status, _with_checksum(msgspec.json.encode(snapshot)[1:]))

    @contextlib.contextmanager
    def lock(self) -> Iterator[bool]:
        """Yields False if another process holds the lock. True proves less: it may not span hosts."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock.open("a") as file:
            deadline = time.monotonic() + _LOOKERS_S
            while not (free := _try_lock(file, fcntl.LOCK_EX)) and time.monotonic() < deadline:
                if self._is_locked():
                    break
                time.sleep(0.01)
            yield free

    @contextlib.contextmanager
    def accompany(self) -> Iterator[None]:
        """For a detached process that has work to do after the manager's end, such as cancelling jobs."""
        with self._companions.open("a+") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_SH)
            yield

    def await_companions(self) -> None:
        with contextlib.suppress(OSError), self._companions.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    def in_use(self) -> bool:
        """Whether a manager has it, on any node. Of one that died on another, that takes seconds to tell."""
        return self._is_locked() or heartbeat.is_alive(self.heartbeat)

    def seems_in_use(self) -> bool:
        """Without waiting, and so not surely enough to change the run by."""
        return self._is_locked() or bool((beat := heartbeat.last_beat(self.heartbeat)) and beat.seems_alive)

    def _is_locked(self) -> bool:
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
        if self.is_complete() and (last := self.snapshot()) and last.tasks.submitted:
            aside = self.path.with_name(self.path.name + _FINISHED_SUFFIX)
            shutil.rmtree(aside, ignore_errors=True)
        else:
            name = f"{self.path.name}.{time.strftime('%Y%m%d-%H%M%S')}"
            taken = len(list(self.path.parent.glob(f"{name}*")))
            aside = self.path.with_name(f"{name}-{taken}" if taken else name)
        aside.mkdir(mode=0o700)
        self._move_parts(aside)
        return RunDirectory(aside)

    def runs_set_aside(self) -> list["RunDirectory"]:
        name = re.compile(re.escape(self.path.name) + _ASIDE_SUFFIX)
        siblings = (RunDirectory(path) for path in self.path.parent.iterdir() if name.fullmatch(path.name))
        return [sibling for sibling in siblings if sibling.journal.exists()]

    def take_back(self, aside: "RunDirectory") -> None:
        """Undo `set_aside`, once there is no run here."""
        aside._move_parts(self.path)
        with contextlib.suppress(OSError):
            aside.path.rmdir()

    def _move_parts(self, target: Path) -> None:
        kept = self.path / REPLAY.decode(), self.environments, self.log, self.output
        for part in (self.blobs, self.spool, *kept, self._status, self.journal):
            with contextlib.suppress(FileNotFoundError):
                os.rename(part, target / part.name)


def _with_checksum(members: bytes) -> bytes:
    """A JSON object, from all that follows its opening brace."""
    return b'{"crc32":"%08x",%s' % (zlib.crc32(members), members)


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
