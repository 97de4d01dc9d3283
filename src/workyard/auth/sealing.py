"""Encrypt a small secret under the user's key, so that it can lie in a directory that gets passed around."""

import hmac
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_NONCE_BYTES = 12


class Sealer:
    def __init__(self, secret: bytes) -> None:
        self._tag_key = hmac.digest(secret, b"names of sealed files", "sha256")
        self._key = hmac.digest(secret, b"content of sealed files", "sha256")

    def tag(self, content: bytes) -> str:
        """A name for it, from which nobody without the key can guess it."""
        return hmac.digest(self._tag_key, content, "sha256").hex()

    def seal(self, content: bytes, tag: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher().encrypt(nonce, content, tag.encode())

    def unseal(self, sealed: bytes, tag: str) -> bytes | None:
        """None if it is damaged, or was sealed under another key."""
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher().decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], tag.encode())
        except (InvalidTag, ValueError):
            return None

    def _cipher(self) -> "AESGCM":
        # Imported late, since its 8 ms would hold up the start of every run.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._key)
