"""Workers feed each other: a large blob leaves the manager about once, and then spreads between them.

Each worker that has it serves two others at a time, so the copies triple each round. The manager is
the source when nobody else can be, and when waiting has stopped paying.
"""

import asyncio
import contextlib
import math
import time
import weakref
from collections import OrderedDict
from dataclasses import dataclass

from workyard.blobs.bulk_messages import BlobServer, GetBlob
from workyard.manager.peers.link import NativeLink
from workyard.model.data import Blob

_UPLOADS = 2
_FIRST_COPIES = 3
"""The most that the manager sends at once. One would let a single slow worker hold up all the others."""
_PATIENCE_S = 1.0
_STALLED_S = 3.0
_SLOWEST_BYTES_A_SECOND = 20e6
"""An upload that takes longer than this implies no longer counts against its source."""
_BLOBS_TRACKED = 4096


@dataclass(slots=True)
class _Sending:
    """A copy that the manager itself is sending."""

    sent: int
    until: int
    """These two count all that the worker has been sent."""
    moved_at: float


class _Copies:
    def __init__(self) -> None:
        self.holders: weakref.WeakKeyDictionary[NativeLink, None] = weakref.WeakKeyDictionary()
        self.sending: weakref.WeakKeyDictionary[NativeLink, _Sending] = weakref.WeakKeyDictionary()
        self.sources: dict[str, NativeLink] = {}
        """By the name of each worker that is fetching from a peer."""
        self.turn = asyncio.Lock()
        self.changed = asyncio.Event()
        self.served_at = -math.inf


class PeerChooser:
    def __init__(self) -> None:
        self._spreads: OrderedDict[bytes, _Copies] = OrderedDict()

    def note(self, link: NativeLink, digest: bytes) -> None:
        """The worker has the blob."""
        spread = self._spread(digest)
        _end_transfer(spread, link, digest)
        spread.holders[link] = None

    async def source(self, link: NativeLink, blob: Blob, want: GetBlob) -> BlobServer | None:
        """A worker from which to get the blob, or None for the manager. Waits its turn for either."""
        spread = self._spread(blob.digest)
        source = _end_transfer(spread, link, blob.digest)
        spread.holders.pop(link, None)
        if source and source.name == want.failed:
            spread.holders.pop(source, None)
        if not want.peers or want.nearby:
            return None
        async with spread.turn:
            while True:
                now = time.monotonic()
                if holder := next(
                    (h for h in spread.holders if _has_room(h, now) and h.peer_for(link)), None
                ):
                    holder.uploads[link.name, blob.digest] = (
                        now + _STALLED_S + blob.size / _SLOWEST_BYTES_A_SECOND
                    )
                    spread.sources[link.name], spread.served_at = holder, now
                    return holder.peer_for(link)
                if _should_send(spread, any(holder.peer_for(link) for holder in spread.holders), now):
                    sent = link.traffic()[0]
                    spread.sending[link], spread.served_at = _Sending(sent, sent + blob.size, now), now
                    return None
                spread.changed.clear()
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(spread.changed.wait(), _PATIENCE_S / 10)

    def _spread(self, digest: bytes) -> _Copies:
        if digest not in self._spreads:
            self._spreads[digest] = _Copies()
        self._spreads.move_to_end(digest)
        if len(self._spreads) > _BLOBS_TRACKED:
            self._spreads.popitem(last=False)
        return self._spreads[digest]


def _end_transfer(spread: _Copies, link: NativeLink, digest: bytes) -> NativeLink | None:
    spread.sending.pop(link, None)
    spread.changed.set()
    if source := spread.sources.pop(link.name, None):
        source.uploads.pop((link.name, digest), None)
    return source


def _has_room(holder: NativeLink, now: float) -> bool:
    holder.uploads = {upload: due for upload, due in holder.uploads.items() if due > now}
    return len(holder.uploads) < _UPLOADS


def _should_send(spread: _Copies, has_holders: bool, now: float) -> bool:
    moving = 0
    for link, sending in spread.sending.items():
        if (sent := min(link.traffic()[0], sending.until)) != sending.sent:
            sending.sent, sending.moved_at = sent, now
        moving += link.is_open and now - sending.moved_at < _STALLED_S
    if not moving and not has_holders:
        return True
    return moving < (1 if has_holders else _FIRST_COPIES) and now - spread.served_at >= _PATIENCE_S
