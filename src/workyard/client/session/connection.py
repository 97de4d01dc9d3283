"""Find a running manager and put requests to it."""

import asyncio
import os
import socket
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from workyard.auth.keys import credentials
from workyard.catalog import discovery, registry
from workyard.catalog.client import catalog_hosts
from workyard.client.session.pending_requests import PendingRequests
from workyard.client.session.sender import read_answer
from workyard.model.errors import Refused, Unreachable
from workyard.model.status import RunInfo
from workyard.system.process_limit import start_thread
from workyard.wire.channel import Channel
from workyard.wire.dial import Address, dial, greet, parse_address
from workyard.wire.messages import VERSION, Answer, Open, ToClient
from workyard.wire.requests import Query

Target = str | RunInfo
"""A run's name, HOST:PORT, or an entry of the list of live managers."""
Value = TypeVar("Value")


class NoSuchManager(Unreachable):
    """No live manager has that name."""


async def _candidates(target: Target, catalog: str | None) -> tuple[str, list[Sequence[Address]]]:
    """The name to ask for, and the addresses of each manager that may have it."""
    if isinstance(target, RunInfo):
        return target.name, [registry.addresses(target)]
    if ":" in target:
        return "", [[parse_address(target)]]
    named = [run for run in registry.managers() if run.name == target]
    # Private runs in different directories may share a name. This directory's is the one meant.
    named.sort(key=lambda run: (not (run.private and run.working_dir == os.getcwd()), run.private))
    places: list[Sequence[Address]] = [found for run in named if (found := registry.addresses(run))]
    if not places:
        managers = await discovery.find(target, catalog_hosts(catalog))
        places = [manager.addresses for manager in managers if manager.native]
    if not places:
        raise NoSuchManager(f"no manager named {target!r} is running", hint="workyard status")
    return target, places


async def _reach(target: Target, catalog: str | None, timeout_s: float) -> tuple[str, Channel]:
    name, (*others, last) = await _candidates(target, catalog)
    for addresses in others:
        try:
            return name, await dial(addresses, credentials("client"), ToClient, timeout_s)
        except (Unreachable, Refused):
            continue
    return name, await dial(last, credentials("client"), ToClient, timeout_s)


class AsyncConnection:
    """Raises Unreachable when the manager is gone or silent, and Refused when it says no."""

    def __init__(self, channel: Channel, run: RunInfo) -> None:
        self.run = run
        self.closed = channel.closed
        self._channel = channel
        self._requests = PendingRequests()
        channel.serve(self._on_message)

    @classmethod
    async def open(
        cls, target: Target, *, catalog: str | None = None, timeout_s: float = 15.0
    ) -> "AsyncConnection":
        name, channel = await _reach(target, catalog, timeout_s)
        try:
            opened = await asyncio.wait_for(greet(channel, Open(VERSION, name)), timeout_s)
        except BaseException as error:
            channel.abort()
            if isinstance(error, asyncio.TimeoutError):
                raise Unreachable(f"the manager did not answer in {timeout_s:g} s") from None
            raise
        return cls(channel, opened.run)

    async def ask(self, query: Query, answer_type: Any = Any, timeout_s: float = 60.0) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._channel.send(self._requests.open(query, answer.set_result))
        await asyncio.wait([answer, self.closed], timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise Unreachable("the manager has gone" if self.closed.done() else "the manager did not answer")
        return read_answer(answer.result(), answer_type)

    def close(self) -> None:
        self._channel.abort()

    async def __aenter__(self) -> "AsyncConnection":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def _on_message(self, message: ToClient) -> None:
        if isinstance(message, Answer):
            self._requests.answer(message)


class Connection:
    """AsyncConnection for code that blocks."""

    def __init__(self, target: Target, *, catalog: str | None = None, timeout_s: float = 15.0) -> None:
        self._inner = _wait_for(AsyncConnection.open(target, catalog=catalog, timeout_s=timeout_s))
        self.run = self._inner.run

    def ask(self, query: Query, answer_type: Any = Any, timeout_s: float = 60.0) -> Any:
        return _wait_for(self._inner.ask(query, answer_type, timeout_s))

    def close(self) -> None:
        _loop().call_soon_threadsafe(self._inner.close)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def tunnel(target: Target, catalog: str | None) -> tuple[str, socket.socket]:
    """The manager's name, and a plain socket that leads to it. Two threads cannot share a TLS socket."""

    async def join() -> tuple[str, socket.socket]:
        name, channel = await _reach(target, catalog, 15.0)
        ours, theirs = socket.socketpair()
        near, _ = await _loop().create_unix_connection(lambda: _Pump(channel.transport), sock=theirs)
        channel.transport.set_protocol(_Pump(near))
        channel.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if channel.closed.done():
            near.close()
        return name, ours

    return _wait_for(join())


class _Pump(asyncio.Protocol):
    def __init__(self, other: asyncio.Transport) -> None:
        self._other = other

    def data_received(self, data: bytes) -> None:
        if not self._other.is_closing():
            self._other.write(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._other.close()


_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, since a fork does not copy the thread."""


def _loop() -> asyncio.AbstractEventLoop:
    if (pid := os.getpid()) not in _loops:
        # Two threads may get here at once, and a connection must stay on the loop that opened it.
        if _loops.setdefault(pid, fresh := asyncio.new_event_loop()) is not fresh:
            fresh.close()
        else:
            try:
                start_thread(fresh.run_forever, "workyard-network")
            except BaseException:
                _loops.pop(pid).close()
                raise
    return _loops[pid]


def _wait_for(work: Coroutine[Any, Any, Value]) -> Value:
    return asyncio.run_coroutine_threadsafe(work, _loop()).result()
