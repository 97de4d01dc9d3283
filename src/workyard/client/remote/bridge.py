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
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import msgspec

from workyard.blobs import publish
from workyard.blobs.store import replace_blobs
from workyard.client.remote.link import Link, LinkLost
from workyard.client.remote.protocol import MANAGER, Passed, framed
from workyard.client.remote.task_files import RemoteOutput, TaskFiles
from workyard.client.remote.transfers import Transfers
from workyard.client.session.handle import TaskHandle
from workyard.client.session.sender import bodies, reader
from workyard.model.data import Blob
from workyard.model.errors import WorkyardError
from workyard.model.reports import fail
from workyard.model.result import Outcome, Result, blobs_of
from workyard.model.units import show_path
from workyard.system.process_limit import start_thread, threads_to_spare
from workyard.wire.framing import frame
from workyard.wire.messages import FromClient, Opened, Results, Submit, ToClient

_FETCHES_AT_ONCE = 32
_from_client = msgspec.msgpack.Decoder(FromClient).decode
_to_client = msgspec.msgpack.Decoder(ToClient).decode

_Drafts = list[tuple[RemoteOutput, bytes]]
_Arrival = tuple[bytes, ToClient, list[tuple[Result, Future[_Drafts]]]]
"""A message as it came, decoded, and those of its results that wait for files."""


class Bridge:
    def __init__(self, find: Callable[[int], TaskHandle | None], say: Callable[[str], None]) -> None:
        self.transfers = Transfers(say)
        self.files = TaskFiles(self.transfers)
        self._find, self._say = find, say
        self._fetching: dict[tuple[int, int], Future[_Drafts]] = {}
        """By task and attempt. They outlast a link."""
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._fetchers: list[threading.Thread] = []

    def join(self, link: Link) -> socket.socket:
        """A socket that leads to the manager that the gateway has dialled."""
        sessions, ours = socket.socketpair()
        arrivals: queue.SimpleQueue[_Arrival | None] = queue.SimpleQueue()
        link.on_passed = lambda passed: arrivals.put(
            self._receive(link, passed.data) if passed.data else None
        )
        link.lost.add_done_callback(lambda _: arrivals.put(None))
        start_thread(functools.partial(self._send_all, link, ours), "workyard-ssh-send")
        start_thread(functools.partial(self._hand_over_all, link, arrivals, ours), "workyard-ssh-receive")
        return sessions

    def close(self) -> None:
        self.transfers.close()
        for _ in self._fetchers:
            self._jobs.put(None)
        for fetcher in self._fetchers:
            fetcher.join()
        for fetched in list(self._fetching.values()):
            if fetched.done() and not fetched.exception():
                publish.clear([draft for _, draft in fetched.result() if draft])

    def _send_all(self, link: Link, ours: socket.socket) -> None:
        def send_argument(blob: Blob) -> Blob:
            self.transfers.send_argument(link, blob)
            return blob

        with ours, contextlib.suppress(OSError, LinkLost), reader(ours) as stream:
            messages = bodies(stream)
            link.send(Passed(MANAGER, next(messages, b"")))  # The greeting.
            for body in messages:
                if isinstance(message := _from_client(body), Submit):
                    filed = [task for task in message.tasks if task.extra]
                    try:
                        replace_blobs([message.specs, filed], send_argument)
                        for task in filed:
                            for needed in self.files.inputs.get(task.id, ()):
                                self.transfers.send_input(link, *needed)
                    except LinkLost:
                        raise
                    except WorkyardError as error:
                        self._say(f"cannot send files to {link.address.host}: {error}")
                link.send(Passed(MANAGER, body))
                self.transfers.send_deletions(link)

    def _receive(self, link: Link, body: bytes) -> _Arrival:
        message, waiting = _to_client(body), []
        if isinstance(message, Opened):
            self.transfers.use(link, message.store, message.session)
            message.store, message.run.name = self.transfers.store.root, link.address.text
            body = msgspec.msgpack.encode(message)
        elif isinstance(message, Results):
            for result in message.results:
                if (handle := self._find(result.id)) and (
                    result.detail or (handle.task and handle.task.extra)
                ):
                    waiting.append((result, self._fetch_soon(link, result)))
        return body, message, waiting

    def _fetch_soon(self, link: Link, result: Result) -> Future[_Drafts]:
        outputs, sent = self.files.outputs.get(result.id, []), self.files.inputs.get(result.id, ())
        if result.outcome and (detail := result.detail):
            # The manager's messages name its own copies.
            paths = [*outputs, *((far, here) for far, _, here in sent)]
            paths += [(detail.kept_in, os.fsencode(link.address.host) + b":" + detail.kept_in)]
            for far, here in ((show_path(far), show_path(here)) for far, here in paths if far):
                detail.message, detail.summary = (
                    it.replace(far, here) for it in (detail.message, detail.summary)
                )
            outputs = []
        if fetched := self._fetching.get(key := (result.id, result.attempt)):
            return fetched
        fetched = self._fetching[key] = Future()
        if outputs or any(blob.key for blob in blobs_of(result)):
            self._jobs.put(functools.partial(self._fetch, result, outputs, fetched))
            if len(self._fetchers) < min(len(self._fetching), threads_to_spare(_FETCHES_AT_ONCE)):
                self._fetchers.append(start_thread(self._do_jobs, "workyard-ssh-fetch"))
        else:
            fetched.set_result([])
        return fetched

    def _do_jobs(self) -> None:
        while job := self._jobs.get():
            job()

    def _fetch(self, result: Result, outputs: list[RemoteOutput], fetched: Future[_Drafts]) -> None:
        drafts: _Drafts = []
        try:
            for blob in blobs_of(result):
                self.transfers.store.path(blob)
            for output in outputs:
                drafts.append((output, self.files.fetch(output, result)))
        except Exception as error:
            publish.clear([draft for _, draft in drafts if draft])
            fetched.set_exception(error)
        else:
            fetched.set_result(drafts)

    def _hand_over_all(
        self, link: Link, arrivals: "queue.SimpleQueue[_Arrival | None]", ours: socket.socket
    ) -> None:
        """In order, so that of two tasks that write one output the later has the last word."""
        try:
            while arrival := arrivals.get():
                body, message, waiting = arrival
                for _, fetched in waiting:
                    if not fetched.done():
                        either: list[Future[Any]] = [fetched, link.lost]
                        concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
                    if not fetched.done():
                        return
                for result, fetched in waiting:
                    self._settle(link, result, fetched)
                ours.sendall(frame(message) if waiting else framed(body), socket.MSG_NOSIGNAL)
        except OSError:
            pass
        finally:
            with contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

    def _settle(self, link: Link, result: Result, fetched: Future[_Drafts]) -> None:
        self._fetching.pop((result.id, result.attempt), None)
        drafts: _Drafts = []
        try:
            for output, draft in (drafts := fetched.result()):
                if notice := self.files.put_in_place(output, draft):
                    self._say(notice)
        except (OSError, WorkyardError) as error:
            publish.clear([draft for _, draft in drafts if draft])
            why = publish.describe(error) if isinstance(error, OSError) else error.args[0]
            fail(
                result,
                Outcome.OUTPUT_STORE,
                f"cannot bring a result or output from {link.address.host}: {why}",
                "  next: mend that, and resume. What the task made is kept there",
            )
            assert result.detail
            result.value, result.detail.stdout, result.detail.stderr, result.detail.parts = b"", b"", b"", []
