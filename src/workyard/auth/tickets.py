"""Tickets: one line of text that lets a worker join one named run, and do nothing else."""

import base64
import re
import secrets
import ssl
import sys
import time
import zlib
from pathlib import Path

import msgspec

from workyard.auth.keys import Credentials, project_digest, secret, write_private
from workyard.auth.peer import Peer
from workyard.model.errors import BadInput
from workyard.model.places import home

_PREFIX = "workyard-ticket-1:"
_SIZE_LIMIT = 64 * 1024


class Ticket(msgspec.Struct):
    name: str
    serial: int
    pem: str
    addresses: list[tuple[str, int]] = []
    """Where the manager was when the ticket was made."""

    @property
    def credentials(self) -> Credentials:
        return Credentials(self.pem)

    def text(self) -> str:
        return _PREFIX + base64.urlsafe_b64encode(zlib.compress(msgspec.json.encode(self))).decode() + "\n"


def issue_ticket(name: str, addresses: list[tuple[str, int]]) -> Ticket:
    from workyard.auth.certificates import issue

    # The serial holds the time, so that revoking a run's tickets needs no list of them.
    serial = time.time_ns() << 16 | secrets.randbits(16)
    return Ticket(name, serial, issue(secret(), Peer("worker", project_digest(name), serial)), addresses)


def read_ticket(source: str) -> Ticket:
    """Read a ticket from a file, or from stdin for "-". It may have been wrapped or quoted on its way."""
    with open(sys.stdin.fileno() if source == "-" else source, "rb", closefd=source != "-") as file:
        text = re.sub(r"\s", "", file.read(_SIZE_LIMIT).decode("ascii", "ignore").replace("\0", ""))
    found = re.search(f"{_PREFIX}([A-Za-z0-9_=-]+)", text)
    try:
        packed = base64.urlsafe_b64decode(found[1] + "==" if found else "")
        ticket = msgspec.json.decode(zlib.decompressobj().decompress(packed, _SIZE_LIMIT), type=Ticket)
        ticket.credentials.context()
    except (ValueError, zlib.error, msgspec.DecodeError, ssl.SSLError):
        where = "the standard input" if source == "-" else source
        raise BadInput(f"{where} does not hold a whole ticket", hint="workyard ticket NAME -o FILE") from None
    return ticket


def _revocations(project: str) -> Path:
    return home() / "revoked" / project


def revoke(name: str, serial: int | None = None) -> None:
    """Revoke one ticket for a run, or all that have been made for it so far."""
    label = f"before-{time.time_ns() + 1 << 16}" if serial is None else f"only-{serial}"
    write_private(_revocations(project_digest(name)) / label, "")


def is_revoked(peer: Peer) -> bool:
    if not peer.project:
        return False
    labels = [path.name for path in _revocations(peer.project).glob("[bo]*")]
    return f"only-{peer.serial}" in labels or any(
        peer.serial < int(label.removeprefix("before-")) for label in labels if label.startswith("before-")
    )
