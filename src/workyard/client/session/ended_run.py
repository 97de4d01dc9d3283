"""Stand in for the manager of a run that has ended, and answer a session from the run's journal."""

import contextlib
import functools
import os
import socket
import tempfile
import time
from pathlib import Path
from typing import Literal

import msgspec

from workyard.catalog import registry
from workyard.client.session.connection import tunnel
from workyard.client.session.sender import bodies, reader
from workyard.journal.directory import RunDirectory
from workyard.journal.opening import load
from workyard.journal.outcomes import Outcomes
from workyard.journal.run_state import RunState
from workyard.model.errors import Unreachable, WorkyardError
from workyard.model.result import Outcome, Result, failure
from workyard.model.settings import RUNS
from workyard.model.status import Snapshot, after_the_end
from workyard.system.process_limit import start_thread
from workyard.wire import messages, requests
from workyard.wire.framing import frame, frames

Fallback = Literal["none", "finished", "any"]
"""Which runs' journals may stand in for a manager. One with unfinished tasks may be about to be resumed."""
_ENDING_S = 10.0
_UNUSED_SESSION = 999_999
_decode_greeting = msgspec.msgpack.Decoder(messages.Open).decode
_decode = msgspec.msgpack.Decoder(messages.FromClient).decode


def reach(name: str, catalog: str | None, fallback: Fallback) -> tuple[str, socket.socket]:
    """As `tunnel`, but if the manager has gone, the socket may lead to its journal."""
    give_up_at = time.monotonic() + _ENDING_S
    directory = None if fallback == "none" or catalog else _directory_of(name)
    while True:
        try:
            return tunnel(name, catalog)
        except Unreachable:
            if not (directory and (last := directory.snapshot())):
                raise
            if directory.seems_in_use():
                # It goes by another name, or else it is just starting or ending.
                with contextlib.suppress(Unreachable):
                    if registry.addresses(last.run) and last.run.ended_at is None:
                        return tunnel(last.run, None)
                if time.monotonic() > give_up_at:
                    raise
            elif fallback == "finished" and (last.run.ended_at is None or last.tasks.unfinished):
                raise
            else:
                ours, theirs = socket.socketpair()
                start_thread(_EndedRun(directory, last, theirs).serve, "workyard-journal")
                return last.run.name, ours
        time.sleep(0.05)


def has_ended(name: str) -> WorkyardError:
    return Unreachable(
        f"the run {name} has ended, so it can only give the results that it has",
        hint=f"workyard serve {name} --resume",
    )


def _directory_of(name: str) -> RunDirectory | None:
    paths = [Path(name)] if "/" in name else [Path(RUNS, name), registry.remembered(name)]
    directories = (RunDirectory(path.resolve()) for path in paths)
    return next((each for each in directories if os.path.exists(each.journal)), None)


class _EndedRun:
    def __init__(self, directory: RunDirectory, last: Snapshot, link: socket.socket) -> None:
        self._directory, self._last, self._link = directory, after_the_end(last), link
        last.run.ended_at, last.run.directory = last.run.ended_at or last.at, str(directory.path)
        self._name = last.run.name

    def serve(self) -> None:
        with self._link, contextlib.suppress(OSError), reader(self._link) as stream:
            incoming = bodies(stream)
            if not (body := next(incoming, b"")):
                return
            session = _decode_greeting(body).session
            session = _UNUSED_SESSION if session is None else session
            self._send(messages.Opened(self._last.run, session, self._directory.store.root))
            for message in map(_decode, incoming):
                match message:
                    case messages.Submit(tasks) if tasks:
                        self._deliver([self._own_result(task.id) for task in tasks])
                    case messages.Ask(token, query):
                        try:
                            value = msgspec.Raw(msgspec.msgpack.encode(self._answer(query)))
                            self._send(messages.Answer(token, value))
                        except (WorkyardError, OSError) as error:
                            self._send(messages.Answer(token, error=messages.Problem.of(error)))
                    case messages.Close():
                        self._send(messages.Stopping())

    def _answer(self, query: requests.Query) -> object:
        match query:
            case requests.GetStatus():
                return self._last
            case requests.FindKey(key):
                return self._outcomes.find(key)
            case requests.Follow(ids):
                self._deliver([self._outcomes.result(key) or self._unfinished(key) for key in ids])
            case requests.Locate():
                raise WorkyardError("it was temporary, and went with the run's workers")
            case requests.EndCalls():
                return b""
            case requests.Detach():
                pass
            case _:
                raise has_ended(self._name)
        return None

    def _own_result(self, task_id: int) -> Result:
        """For a program that was cut off while the run went on to its end."""
        entry = self._run_state.entries.get(self._run_state.reused.get(task_id, task_id))
        if entry and entry.result:
            return msgspec.structs.replace(entry.result, id=task_id)
        return self._unfinished(task_id)

    def _unfinished(self, task_id: int) -> Result:
        why = f"the run stopped before it finished. To go on: workyard serve {self._name} --resume"
        return failure(task_id, 0, Outcome.LOST, why)

    @functools.cached_property
    def _outcomes(self) -> Outcomes:
        return Outcomes(self._name).read(self._directory)

    @functools.cached_property
    def _run_state(self) -> RunState:
        return load(self._directory, Path(tempfile.gettempdir()))

    def _deliver(self, results: list[Result]) -> None:
        for piece in frames(lambda some: messages.Results(list(some)), results):
            self._link.sendall(piece, socket.MSG_NOSIGNAL)

    def _send(self, message: messages.ToClient) -> None:
        self._link.sendall(frame(message), socket.MSG_NOSIGNAL)
