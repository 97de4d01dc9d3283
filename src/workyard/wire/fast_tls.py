"""The same TLS 1.3 as on every other connection, done by the OpenSSL that comes with `cryptography`.

The `ssl` module has the system's, which is often older. Importing this takes 70 ms, so only heavy traffic
uses it. A 512 MB file in and out took 1.98 s of CPU this way, and 2.22 s with OpenSSL 3.0.
"""

import asyncio
import contextlib
import functools
import socket
import ssl
from typing import Any, cast

from cryptography import x509
from cryptography.hazmat.bindings.openssl.binding import Binding
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL, crypto

from workyard.auth.keys import FAST_TLS, Credentials

_RECORD_BYTES = 1 << 14
_STEP_BYTES = (1 << 20) + _RECORD_BYTES
"""A whole chunk, encrypted. In steps of 256 KB, waking the other end made a GB take a fifth longer."""
_PIECE_BYTES = 1 << 17
"""So much is encrypted at a time, so that OpenSSL's own copies of it stay in the core's cache."""
_RECORD_OVERHEAD_BYTES = 22
_HANDSHAKE_S = 60.0
_PARTIAL_WRITES = 1
_MORE_MAY_COME = -1
_lib, _ffi = Binding().lib, Binding.ffi
_allocate = _ffi.new_allocator(should_clear_after_alloc=False)
_arrivals = memoryview(bytearray(_STEP_BYTES))
"""Serves every connection, since each empties it before the loop reads again."""


@functools.lru_cache(maxsize=8)
def _context(pem: str) -> SSL.Context:
    shown, trusted = map(str.encode, Credentials(pem).split())
    own, issuer = x509.load_pem_x509_certificates(shown)
    context = SSL.Context(SSL.TLS_METHOD)
    context.set_min_proto_version(SSL.TLS1_3_VERSION)
    context.set_tls13_ciphersuites(b"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384")
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)
    context.clear_mode(_PARTIAL_WRITES)
    context.use_certificate(own)
    context.add_extra_chain_cert(issuer)
    context.use_privatekey(cast(Any, load_pem_private_key(shown, None)))
    for authority in x509.load_pem_x509_certificates(trusted):
        cast(crypto.X509Store, context.get_cert_store()).add_cert(crypto.X509.from_cryptography(authority))
    context.set_verify(SSL.VERIFY_PEER | SSL.VERIFY_FAIL_IF_NO_PEER_CERT)
    return context


async def connect(address: tuple[str, int], credentials: Credentials, protocol: asyncio.Protocol) -> None:
    """Raises OSError, or SSLCertVerificationError if the other end is not who the credentials expect."""
    tls = SSL.Connection(_context(credentials.pem))
    tls.set_tlsext_host_name(credentials.manager_host.encode())
    tls.set_alpn_protos([FAST_TLS])
    tls.set_connect_state()
    layer = _Layer(tls, protocol, credentials.manager_host)
    await asyncio.get_running_loop().create_connection(lambda: layer, *address)
    await layer.shake_hands()


async def accept(connection: socket.socket, credentials: Credentials, protocol: asyncio.Protocol) -> None:
    """Raises OSError or TimeoutError unless the other end shows a certificate from the same authority."""
    tls = SSL.Connection(_context(credentials.pem))
    tls.set_accept_state()
    layer = _Layer(tls, protocol)
    await asyncio.get_running_loop().connect_accepted_socket(lambda: layer, connection)
    await layer.shake_hands()


