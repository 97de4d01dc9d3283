"""Check what an earlier task named against what is there now. This reads files, so it runs on a thread."""

import functools
import os
from collections.abc import Sequence

from msgspec.structs import replace

from workyard.journal.run_state import RunState
from workyard.journal.task_table import TaskEntry
from workyard.manager.files.tracking.tracked import Tracked
from workyard.manager.files.tracking.tracker import Key, Tracker, key_of, kind_of, named_by
from workyard.model.data import Change, Named, Stamp, Use
from workyard.model.task import Task
from workyard.model.units import show_path
from workyard.system import marks

Reason = tuple[str, str]
"""Why a task runs again, and the file or variable at fault."""


def stamps_at_start(entry: TaskEntry) -> list[Stamp]:
    inputs = (entry.task.extra and entry.task.extra.inputs) or ()
    return (entry.inputs or [])[sum(bool(given.path) for given in inputs) :]


def _stamps_at_end(entry: TaskEntry) -> list[Stamp]:
    return (entry.files or [])[len((entry.task.extra and entry.task.extra.outputs) or ()) :]


class NamedFiles:
    def __init__(self, run_state: RunState, tracker: Tracker) -> None:
        self._run_state, self._tracker = run_state, tracker
        self._looked_at: dict[Key, Tracked] = {}
        self._bases: dict[int, bytes] = {}
        self._newest: dict[Key, bytes] = {}

    def forget(self) -> None:
        """Look at each file again."""
        self._looked_at.clear()

    def why_not(self, entry: TaskEntry, task: Task) -> Reason | None:
        """`task` is the submission that `entry` might answer. An unfinished attempt goes by how it began."""
        stamps = _stamps_at_end(entry) if entry.result else stamps_at_start(entry)
        if not stamps:
            return None
        named, written = named_by(task), _only_written(entry)
        for stamp in stamps:
            if stamp.use is Use.VARIABLE:
                continue
            # An unfinished attempt may itself have written a file that its script mentions.
            if entry.result or (stamp.mark and stamp.use not in (Use.WRITE, Use.APPEND, Use.MENTION)):
                if written and self._tracker.absolute(stamp.path) in written:
                    continue
                if reason := self._check(
                    entry, stamp if stamp.at else self._from_old_journal(entry, stamp), named
                ):
                    return reason
        return _changed_variable(stamps, named) if stamps[0].at else None  # 0.1.0 noted no variables.

    def place_now(self, entry: TaskEntry, path: bytes, named: Sequence[Named] = ()) -> bytes:
        """Where a journaled path is, as the tracker stores it. The run may have been moved or copied."""
        tracker, spec_id = self._tracker, entry.spec.id
        if spec_id not in self._bases:
            directory = os.fsencode(self._run_state.directories.get(spec_id, ""))
            self._bases[spec_id] = os.path.join(os.path.dirname(os.path.dirname(directory)), b"")
        if (base := self._bases[spec_id]) in (tracker.base, b""):
            return tracker.stored(path)
        then = os.path.join(base, path)
        return tracker.stored(then) if any(one.path == then for one in named) else then.removeprefix(base)

    def _check(self, entry: TaskEntry, stamp: Stamp, named: list[Named]) -> Reason | None:
        tracker = self._tracker
        path = self.place_now(entry, stamp.path, named)
        if stamp.use is Use.GROUP:
            tracker.add_group(
                path, lambda: [tracker.absolute(self.place_now(entry, one)) for one in entry.spec.watched]
            )
        if stamp.use is Use.PROGRAM and Named(tracker.absolute(path), Use.PROGRAM) not in named:
            # PATH or HOME may now lead to a copy of it.
            namesakes = [one.path for one in named if os.path.basename(one.path) == os.path.basename(path)]
            if not namesakes:
                return "a program is no longer found", show_path(path)
            path = tracker.stored(namesakes[0])
        key = key_of(path, stamp.use)
        if (tracked := self._looked_at.get(key)) is None:
            tracked = self._looked_at[key] = tracker.look_to_judge(key)
        if stamp.mark == tracked.mark and stamp.change is not Change.REWRITTEN:
            return None
        with tracked.lock:
            if tracked.still_is(stamp, kind_of(entry.spec, named_by(entry.task)) + stamp.use):
                return None
        reason = "a file that it names changed" if tracked.mark else "a file that it names is missing"
        if stamp.use is Use.FILES:
            names = path.split(b"\0")[1:]
            return reason, f"among {show_path(names[0])} to {show_path(names[-1])}"
        return reason, show_path(self._newest_in(key) if stamp.use is Use.GROUP else path)

    def _newest_in(self, key: Key) -> bytes:
        if key not in self._newest:
            members = self._tracker.members(key)
            missing = [path for path in members if not os.path.exists(path)]
            times = ((status.st_ctime, path) for path, status in marks.entries_under(members))
            self._newest[key] = self._tracker.stored(missing[0] if missing else max(times)[1])
        return self._newest[key]

    def _from_old_journal(self, entry: TaskEntry, stamp: Stamp) -> Stamp:
        """0.1.0 kept no histories. A file that tasks changed must be as the last of them left it."""
        if not entry.result or stamp in stamps_at_start(entry):
            return stamp
        return replace(stamp, mark=self._last_written[stamp.path], change=Change.GREW)

    @functools.cached_property
    def _last_written(self) -> dict[bytes, bytes]:
        last: dict[bytes, bytes] = {}
        for entry in self._run_state.entries:
            for stamp in set(_stamps_at_end(entry)).difference(stamps_at_start(entry)):
                if not stamp.at:
                    last[stamp.path] = max(stamp.mark, last.get(stamp.path, b""), key=marks.time_of)
        return last


def _changed_variable(stamps: list[Stamp], named: list[Named]) -> Reason | None:
    then = {(stamp.path, stamp.mark) for stamp in stamps if stamp.use is Use.VARIABLE}
    now = {(one.path, one.digest) for one in named if one.use is Use.VARIABLE}
    return ("a variable changed", f"${max(then ^ now)[0].decode()}") if then != now else None


def _only_written(entry: TaskEntry) -> set[bytes]:
    """The files that a call was seen to write, and not to read."""
    own = entry.result and entry.result.detail and entry.result.detail.own_files
    if not own:
        return set()
    read = {stamp.path for stamp in own.stamps if stamp.use is not Use.APPEND}
    return {stamp.path for stamp in own.stamps} - read
