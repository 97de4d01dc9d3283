"""Find a manager, serve it, and find it or the next one again."""

import asyncio
import os
import random
import time
from collections.abc import Awaitable, Callable

from workyard.auth import keys
from workyard.catalog.client import catalog_hosts
from workyard.catalog.discovery import Found, find
from workyard.model.errors import BadInput, ProtocolError, Refused, SayOnce, Unreachable, WorkyardError
from workyard.model.places import home
from workyard.model.units import count, show_duration
from workyard.wire.dial import NotListening, NotNative, WrongKey, parse_address
from workyard.wire.messages import Release
from workyard.worker import background
from workyard.worker.connections.native import NativeConnection
from workyard.worker.lifecycle import WorkerProcess

KEEP_S = 15 * 60.0
"""How long tasks and results are kept for a manager that is away."""
_PAUSE_S = 0.5
_CATALOG_EAGER_S = 120.0
_CATALOG_PAUSE_S = 5.0
Visit = Callable[[WorkerProcess, Found], Awaitable[None]]
"""Serves a manager of another protocol. Raises Refused or Unreachable if it does not take the worker."""


class ManagerFinder:
    def __init__(self, worker: WorkerProcess, visit: Visit, own: tuple[str, int] | None = None) -> None:
        """`own` is a relay's name and port, which a pattern must not lead it to."""
        self.link = NativeConnection(worker)
        self._worker, self._options, self._visit, self._own = worker, worker.options, visit, own
        self._serves_stock = self._options.insecure or self._options.password is not None
        self._catalogs = catalog_hosts(self._options.catalog)
        self._names = [target for target in self._options.targets if ":" not in target or self._options.regex]
        addresses = [parse_address(target) for target in self._options.targets if target not in self._names]
        self._given = [Found("", (host,), port, True) for host, port in addresses]
        self._credentials: list[keys.Credentials] = []
        self._say_once = SayOnce(worker.say)
        self._alone_since = time.monotonic()
        self._ask_catalogs_at = 0.0
        self._was_refused = False
        """By the port where its manager last was, in this round of tries."""
        if source := self._options.ticket or os.environ.get("WORKYARD_TICKET_FILE"):
            self._use_ticket(source)
        if not self._names and not self._given:
            raise BadInput(
                "which run should this worker join?", hint="give its NAME, HOST:PORT, or --ticket FILE"
            )
        self._has_own_key = bool(source)
        if self._options.password is not None:
            self._credentials.append(keys.password_credentials(self._options.password, "worker"))

    async def run(self) -> None:
        """Until the worker should end. Raises Refused if it never can join."""
        while True:
            self._was_refused = False
            if not (served := await self._try_all()):
                background.start(self.link.inquire(self._was_refused))
            if served and (self._options.single_shot or self._worker.stopped.is_set()):
                return
            if self.link.run and time.monotonic() - self._alone_since > KEEP_S:
                tasks = count(len(self._worker.engine.attempts()), "task")
                self._worker.say(f"the manager has been away for {show_duration(KEEP_S)}; dropping {tasks}")
                self.link.end_run()
            # The jitter keeps a crowd of workers from arriving together.
            await asyncio.sleep(
                random.uniform(0, 0.1) if served else self._pause_s() * random.uniform(0.5, 1.5)
            )

    def _pause_s(self) -> float:
        """A manager is often started along with its worker, so at first the user's own list is read often."""
        if self._catalogs or self._given:
            return _PAUSE_S
        return min(_PAUSE_S, max(_PAUSE_S / 20, (time.monotonic() - self._alone_since) / 10))

    def _use_ticket(self, source: str) -> None:
        from workyard.auth.tickets import read_ticket

        ticket = read_ticket(source)
        self._credentials.append(ticket.credentials)
        if not self._given and (ticket.name in self._names or not self._names or self._options.regex):
            self._names = self._names or [ticket.name]
            for port in {port for _, port in ticket.addresses}:
                hosts = tuple(host for host, other in ticket.addresses if other == port)
                self._given.append(Found(ticket.name, hosts, port, True))
        elif self._names and ticket.name not in self._names:
            raise BadInput(f"the ticket is for {ticket.name!r}, not {self._names[0]!r}")

    def _load_key(self) -> None:
        if not self._has_own_key and keys.has_secret():
            self._credentials.insert(0, keys.credentials("worker"))
            self._has_own_key = True
        if not self._credentials and not self._serves_stock:
            self._say_once(
                f"there is no key in {home()} yet; waiting for a manager to make one. If the manager "
                "does not share this home directory, run `workyard ticket NAME -o FILE` beside it, and give "
                "this worker --ticket FILE or $WORKYARD_TICKET_FILE; or give both sides a password"
            )

    async def _candidates(self) -> list[Found]:
        now, found = time.monotonic(), []
        catalogs = self._catalogs if now >= self._ask_catalogs_at else []
        if catalogs and now - self._alone_since > _CATALOG_EAGER_S:
            self._ask_catalogs_at = now + _CATALOG_PAUSE_S
        for name in self._names:
            try:
                found += await find(
                    name, catalogs, regex=self._options.regex, connection_mode=self._options.connection_mode
                )
            except Unreachable as error:
                self._say_once(str(error))
        found = [manager for manager in found if (manager.name, manager.port) != self._own]
        known = {address for manager in found for address in manager.addresses}
        return found + [manager for manager in self._given if not known.issuperset(manager.addresses)]

    async def _try_all(self) -> bool:
        """Serve the first manager that answers, and say whether there was one."""
        self._load_key()
        candidates, last = await self._candidates(), self.link.addresses
        if last and not any(manager.addresses == last for manager in candidates):
            # The manager may be back on its old port before any list says so.
            name = "" if self._options.regex or len(self._names) != 1 else self._names[0]
            candidates.append(Found(name, tuple(host for host, _ in last), last[0][1], True))
        if last and not self._worker.engine.is_empty():
            candidates.sort(key=lambda manager: manager.name != self.link.name)
        if not candidates:
            self._say_once(f"waiting for a manager called {' or '.join(map(repr, self._names))}")
        for manager in candidates:
            if await self._try(manager):
                self._alone_since = time.monotonic()
                self._say_once.topics.clear()
                return True
        return False

    async def _try(self, manager: Found) -> bool:
        error: WorkyardError | None = None
        for credentials in self._credentials if manager.native else ():
            try:
                await self.link.join(manager.addresses, credentials, manager.name)
            except (Refused, Unreachable, ProtocolError) as problem:
                error = problem
                if not isinstance(problem, WrongKey):
                    break
            else:
                self._worker.core.execution.pool.run = self.link.run
                await self._serve()
                return True
        if isinstance(error, NotListening):
            self._was_refused |= manager.addresses == self.link.addresses
        # Mere silence is no sign of a stock manager: one of ours keeps workers waiting for its program.
        elif not manager.native or (not manager.name and isinstance(error, WrongKey | NotNative | None)):
            error = await self._try_stock(manager, error)
            if error is None:
                return True
        self._complain(manager, error)
        return False

    async def _try_stock(self, manager: Found, native_error: WorkyardError | None) -> WorkyardError | None:
        """None once it has been served."""
        if not self._serves_stock:
            if manager.native and not self._credentials:
                return Unreachable(f"cannot call port {manager.port} without a key")
            what = f"{manager.name!r} is" if manager.name else f"{native_error}; it may be down, or"
            advice = f"{what} a stock Work Queue manager. To serve one, give a password file or --insecure"
            return native_error if isinstance(native_error, WrongKey) else Unreachable(advice)
        if not self._worker.engine.is_empty():
            return native_error or Unreachable("this worker still holds another manager's tasks")
        self.link.end_run()
        try:
            await self._visit(self._worker, manager)
        except (Refused, Unreachable) as error:
            return error
        await asyncio.sleep(0 if self._options.single_shot or self._worker.stopped.is_set() else _PAUSE_S / 2)
        return None

    def _complain(self, manager: Found, error: WorkyardError | None) -> None:
        # A catalog lists everyone's managers, so one that refuses need not be the one that was meant.
        if isinstance(error, Refused) and manager.record is None and not self.link.run:
            raise error
        if error:
            self._say_once(f"{error}; still trying")

    async def _serve(self) -> None:
        worker, name = self._worker, self.link.name
        worker.say(f"joined {name or 'the manager'} at {self.link.peer}")
        ended = await self.link.serve()
        if isinstance(ended, Release):
            reason = f"released by the manager{': ' if ended.reason else ''}{ended.reason}"
            if ended.exit or self._options.local:
                worker.leaves_for_good = True
                worker.stop(reason)
                return
            worker.say(reason)
            await asyncio.sleep(_PAUSE_S / 2)
        else:
            worker.say(f"lost the manager ({ended}); keeping {count(len(worker.engine.attempts()), 'task')}")