class _Layer(asyncio.BufferedProtocol, asyncio.Transport):
    """A protocol to the socket below it, and a transport to the protocol above."""

    def __init__(self, tls: SSL.Connection, above: asyncio.Protocol, host: str = "") -> None:
        super().__init__()
        self._tls, self._above, self._host = tls, above, host
        self._below: asyncio.Transport
        self._certificate: dict[str, Any] = {}
        """As the `ssl` module gives it. Empty until the other end has proved who it is."""
        self._shaken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._error: OSError | None = None

    async def shake_hands(self) -> None:
        try:
            self._advance(0)
            await asyncio.wait_for(self._shaken, _HANDSHAKE_S)
        except BaseException:
            self.abort()
            raise

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """The caller may change `data` as soon as this returns."""
        view = memoryview(data)
        room = len(view) + (len(view) // _RECORD_BYTES + 2) * _RECORD_OVERHEAD_BYTES
        sealed, size = _allocate("char[]", room), 0
        for start in range(0, len(view), _PIECE_BYTES):
            self._tls.sendall(view[start : start + _PIECE_BYTES])
            size += max(0, _lib.BIO_read(self._tls._from_ssl, sealed + size, room - size))
        if size and not self.is_closing():
            self._below.write(memoryview(_ffi.buffer(sealed, size)))
        if size == room:  # OpenSSL had more of its own to say.
            self._flush()

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        own = {"peercert": self._certificate, "fast_tls": True}
        return own[name] if name in own else self._below.get_extra_info(name, default)

    def is_closing(self) -> bool:
        return self._below.is_closing()

    def close(self) -> None:
        self._below.close()

    def abort(self) -> None:
        self._below.abort()

    def pause_reading(self) -> None:
        self._below.pause_reading()

    def resume_reading(self) -> None:
        self._below.resume_reading()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._below = cast(asyncio.Transport, transport)
        self._below.set_write_buffer_limits(_STEP_BYTES, _STEP_BYTES // 2)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._certificate:
            self._above.connection_lost(self._error or exc)
        elif not self._shaken.done():
            self._shaken.set_exception(self._error or exc or ConnectionResetError("it hung up"))

    def pause_writing(self) -> None:
        self._above.pause_writing()

    def resume_writing(self) -> None:
        self._above.resume_writing()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _arrivals

    def buffer_updated(self, nbytes: int) -> None:
        """OpenSSL reads it where it lies. `Connection.bio_write` would copy it first."""
        source = self._tls._into_ssl = _lib.BIO_new_mem_buf(_ffi.from_buffer(_arrivals), nbytes)
        _lib.BIO_set_mem_eof_return(source, _MORE_MAY_COME)
        _lib.SSL_set_bio(self._tls._ssl, source, self._tls._from_ssl)  # This frees the last one.
        self._advance(nbytes)

    def _advance(self, count: int) -> None:
        try:
            if not self._certificate:
                try:
                    self._tls.do_handshake()
                finally:
                    self._flush()
                self._admit()
            self._decrypt(count + 2 * _RECORD_BYTES)
        except SSL.WantReadError:
            pass
        except SSL.ZeroReturnError:
            self.close()
        except SSL.Error as error:
            unproved = "certificate verify failed" in str(error)
            self._error = (ssl.SSLCertVerificationError if unproved else ssl.SSLError)(str(error))
            self.abort()

    def _decrypt(self, room: int) -> None:
        """`Connection.recv` would allocate and copy for every 16 KB, which costs more than the cipher."""
        plain, size, read, session = _allocate("char[]", room), 0, _lib.SSL_read, self._tls._ssl
        while (count := read(session, plain + size, room - size)) > 0:
            size += count
        try:
            self._tls._raise_ssl_error(session, count)
        finally:
            if size:
                self._above.data_received(cast(bytes, memoryview(_ffi.buffer(plain, size))))

    def _admit(self) -> None:
        theirs = cast(x509.Certificate, self._tls.get_peer_certificate(as_cryptography=True))
        names = [e.value for e in theirs.extensions if isinstance(e.value, x509.SubjectAlternativeName)]
        if self._host and not any(x509.DNSName(self._host) in listed for listed in names):
            raise SSL.Error(f"certificate verify failed: it is not for {self._host}")
        fields = {"CN": "commonName", "OU": "organizationalUnitName"}
        subject = [[(fields[part.rfc4514_attribute_name], part.value)] for part in theirs.subject]
        self._certificate = {"subject": subject, "serialNumber": f"{theirs.serial_number:X}"}
        self._above.connection_made(self)
        if not self._shaken.done():
            self._shaken.set_result(None)

    def _flush(self) -> None:
        with contextlib.suppress(SSL.WantReadError):
            while not self.is_closing():
                self._below.write(self._tls.bio_read(_STEP_BYTES))
