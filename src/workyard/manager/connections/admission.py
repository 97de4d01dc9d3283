"""Who may connect: the manager's credentials, the user's terms for workers, and the check of a greeting."""

import asyncio
import os
import ssl
from collections.abc import Callable

from workyard.auth import keys, tickets
from workyard.auth.peer import MANAGER_HOST, PASSWORD_HOST, Peer
from workyard.model.errors import BadInput, Unreachable
from workyard.model.status import RunInfo
from workyard.system import threads
from workyard.wire.messages import VERSION, AskLease, Greeting, JoinBulk, Open, Refusal
from workyard.wire.requests import Admit


class Admission:
    def __init__(self, info: RunInfo, on_admit: Callable[[], None]) -> None:
        self.terms = Admit()
        self.begun = asyncio.Event()
        """Until it is set, workers wait and only clients are served."""
        self.realms: dict[str, tuple[keys.Credentials, ssl.SSLContext]] = {}
        """By the name that a native peer calls the manager, which says if it has a key or a password."""
        self.users_context: ssl.SSLContext | None = None
        """With the user's own certificate, for peers of another protocol."""
        self._info, self._on_admit = info, on_admit

    def add_realm(self, realm: str, credentials: keys.Credentials) -> None:
        self.realms[realm] = credentials, credentials.context(server=True)

    async def admit(self, terms: Admit) -> None:
        if terms.tls and terms.tls[0]:
            self.users_context = _load_context(*terms.tls)
        self.realms.pop(PASSWORD_HOST, None)
        if terms.password is not None:
            credentials = await threads.shared.run(keys.password_credentials, terms.password, "manager")
            self.add_realm(PASSWORD_HOST, credentials)
        self.terms = terms
        if terms.password is not None or terms.insecure:
            self._info.stock = "tls" if terms.tls else "plain"
        self.begin()

    def begin(self) -> None:
        self.begun.set()
        self._on_admit()

    async def refusal(self, peer: Peer, realm: str, greeting: Greeting) -> Refusal | None:
        """Why a native peer, whose credentials TLS has checked, may not do what its greeting asks."""
        name = self._info.name
        if isinstance(greeting, Open):
            if peer.role != "client" or realm != MANAGER_HOST:
                return Refusal("a ticket or a password admits workers only")
        elif peer.role != "worker":
            return Refusal("these are not a worker's credentials")
        elif peer.project and peer.project != keys.project_digest(name):
            return Refusal("the ticket is for a run of another name")
        elif bool(peer.project) and await threads.shared.run(tickets.is_revoked, peer):
            return Refusal("this worker's ticket was revoked")
        if isinstance(greeting, JoinBulk | AskLease):
            return None
        if greeting.version != VERSION:
            return Refusal(f"it runs Workyard {self._info.version}; install the same release on both sides")
        if greeting.name and greeting.name != name:
            return Refusal.of(Unreachable(f"the port now belongs to another run than {greeting.name!r}"))
        return None


def _load_context(key: bytes, certificate: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, password=lambda: b"")
    except OSError as error:
        files = f"{os.fsdecode(key)} and {os.fsdecode(certificate)}"
        raise BadInput(f"cannot use {files} as a TLS key and certificate: {error.strerror}") from None
    return context
