"""Stand in for a far manager at one end of a socket pair, so that a session treats it as any other.

A task goes on only after its files. A result is handed over only once its blobs and outputs are here, so one
that a lost link interrupts is still unfinished, and the manager answers it again from its journal.
"""

import concurrent.futures
import contextlib
import functools
import os
import queue
import socket
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from workyard.blobs.store import replace_blobs
from workyard.client.remote.downloads import Downloads, Drafts, Publish, say_why_not
from workyard.client.remote.link import Link, LinkLost
from workyard.client.remote.protocol import MANAGER, Passed, framed
from workyard.client.remote.task_paths import TaskFiles, TaskPaths
from workyard.client.remote.transfers import Transfers
from workyard.client.session.sender import bodies, reader
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError
from workyard.model.reports import detail_of, fail
from workyard.model.result import Detail, Outcome, Result, blobs_of
from workyard.model.task import Place, Spec, Task
from workyard.model.units import show_path
from workyard.system.environment import names_in
from workyard.system.process_limit import start_thread
from workyard.wire.framing import frame
from workyard.wire.messages import FromClient, Opened, Results, Submit, ToClient

_BATCH_BYTES = 1 << 18
"""After so much of their files, tasks go on without waiting for the rest of their batch."""
_from_client = msgspec.msgpack.Decoder(FromClient).decode
_to_client = msgspec.msgpack.Decoder(ToClient).decode
_encode = msgspec.msgpack.encode


class _Arrival(NamedTuple):
    body: bytes
    """Empty if the message is changed here."""
    message: ToClient
    waiting: list[tuple[Result, TaskFiles | None, Future[Drafts]]]


