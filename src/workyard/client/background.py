"""`--detach` for a command that drives its own run: it goes on as a child, in a session of its own.

From the start the child writes to two files, so that no process of the run holds the terminal. The parent
stays until the tasks are in the journal, or the child has ended, and passes on what it has said so far.
"""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from workyard.journal.directory import RunDirectory
from workyard.model.errors import say
from workyard.model.settings import RUNS
from workyard.model.status import Snapshot
from workyard.model.units import show_path
from workyard.wire.requests import GetStatus, Persist

if TYPE_CHECKING:
    from workyard.client.session.session import Session

_FIRST_JOB_S = 15.0


class Background:
    """Make one before any thread is started. Only the child returns."""

    def __init__(self) -> None:
        os.makedirs(RUNS, exist_ok=True)
        stem = Path(RUNS, f".starting-{os.urandom(4).hex()}").absolute()
        self._output, self._log = stem.with_suffix(".output"), stem.with_suffix(".log")
        self._held = contextlib.ExitStack()
        reader, self._writer = os.pipe()
        with self._output.open("ab") as output, self._log.open("a+b") as log:
            if child := os.fork():
                os.close(self._writer)
                name = _await_name(child, reader)
                log.seek(0)
                shutil.copyfileobj(log, sys.stderr.buffer)
                self._leave(child, name)
            os.close(reader)
            os.setsid()
            os.dup2(output.fileno(), 1)
            os.dup2(log.fileno(), 2)

    def release(self, session: "Session", name: str, directory: RunDirectory, has_factory: bool) -> None:
        """Let the command return. `name` is what other commands take for this run."""
        session.ask(Persist())
        if has_factory:
            _await_first_job(session)
        directory.path.mkdir(mode=0o700, exist_ok=True)
        self._held.enter_context(directory.accompany())
        self._output.replace(directory.output)
        self._log.replace(directory.log)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        output, log = (
            show_path(os.fsencode(os.path.relpath(it))) for it in (directory.output, directory.log)
        )
        say(
            f"{name} goes on in the background. Its tasks' output goes to {output}, and messages to {log}\n"
            f"  next: workyard wait {shlex.quote(name)}"
        )
        with contextlib.suppress(BrokenPipeError):
            os.write(self._writer, os.fsencode(name) + b"\n")
        os.close(self._writer)

    def _leave(self, child: int, name: bytes) -> NoReturn:
        status = 0
        if not name:
            name, status = self._output.read_bytes(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            self._output.unlink()
            self._log.unlink()
            with contextlib.suppress(OSError):
                os.rmdir(RUNS)
        with contextlib.suppress(OSError):
            sys.stderr.flush()
            sys.stdout.buffer.write(name)
            sys.stdout.flush()
        os._exit(status if status >= 0 else 128 - status)


def _await_name(child: int, reader: int) -> bytes:
    """Until then, whatever would end this command ends the run."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
    return os.read(reader, 4096)


def _await_first_job(session: "Session") -> None:
    """If the batch system refuses the jobs, the user should hear of it before logging out."""
    give_up_at = time.monotonic() + _FIRST_JOB_S
    while time.monotonic() < give_up_at:
        snapshot: Snapshot = session.ask(GetStatus(workers=False), Snapshot)
        if not snapshot.demand or any(it.pending or it.running for it in snapshot.factories):
            return
        time.sleep(0.1)
