"""Derive certificates from a secret. The same secret and peer always give the same key.

The keys are P-256, which a host in FIPS mode allows. Those of 0.1.0 were Ed25519, and its tickets trust only
an authority of that kind. So the old authority vouches for the new one, and everyone trusts both.
"""

import contextlib
import datetime
import hmac

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from workyard.auth.peer import MANAGER_HOST, PASSWORD_HOST, WORKER_HOST, Peer

_AUTHORITY, _OLD_AUTHORITY = Peer("authority-2"), Peer("authority")
_HOSTS = {"manager": [MANAGER_HOST, PASSWORD_HOST], "worker": [WORKER_HOST], "client": ["client.workyard"]}


def issue(secret: bytes, peer: Peer) -> str:
    """The PEM text of `keys.Credentials`."""
    key = _key(secret, peer).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    old = b""
    with contextlib.suppress(UnsupportedAlgorithm):  # A `cryptography` that is itself in FIPS mode.
        old = b"".join(_certificate(secret, each, _OLD_AUTHORITY) for each in (_AUTHORITY, _OLD_AUTHORITY))
    own, authority = (_certificate(secret, each, _AUTHORITY) for each in (peer, _AUTHORITY))
    return (key + own + old + authority).decode()


def _key(secret: bytes, peer: Peer) -> ec.EllipticCurvePrivateKey | Ed25519PrivateKey:
    label = f"{peer.role}/{peer.project}/{peer.serial}".encode()
    if peer == _OLD_AUTHORITY:
        return Ed25519PrivateKey.from_private_bytes(hmac.digest(secret, label, "sha256"))
    curve, number = ec.SECP256R1(), int.from_bytes(hmac.digest(secret, label, "sha512"), "big")
    return ec.derive_private_key(number % (curve.group_order - 1) + 1, curve)


def _name(peer: Peer) -> x509.Name:
    parts = {NameOID.COMMON_NAME: peer.role, NameOID.ORGANIZATIONAL_UNIT_NAME: peer.project}
    return x509.Name([x509.NameAttribute(kind, text) for kind, text in parts.items() if text])


def _certificate(secret: bytes, peer: Peer, issuer: Peer) -> bytes:
    is_authority = peer in (_AUTHORITY, _OLD_AUTHORITY)
    builder = (
        x509.CertificateBuilder()
        .subject_name(_name(peer))
        .issuer_name(_name(issuer))
        .public_key(_key(secret, peer).public_key())
        .serial_number(peer.serial or 1)
        # No dates to trip over, since the clocks of a cluster disagree. Tickets are revoked instead.
        .not_valid_before(datetime.datetime(1970, 1, 1))
        .not_valid_after(datetime.datetime(9999, 12, 31))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
    )
    if hosts := _HOSTS.get(peer.role):
        names = x509.SubjectAlternativeName([x509.DNSName(host) for host in hosts])
        builder = builder.add_extension(names, critical=False)
    digest = None if issuer == _OLD_AUTHORITY else SHA256()
    return builder.sign(_key(secret, issuer), digest).public_bytes(Encoding.PEM)