class Bridge:
    def __init__(
        self,
        is_awaited: Callable[[int], bool],
        is_wanted: Callable[[int], bool],
        publish: Publish,
        say: Callable[[str], None],
    ) -> None:
        self.transfers = Transfers(say)
        self.paths = TaskPaths(self.transfers)
        self._downloads = Downloads(self.transfers)
        self._is_awaited, self._is_wanted, self._publish, self._say = is_awaited, is_wanted, publish, say

    def join(self, link: Link) -> socket.socket:
        """A socket that leads to the manager that the gateway has dialled."""
        sessions, ours = socket.socketpair()
        arrivals: queue.SimpleQueue[_Arrival | None] = queue.SimpleQueue()
        link.on_passed = lambda one: arrivals.put(self._receive(link, one.data) if one.data else None)
        link.lost.add_done_callback(lambda _: arrivals.put(None))
        start_thread(functools.partial(self._send_all, link, ours), "workyard-ssh-send")
        start_thread(functools.partial(self._hand_over_all, link, arrivals, ours), "workyard-ssh-receive")
        return sessions

    def close(self) -> None:
        self.transfers.close()
        self._downloads.close()

    def _send_all(self, link: Link, ours: socket.socket) -> None:
        with ours, contextlib.suppress(OSError, LinkLost), reader(ours) as stream:
            messages = bodies(stream)
            link.send(Passed(MANAGER, next(messages, b"")))  # The greeting.
            for body in messages:
                if isinstance(message := _from_client(body), Submit):
                    body = self._send_files(link, message) or body
                link.send(Passed(MANAGER, body))
                self.transfers.send_deletions(link)

    def _send_files(self, link: Link, message: Submit) -> bytes:
        """Gives what to pass on in place of the message, if that differs."""
        if message.specs:
            self._send_blobs(link, message.specs, lambda: True)
            return _encode(replace(message, specs=list(map(_for_far_side, message.specs))))
        transfers, tasks, first = self.transfers, message.tasks, 0
        due_at = transfers.sent_bytes + _BATCH_BYTES
        for place, task in [pair for pair in enumerate(tasks) if pair[1].extra]:
            if transfers.sent_bytes > due_at:
                link.send(Passed(MANAGER, _encode(replace(message, tasks=tasks[first:place]))))
                first, due_at = place, transfers.sent_bytes + _BATCH_BYTES
            self._send_files_of(link, task)
        return _encode(replace(message, tasks=tasks[first:])) if first else b""

    def _send_files_of(self, link: Link, task: Task) -> None:
        assert task.extra
        is_wanted = functools.partial(self._is_wanted, task.id)
        if task.extra.parts or task.extra.inputs:
            self._send_blobs(link, [task.extra.parts, task.extra.inputs], is_wanted)
        for upload in files.uploads if (files := self.paths.unfinished.get(task.id)) else ():
            self.transfers.send_input(link, *upload, is_wanted)

    def _send_blobs(self, link: Link, holder: object, is_wanted: Callable[[], bool]) -> None:
        def send(blob: Blob) -> Blob:
            self.transfers.send_argument(link, blob, is_wanted)
            return blob

        replace_blobs(holder, send)

    def _receive(self, link: Link, body: bytes) -> _Arrival:
        message, waiting = _to_client(body), []
        if isinstance(message, Opened):
            self.transfers.use(link, message.store, message.session)
            body, message.store, message.run.name = b"", self.transfers.store.root, link.address.text
        elif isinstance(message, Results):
            with_files = self.paths.unfinished
            for result in [one for one in message.results if one.detail or one.id in with_files]:
                files = with_files.get(result.id)
                if result.outcome:
                    _name_paths_here(detail_of(result), files, link.address.host)
                    body, files = b"", None
                has_files = files and (files.outputs or files.unlisted)
                if self._is_awaited(result.id) and (has_files or any(one.key for one in blobs_of(result))):
                    body = b""
                    waiting.append((result, files, self._downloads.begin(result, files)))
        return _Arrival(body, message, waiting)

    def _hand_over_all(
        self, link: Link, arrivals: "queue.SimpleQueue[_Arrival | None]", ours: socket.socket
    ) -> None:
        """In order, so that of two tasks that write one output the later has the last word."""
        try:
            while arrival := arrivals.get():
                for _, _, download in arrival.waiting:
                    either: list[Future[Any]] = [download, link.lost]
                    concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
                    if not download.done():
                        return
                for waiting in arrival.waiting:
                    self._settle(link, *waiting)
                data = framed(arrival.body) if arrival.body else frame(arrival.message)
                ours.sendall(data, socket.MSG_NOSIGNAL)
        except OSError:
            pass
        finally:
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

    def _settle(self, link: Link, result: Result, files: TaskFiles | None, download: Future[Drafts]) -> None:
        self._downloads.forget(result)
        drafts = Drafts()
        try:
            drafts = download.result()
            if files:
                for notice in self._publish(files, drafts, result):
                    self._say(notice)
                self.paths.note_arrived(files)
        except (OSError, WorkyardError) as error:
            fail(
                result,
                Outcome.OUTPUT_STORE,
                say_why_not(link.address.host, error),
                "  next: mend that, and resume. What the task made is kept there",
            )
            detail_of(result).stdout = detail_of(result).stderr = b""
        finally:
            drafts.discard()


def _for_far_side(spec: Spec) -> Spec:
    """It has neither this program's directory nor its variables."""
    return replace(
        spec,
        program_env=b"",
        withheld_env=names_in(spec.program_env) if spec.function and spec.program_env else (),
        place=Place.AUTO if spec.place is Place.ORIGIN else spec.place,
        made_in=b"",
    )


def _name_paths_here(detail: Detail, files: TaskFiles | None, host: str) -> None:
    """The manager's messages name its own copies."""
    paths = {detail.kept_in: os.fsencode(f"{host}:") + detail.kept_in} if detail.kept_in else {}
    if files:
        paths |= {far_path: output.path for output, far_path in files.outputs}
        paths |= {upload.far_path: upload.path for upload in files.uploads}
    for far, here in (map(show_path, pair) for pair in paths.items()):
        detail.message, detail.summary = detail.message.replace(far, here), detail.summary.replace(far, here)
    detail.kept_in = b""
