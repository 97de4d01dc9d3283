"""Derive Ed25519 certificates from a secret. The same secret and peer always give the same bytes."""

import datetime
import hmac

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from workyard.auth.peer import MANAGER_HOST, PASSWORD_HOST, WORKER_HOST, Peer

_AUTHORITY = Peer("authority")
_HOSTS = {"manager": [MANAGER_HOST, PASSWORD_HOST], "worker": [WORKER_HOST], "client": ["client.workyard"]}


def issue(secret: bytes, peer: Peer) -> str:
    """The peer's key and certificate, then the authority's certificate."""
    key = _key(secret, peer).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (key + _certificate(secret, peer) + _certificate(secret, _AUTHORITY)).decode()


def _key(secret: bytes, peer: Peer) -> Ed25519PrivateKey:
    label = f"{peer.role}/{peer.project}/{peer.serial}"
    return Ed25519PrivateKey.from_private_bytes(hmac.digest(secret, label.encode(), "sha256"))


def _name(peer: Peer) -> x509.Name:
    parts = {NameOID.COMMON_NAME: peer.role, NameOID.ORGANIZATIONAL_UNIT_NAME: peer.project}
    return x509.Name([x509.NameAttribute(kind, text) for kind, text in parts.items() if text])


def _certificate(secret: bytes, peer: Peer) -> bytes:
    builder = (
        x509.CertificateBuilder()
        .subject_name(_name(peer))
        .issuer_name(_name(_AUTHORITY))
        .public_key(_key(secret, peer).public_key())
        .serial_number(peer.serial or 1)
        # No dates to trip over, since the clocks of a cluster disagree. Tickets are revoked instead.
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.BasicConstraints(ca=peer == _AUTHORITY, path_length=None), critical=True)
    )
    if hosts := _HOSTS.get(peer.role):
        names = x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts])
        builder = builder.add_extension(names, critical=False)
    return builder.sign(_key(secret, _AUTHORITY), None).public_bytes(Encoding.PEM)
