"""Encrypt a small secret under the user's key, so that it can lie in a directory that gets passed around.

This is the SIV construction on keyed BLAKE3: a tag of the content names it, checks it, and picks its key
stream. Importing `cryptography` for its AES-SIV would add 40 ms to the start of every run.
"""

import hmac

from blake3 import blake3


class Sealer:
    def __init__(self, secret: bytes) -> None:
        keys = blake3(secret, derive_key_context="workyard 2027-01-04 sealed files").digest(64)
        self._tag_key, self._stream_key = keys[:32], keys[32:]

    def tag(self, content: bytes) -> str:
        return blake3(content, key=self._tag_key).hexdigest()

    def seal(self, content: bytes, tag: str) -> bytes:
        stream = blake3(tag.encode(), key=self._stream_key).digest(len(content))
        mixed = int.from_bytes(content, "little") ^ int.from_bytes(stream, "little")
        return mixed.to_bytes(len(content), "little")

    def unseal(self, sealed: bytes, tag: str) -> bytes | None:
        """None if it is damaged, or was sealed under another key."""
        content = self.seal(sealed, tag)
        return content if hmac.compare_digest(self.tag(content), tag) else None
