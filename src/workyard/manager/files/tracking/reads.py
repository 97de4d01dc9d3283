"""Check the files that an earlier call's process read. `worker.task.opened` says what is recorded.

This reads files, so it runs on a thread.
"""

import functools
import os
import time
from collections.abc import Iterable

from msgspec.structs import replace

from workyard.journal.run_state import RunState
from workyard.journal.task_table import TaskEntry
from workyard.manager.files.tracking.named import NamedFiles, Reason
from workyard.manager.files.tracking.tracked import QUICK_SCAN_S, REST_FOR_EACH_SCAN
from workyard.manager.files.tracking.tracker import Tracker
from workyard.model.data import Reads, Stamp, Use
from workyard.model.units import show_path
from workyard.system import marks

_WRITES = (Use.WRITE, Use.APPEND)
_FEW = 8
_CLOCKS_DIFFER_S = 60.0


class ReadFiles:
    def __init__(self, run_state: RunState, tracker: Tracker, named: NamedFiles) -> None:
        self._run_state, self._tracker, self._named = run_state, tracker, named
        self._marks: dict[bytes, bytes] = {}
        self._listings: dict[tuple[bytes, int], set[bytes]] = {}
        self._up_to: dict[int, Reason | None] = {}
        """By token, the verdict on that batch of reads and all before it."""
        self._checking_s = self._checked_at = 0.0

    def forget(self) -> None:
        """Look at each file again, but not at a long series of them for each of a program's calls."""
        self._marks.clear()
        rested_s = time.monotonic() - self._checked_at
        if self._checking_s < max(QUICK_SCAN_S, rested_s / REST_FOR_EACH_SCAN):
            self._up_to, self._listings = {}, {}
            self._checking_s, self._checked_at = 0.0, time.monotonic()

    def why_not(self, entry: TaskEntry) -> Reason | None:
        result = entry.result
        assert result
        if (own := result.detail and result.detail.own_files) and (reason := self._check(entry, own)):
            return reason
        if not result.reads:
            return None
        if (latest := self._run_state.reads.get(result.reads)) is None:
            return _UNKNOWN
        began = time.monotonic()
        # The latest are often the call's own, which a call just before it may have made again.
        reason = self._check(entry, latest) if len(latest.stamps) <= _FEW else None
        reason = reason or self._check_back_from(entry, result.reads)
        self._checking_s += time.monotonic() - began
        return reason

    def _check_back_from(self, entry: TaskEntry, token: int) -> Reason | None:
        unchecked = []
        while token and token not in self._up_to:
            if (reads := self._run_state.reads.get(token)) is None:
                self._up_to[token] = _UNKNOWN
            else:
                unchecked.append(reads)
                token = reads.previous
        reason = self._up_to.get(token)
        for reads in reversed(unchecked):
            reason = self._up_to[reads.token] = reason or self._check(entry, reads)
        return reason

    def _check(self, entry: TaskEntry, reads: Reads) -> Reason | None:
        for stamp in reads.stamps:
            if stamp.use is not Use.APPEND:
                path = self._named.place_now(entry, stamp.path)
                if not self._stands(stamp, self._tracker.absolute(path), reads.session):
                    return "a file that it read changed", show_path(path)
        return None

    def _stands(self, stamp: Stamp, path: bytes, session: int) -> bool:
        if stamp.use is Use.LISTING:
            return stamp.mark in self._listings_since(path, session)
        if (now := self._marks.get(path)) is None or not marks.same(stamp.mark, now):
            now = self._marks[path] = marks.of_file(path, stamp.mark) or b""
        if marks.same(stamp.mark, now):
            return True
        # What a later session wrote may be the very input that a call which only reads was waiting for.
        last = self._written.get(path)
        return bool(
            last
            and marks.same(last.mark, now)
            and (last.session == session or stamp.use is Use.WRITE or not now)
        )

    def _listings_since(self, pattern: bytes, session: int) -> set[bytes]:
        """The marks that a listing has had, if the only change is that this session's calls made files."""
        if (pattern, session) not in self._listings:
            made, others = [], []
            for path in self._tracker.wildcards.matches(pattern):
                if (last := self._written.get(path)) and last.session == session:
                    made.append((last.at, path))
                else:
                    others.append(path)
            self._listings[pattern, session] = set(
                marks.of_names_with(others, (path for _, path in sorted(made)))
            )
        return self._listings[pattern, session]

    @functools.cached_property
    def _written(self) -> dict[bytes, Stamp]:
        """How the last call to write each file left it."""
        written: dict[bytes, Stamp] = {}
        for entry in self._run_state.entries:
            if own := entry.result and entry.result.detail and entry.result.detail.own_files:
                for stamp in own.stamps:
                    path = self._tracker.absolute(self._named.place_now(entry, stamp.path))
                    if stamp.use in _WRITES and (path not in written or written[path].at < stamp.at):
                        written[path] = replace(stamp, session=own.session)
        return written


_UNKNOWN = "what it read was not recorded", ""


def without_nodes_own(batches: Iterable[tuple[Reads, float]], project: bytes) -> list[Reads]:
    """Those batches that had files of a worker's own disk, without them. Each comes with its call's start.

    Such a file differs from the one here, although nobody has changed that since.
    """

    def is_shared(stamp: Stamp, began: float) -> bool:
        if stamp.path.startswith(project):
            return True
        is_listing = stamp.use is Use.LISTING
        now = (
            marks.of_names(marks.listed(stamp.path)) if is_listing else marks.of_file(stamp.path, stamp.mark)
        )
        try:
            place = os.path.dirname(stamp.path) if is_listing else stamp.path
            return marks.same(stamp.mark, now or b"") or os.stat(place).st_ctime > began - _CLOCKS_DIFFER_S
        except OSError:
            return False

    corrected = []
    for reads, began in batches:
        if len(shared := [stamp for stamp in reads.stamps if is_shared(stamp, began)]) < len(reads.stamps):
            corrected.append(replace(reads, stamps=shared))
    return corrected
