"""Match many wildcards against one large directory, as in `cat {}_R*.fq`, without listing it for each."""

import bisect
import fnmatch
import os
import re
import threading
import time
from typing import NamedTuple

from workyard.manager.files.tracking.tracked import REST_FOR_EACH_SCAN
from workyard.system import marks

_FEW = 200
_WILD = re.compile(rb"[*?[]")


class _Listing(NamedTuple):
    names: list[bytes]
    """In order."""
    good_until: float


class Wildcards:
    """Any thread may call it. A listing that is out of date lacks a new file, which costs only a rerun."""

    def __init__(self) -> None:
        self._listings: dict[bytes, _Listing] = {}
        self._lock = threading.Lock()

    def forget(self) -> None:
        self._listings = {}

    def note_made(self, path: bytes) -> None:
        directory, name = os.path.split(path)
        if listing := self._listings.get(directory):
            with self._lock:
                place = bisect.bisect_left(listing.names, name)
                if listing.names[place : place + 1] != [name]:
                    listing.names.insert(place, name)

    def matches(self, pattern: bytes) -> list[bytes]:
        directory, last = os.path.split(pattern)
        start = _WILD.split(last, maxsplit=1)[0]
        if not start or start == last or b"**" in last or _WILD.search(directory):
            return marks.listed(pattern)
        with self._lock:
            names = self._names_in(directory)
            near = names[bisect.bisect_left(names, start) : bisect.bisect_left(names, start + b"\xff" * 256)]
        # Compiling each of a million patterns would take longer than all the rest.
        ending = last[len(start) + 1 :]
        if last[len(start) :].startswith(b"*") and not _WILD.search(ending):
            found = [name for name in near if name[len(start) :].endswith(ending)]
        else:
            found = fnmatch.filter(near, last)
        return [os.path.join(directory, name) for name in found]

    def _names_in(self, directory: bytes) -> list[bytes]:
        began = time.monotonic()
        if (listing := self._listings.pop(directory, None)) is None or began > listing.good_until:
            try:
                names = sorted(os.listdir(directory))
            except OSError:
                return []
            if len(names) < _FEW:
                return names
            took_s = time.monotonic() - began
            listing = _Listing(names, began + (1 + REST_FOR_EACH_SCAN) * took_s)
        self._listings[directory] = listing
        return listing.names
