"""The framing that both directions share: lines of words, some followed by a body of announced length.

A grammar is a generator. It yields what it needs next, or a finished message, and `Decoder` feeds it.
"""

import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, TypeVar
from urllib.parse import quote_from_bytes, unquote_to_bytes

from msgspec import Struct

from workyard.model.data import INLINE_LIMIT
from workyard.model.errors import BadInput, ProtocolError

PROTOCOL = 11
RELEASE = "7.16.4"
"""The CCTools release whose behaviour this follows."""
LINE_LIMIT = 4096
TEXT_LIMIT = 16 << 20
"""The most that is held in memory for a command, a variable or an error's text."""

LINE = 0
"""What a grammar yields to get a line. A positive n gets exactly n bytes, and -n gets from 1 to n."""

Message = TypeVar("Message")
Value = TypeVar("Value")
Grammar = Generator[Any, bytes, Value]

_PLAIN = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/"
_NUMBER = re.compile(rb"(-?\d{1,19})(?:\.\d*)?")


class Piece(Struct, gc=False):
    """Part of a body too large to ride in the message that announced it, whose `data` is then None."""

    data: bytes
    last: bool

    def __bytes__(self) -> bytes:
        return self.data


class Scan(Struct, frozen=True):
    """A grammar yields this to read what has arrived in one go. `read` gives a value and where it ends."""

    read: Callable[[bytes, int], tuple[Any, int]]


class Decoder(Generic[Message]):
    def __init__(self, grammar: Grammar[None]) -> None:
        self._grammar = grammar
        self._need: Any = next(grammar)
        self._held: list[bytes] = []
        self._held_bytes = 0

    def feed(self, data: bytes) -> Iterator[Message]:
        """The messages that `data` completes. After a ProtocolError the decoder is of no more use."""
        if self._held:
            self._held.append(data)
            self._held_bytes += len(data)
            if self._held_bytes < self._need:
                return
            data = b"".join(self._held)
        send, need, start = self._grammar.send, self._need, 0
        while True:
            if type(need) is Scan:
                value, start = need.read(data, start)
                need = send(value)
            elif type(need) is not int:
                yield need
                need = send(b"")
            elif need == LINE:
                end = data.find(b"\n", start, start + LINE_LIMIT)
                if end < 0:
                    if len(data) - start >= LINE_LIMIT:
                        raise ProtocolError(f"a line is over {LINE_LIMIT:,} bytes")
                    break
                need, start = send(data[start:end].replace(b"\r", b"")), end + 1
            elif len(data) - start >= max(need, 1):
                body = data[start : start + abs(need)]
                need, start = send(body), start + len(body)
            else:
                break
        self._need, self._held_bytes = need, len(data) - start
        self._held = [data[start:]] if self._held_bytes else []


def text(size: int) -> Grammar[bytes]:
    """A body that is kept whole."""
    if size > TEXT_LIMIT:
        raise ProtocolError(f"a text of {size:,} bytes is over the limit of {TEXT_LIMIT:,}")
    return (yield size) if size else b""


def with_body(message: Any) -> Grammar[None]:
    """Yield a message that has `size` and `data`, with its body inside it or in Pieces after it."""
    left = message.size
    if left <= INLINE_LIMIT:
        message.data = (yield left) if left else b""
        left = 0
    yield message
    while left:
        data = yield -left
        left -= len(data)
        yield Piece(data, not left)


def line(*words: bytes | int) -> bytes:
    joined = b" ".join([b"%d" % word if isinstance(word, int) else word for word in words])
    if len(joined) >= LINE_LIMIT or b"\n" in joined or b"\r" in joined:
        raise BadInput(
            f"Work Queue's protocol cannot carry {show(joined)}: "
            f"a line holds at most {LINE_LIMIT:,} bytes and no line break"
        )
    return joined + b"\n"


def number(word: bytes) -> int:
    """An integer. Later releases add decimals, which are dropped."""
    if word.isdigit() and len(word) < 19:
        return int(word)
    found = _NUMBER.fullmatch(word)
    if not found or abs(value := int(found[1])) >= 1 << 63:
        raise ProtocolError(f"{show(word)} is not a number")
    return value


def length(word: bytes) -> int:
    if (value := number(word)) < 0:
        raise ProtocolError(f"{value} is not a length")
    return value


def escape(name: bytes) -> bytes:
    return quote_from_bytes(name).encode() if name.translate(None, _PLAIN) else name


def unescape(word: bytes) -> bytes:
    return unquote_to_bytes(word) if b"%" in word else word


def word(name: str) -> bytes:
    """Text for a field that the other end takes as it is."""
    return escape(name.encode(errors="replace")[:255]) or b"-"


def show(data: bytes) -> str:
    return repr(data[:80])[1:] + ("..." if len(data) > 80 else "")


def version_problem(protocol: int) -> str:
    """Empty if a peer with this protocol number can be served."""
    if protocol == PROTOCOL:
        return ""
    age = "an older" if protocol < PROTOCOL else "a newer"
    return (
        f"it speaks protocol {protocol}, from {age} CCTools. Workyard speaks protocol {PROTOCOL}: "
        "use CCTools 7.5.0 to 7.17.1 there, or run it under `workyard dropin`"
    )
