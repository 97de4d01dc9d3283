"""Who is who. Every certificate derives from one secret, which is made on first use.

Both ends trust only the authority derived from that secret. A certificate's common name is its
role, and only the manager's is valid for the manager's host name, so a worker cannot pose as one.
"""

import contextlib
import hashlib
import os
import re
import ssl
from pathlib import Path
from typing import Any, Literal, NamedTuple

from workyard.auth.peer import MANAGER_HOST, PASSWORD_HOST, Peer
from workyard.model.errors import BadInput
from workyard.model.places import home, writing
from workyard.system.atomic_write import write_whole
from workyard.system.memory_file import memory_file

Role = Literal["manager", "client", "worker"]
FAST_TLS = b"workyard-fast"
"""In a TLS greeting, asks the other end to use `fast_tls` too."""
_SECRET_PREFIX = "workyard-secret-1 "


class Credentials(NamedTuple):
    """In PEM: one role's key, its certificate and its issuer's, then any others of authorities to trust."""

    pem: str
    manager_host: str = MANAGER_HOST

    def split(self) -> tuple[str, str]:
        """The key with the certificates to show, and the certificates to trust."""
        key, own, issuer, *others = re.split("(?=-----BEGIN CERTIFICATE)", self.pem)
        return key + own + issuer, "".join(others) or issuer

    def context(self, *, server: bool = False) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_mode = ssl.CERT_REQUIRED
        if server:
            context.num_tickets = 0
        shown, trusted = self.split()
        context.load_verify_locations(cadata=trusted)
        load_pem(context, shown)
        return context


def load_pem(context: ssl.SSLContext, pem: str) -> None:
    """The ssl module takes a key only from a file, and this one never touches a disk."""
    with open(memory_file("key"), "w") as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")


def peer_of(certificate: dict[str, Any]) -> Peer:
    subject = dict(pair for part in certificate["subject"] for pair in part)
    return Peer(
        subject["commonName"], subject.get("organizationalUnitName", ""), int(certificate["serialNumber"], 16)
    )


def project_digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogateescape")).hexdigest()[:32]


def write_private(path: Path, text: str, *, replace: bool = True) -> None:
    """Publish a file that only its owner can read, whole or not at all."""
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(path, text.encode(), 0o600, replace=replace)


def has_secret() -> bool:
    return (home() / "secret").exists()


def secret() -> bytes:
    path = home() / "secret"
    if not has_secret():
        write_private(path, f"{_SECRET_PREFIX}{os.urandom(32).hex()}\n", replace=False)
    if path.stat().st_mode & 0o077:
        raise BadInput(f"other users can read or change your key, {path}", hint=f"chmod 600 {path}")
    text = path.read_text(errors="replace").strip()
    with contextlib.suppress(ValueError):
        if text.startswith(_SECRET_PREFIX) and len(key := bytes.fromhex(text[len(_SECRET_PREFIX) :])) == 32:
            return key
    raise BadInput(f"{path} is not a Workyard key", hint="restore it, or delete it to get a new key")


def credentials(role: Role) -> Credentials:
    """This user's credentials for a role. They are kept in a file to save importing cryptography (40 ms)."""
    key = secret()
    path = home() / "roles" / f"{role}-p256-{hashlib.sha256(key).hexdigest()[:16]}.pem"
    if not path.exists() or not path.stat().st_size:
        from workyard.auth.certificates import issue

        write_private(path, issue(key, Peer(role)))
    return Credentials(path.read_text())


def password_credentials(password: bytes, role: Role) -> Credentials:
    """Credentials for those who share a Work Queue password instead of a home directory."""
    from cryptography.hazmat.primitives.kdf.scrypt import Scrypt  # In FIPS mode, hashlib has none.

    from workyard.auth.certificates import issue

    key = Scrypt(PASSWORD_HOST.encode(), length=32, n=2**14, r=8, p=1).derive(password)
    return Credentials(issue(key, Peer(role)), PASSWORD_HOST)
