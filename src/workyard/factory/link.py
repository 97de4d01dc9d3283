"""The factory's connection to one Workyard manager, which may come, go and come back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import msgspec

from workyard.catalog.client import catalog_hosts
from workyard.catalog.discovery import find
from workyard.factory.script import Launch
from workyard.factory.view import View, view_of
from workyard.model.errors import ProtocolError, Unreachable
from workyard.model.status import FactoryStatus, RunInfo, Snapshot
from workyard.protocol.channel import Channel
from workyard.protocol.dial import Address, dial, greet
from workyard.protocol.keys import credentials
from workyard.protocol.messages import VERSION, Answer, Ask, Open, ToClient
from workyard.protocol.requests import Drain, GetStatus, Query, ReportFactory
from workyard.protocol.tickets import issue_ticket

_ANSWER_TIMEOUT_S = 30


class Source(Protocol):
    """Where demand comes from."""

    name: str

    def exchange(self, report: FactoryStatus | None) -> View | None:
        """Tell the manager, and hear from it. None if there is no manager just now."""

    def launch(self) -> Launch: ...

    def drain(self, worker: str) -> None: ...

    def close(self) -> None: ...


class Link:
    def __init__(self, name: str, locate: Callable[[], Awaitable[Sequence[Address]]]) -> None:
        self.name = name
        self._locate = locate
        self._loop = asyncio.new_event_loop()
        self._channel: Channel | None = None
        self._run: RunInfo | None = None
        self._launch: Launch | None = None

    def exchange(self, report: FactoryStatus | None) -> View | None:
        snapshot = self._ask(ReportFactory(report) if report else GetStatus(), Snapshot)
        return snapshot and view_of(snapshot)

    def launch(self) -> Launch:
        """A ticket holds the addresses too, so a node needs neither our home directory nor a catalog."""
        assert self._run is not None
        if self._launch is None:
            run = self._run
            hosts = ["127.0.0.1"] if run.private else run.addresses or [run.host]
            ticket = issue_ticket(run.name, [(host, run.port) for host in hosts])
            self._launch = Launch.by_ticket(run.name, ticket.text())
        return self._launch

    def drain(self, worker: str) -> None:
        self._ask(Drain(worker), int)

    def close(self) -> None:
        self._hang_up()
        self._loop.close()

    def _ask(self, query: Query, expected: Any) -> Any:
        try:
            return self._loop.run_until_complete(
                asyncio.wait_for(self._answer(query, expected), _ANSWER_TIMEOUT_S)
            )
        except (Unreachable, OSError, asyncio.TimeoutError):
            self._hang_up()
            return None

    async def _answer(self, query: Query, expected: Any) -> Any:
        if self._channel is None:
            self._channel = await dial(await self._locate(), credentials("client"), ToClient)
            self._run, self._launch = (await greet(self._channel, Open(VERSION, self.name))).run, None
        self._channel.send(Ask(0, query))
        while not isinstance(answer := await self._channel.receive(), Answer):
            pass
        if answer.error:
            raise ProtocolError(f"the manager refused a request: {answer.error}")
        return msgspec.msgpack.decode(answer.value, type=expected)

    def _hang_up(self) -> None:
        if self._channel:
            self._channel.abort()
            with contextlib.suppress(asyncio.CancelledError):
                self._loop.run_until_complete(self._channel.closed)
        self._channel = None


def link_by_name(name: str, catalog: str | None) -> Link:
    catalogs = catalog_hosts(catalog)

    async def locate() -> list[Address]:
        # The newest only: a catalog also lists earlier runs of that name.
        return next((found.addresses for found in await find(name, catalogs) if found.native), [])

    return Link(name, locate)
