"""The password exchange that precedes everything else: a challenge, an answer and a verdict each way.

Stock answers before it has checked its peer, so that a stranger can have it answer its own challenge.
Here a manager answers only a peer that has already proved itself, and a worker refuses its own challenge.
"""

import hashlib
import hmac
import secrets

from workyard.model.errors import Refused
from workyard.workqueue.wire.lines import LINE, Grammar

_OPENING = b"auth password sha1"


class Say(bytes):
    """What the exchange yields when there is a line to send."""


def answer(password: bytes, challenge: bytes) -> bytes:
    return hashlib.sha1(password.partition(b"\0")[0] + b" " + challenge).hexdigest().encode()


def exchange(password: bytes, *, manager: bool) -> Grammar[None]:
    """Ends if both sides hold the password, and raises Refused if not."""
    ours = secrets.token_hex(31).encode()
    yield Say(_OPENING + b"\n")
    if (yield LINE) != _OPENING:
        raise Refused("it has no password")
    yield Say(ours + b"\n")
    theirs = yield LINE
    if theirs == ours:
        raise Refused("it sent back our own challenge")
    if not manager:
        yield Say(answer(password, theirs) + b"\n")
    proved = hmac.compare_digest((yield LINE), answer(password, ours))
    if manager:
        yield Say((answer(password, theirs) if proved else b"0" * 40) + b"\n")
    yield Say(b"ok\n" if proved else b"failure\n")
    if (yield LINE) != b"ok" or not proved:
        raise Refused("its password is different")
