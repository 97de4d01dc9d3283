"""A slot's part in seeing which files a command opens. See `worker.opens`."""

import contextlib
import math
import os
import socket
import time
from typing import TYPE_CHECKING

import msgspec

from workyard.model.data import Opened, Use
from workyard.model.reports import detail_of
from workyard.model.result import Result
from workyard.model.task import SESSION_SHIFT, SLOT_MARK, Extra, Spec, Task, programs_of
from workyard.system import own_opens
from workyard.system.environment import search_paths
from workyard.system.shared_directory import boot_id
from workyard.worker.opens import messages
from workyard.worker.task.environment import Variables
from workyard.worker.task.runner import Execute

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

door: socket.socket | None = None
"""Set by the fork server, which starts the watcher when a slot first sends its link through this."""
PATIENCE_S, _REST_S = 30.0, 600.0
"""The watcher may hang on a dead file server that the commands themselves do not use."""
_NOTHING = Opened()
_decode = msgspec.msgpack.Decoder(messages.ToSlot).decode


class WatchedCommands:
    def __init__(self, workspace: bytes, began: "Clock") -> None:
        self._workspace, self._began = workspace, began
        self._link: socket.socket | None = None
        self._resting_until = 0.0
        self._variables: Variables = {}
        self._libraries: list[bytes] = []

    def noting(self, execute: Execute, spec: Spec, variables: Variables, era: int) -> Execute:
        is_beside_user = not spec.origin or spec.origin.boot_id == boot_id()

        def run(task: Task) -> Result:
            if (extra := task.extra) is None:
                return execute(task)
            programs = programs_of(extra)
            directory = self._directory(extra) if programs or extra.scripts else b""
            # A sandbox has its own copies of the scripts that are inputs.
            if programs := programs + extra.scripts if directory else programs:
                session = era, task.id >> SESSION_SHIFT
                libraries = self._libraries_in(variables)
                own = [program.path for program in programs]
                begin = messages.Begin(_paths(extra), own, directory, libraries, session, is_beside_user)
                return self._run_watched(execute, task, begin)
            if self._link or os.access(self._workspace + own_opens.PIPE, os.F_OK):
                return self._run_beside(execute, task, messages.Begin(_paths(extra)))
            return execute(task)

        return run

    def _run_watched(self, execute: Execute, task: Task, begin: messages.Begin) -> Result:
        self._ask(begin)
        try:
            result = execute(task)
        finally:
            opened = self._ask(None) if self._link else None
        opened = opened or Opened(has_gaps=True)
        if opened != _NOTHING:
            detail_of(result).opened = opened
        return result

    def _run_beside(self, execute: Execute, task: Task, begin: messages.Begin) -> Result:
        """The files that it names are not to count for the commands that are watched."""
        self._tell(begin)
        try:
            return execute(task)
        finally:
            if self._link:
                self._tell(None)

    def _ask(self, message: messages.ToWatcher) -> Opened | None:
        """Waiting for the answer is no part of the command's run time."""
        self._began[0] = math.inf
        self._tell(message)
        try:
            return _decode(messages.receive(self._link)) if self._link else None
        except OSError as error:
            self._hang_up(error)
            return None
        finally:
            self._began[0] = time.monotonic()

    def _tell(self, message: messages.ToWatcher) -> None:
        try:
            if not self._link:
                if time.monotonic() < self._resting_until:
                    return
                assert door
                self._link, theirs = socket.socketpair()
                self._link.settimeout(PATIENCE_S)
                with theirs:
                    socket.send_fds(door, [b"."], [theirs.fileno()])
            messages.send(self._link, message)
        except OSError as error:
            self._hang_up(error)

    def _hang_up(self, error: OSError) -> None:
        if isinstance(error, TimeoutError):
            self._resting_until = time.monotonic() + _REST_S
        if self._link:
            self._link.close()
            self._link = None

    def _directory(self, extra: Extra) -> bytes:
        """Empty for a sandbox, which has only declared files."""
        with contextlib.suppress(OSError):
            if not (here := os.getcwdb()).startswith(self._workspace):
                there = os.path.join(here, extra.workdir.partition(SLOT_MARK)[0])
                return here if os.path.normpath(there).startswith(here) else there
        return b""

    def _libraries_in(self, variables: Variables) -> list[bytes]:
        if variables is not self._variables:
            texts = {os.fsdecode(name): os.fsdecode(value) for name, value in variables.items()}
            entries = {entry for value in search_paths(texts).values() for entry in value.split(":")}
            self._variables = variables
            self._libraries = [os.fsencode(entry) for entry in entries if "/" in entry]
        return [os.path.abspath(path) if path[:1] != b"/" else path for path in self._libraries]


def _paths(extra: Extra) -> list[bytes]:
    """Those that a resume checks in any case."""
    paths = [file.path for file in (*(extra.inputs or ()), *(extra.outputs or ())) if not file.shallow]
    for one in extra.watched:
        if isinstance(one, bytes):
            paths.append(one)
        elif one.use is Use.FILES:
            directory, *names = one.path.split(b"\0")
            paths += (os.path.join(directory, name) for name in names)
        elif one.use in (Use.READ, Use.WRITE, Use.APPEND):
            paths.append(one.path)
    return list(filter(None, paths))
