"""How a worker that is cut off learns, from the run's directory, that its tasks may go on.

A manager gives a lost worker's tasks to others, so the worker suspends those that write in the shared
directory. They are still its own only if the manager died without having noticed the loss. Two files show
that: the manager's heartbeat, and its list of the connections that it has lost.

    .workyard/scan/alive              gone, or its process is, or it has stood still
    .workyard/scan/lost-5f3a9c1e      there, and without this worker's number

Each manager starts its own list and removes any other. So a worker that does not see the directory, or whose
manager has a successor, finds no list, and its tasks stay suspended until a manager speaks to it.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

from msgspec import Struct

from workyard.system import heartbeat


class LivenessPaths(Struct, array_like=True, frozen=True):
    """Where one connection's worker should look."""

    heartbeat: bytes
    lost_list: bytes
    number: int


class LostList:
    """The manager's side. All but `clues` block on the disk."""

    def __init__(self, heartbeat_path: Path) -> None:
        self._heartbeat = heartbeat_path.absolute()
        self._path = self._heartbeat.with_name(f"lost-{os.urandom(4).hex()}")
        self._numbers = itertools.count()

    def clues(self) -> LivenessPaths:
        return LivenessPaths(bytes(self._heartbeat), bytes(self._path), next(self._numbers))

    def start(self) -> None:
        with contextlib.suppress(OSError):
            for earlier in self._path.parent.glob("lost-*"):
                earlier.unlink()
            self._path.touch()

    def add(self, clues: LivenessPaths) -> None:
        try:
            with open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(b"%d\n" % clues.number)
        except OSError:
            self.remove()  # A list with a gap would mislead.

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()


class Inquiry:
    """The worker's side, for one connection that has ended."""

    def __init__(self, clues: LivenessPaths) -> None:
        self._clues = clues
        self._beat: heartbeat.LastBeat | None = None
        self._still_since = 0.0

    def may_go_on(self, refused: bool) -> bool:
        """Blocks on the disk. `refused` says whether the manager's port has just refused a connection."""
        try:
            # In this order, so that the list can no longer grow.
            if not self._is_dead(refused):
                return False
            with open(self._clues.lost_list, "rb") as file:
                return b"%d" % self._clues.number not in file.read().split()
        except OSError:
            return False

    def _is_dead(self, refused: bool) -> bool:
        beat, now = heartbeat.last_beat(Path(os.fsdecode(self._clues.heartbeat))), time.monotonic()
        if beat is None or beat.is_from_here:
            return beat is None or not beat.seems_alive
        if beat != self._beat:
            self._beat, self._still_since = beat, now
        # A manager that is only frozen stands still too, but its port stays open.
        return refused and now - self._still_since >= heartbeat.SILENCE_S
