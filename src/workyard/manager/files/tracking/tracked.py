"""One file, directory or wildcard that tasks name, and who changed it.

The kernel does not say which process wrote a file. So the manager looks before and after each task, and
puts a change down to the tasks that were running and could have made it. An unbroken series of such changes
is a `FileHistory`. Any other change is the user's, and ends the series.

    res.tsv    m0 ──a──> m1 ──b──> m2 ──user──> m3

At m2, task a is reused, since a history leads from its m1 to there. At m3, neither task is.

That alone would take the user's edit of a settings file, in the middle of a run, for a task's. So a history
also counts what each kind of task was seen to do. If they mostly left the file alone, it is their input.

A directory may hold a million files, so it is looked at for a twentieth of the time at most. A task that ends
between two looks is taken to have done what the last one of its kind did.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from workyard.model.data import Change, FileHistory, Stamp, Tally, Use
from workyard.system import marks

REST_FOR_EACH_SCAN = 20
QUICK_SCAN_S = 0.002
_WRITES = (Use.WRITE, Use.APPEND)


class Actor(NamedTuple):
    """Tasks that run the same code, and name a path in the same way."""

    kind: int
    use: Use

    @property
    def may_write(self) -> bool:
        return self.use not in (Use.READ, Use.PROGRAM)


class Start(NamedTuple):
    """How an attempt found the path."""

    mark: bytes
    rewrites: int
    at: float


@dataclass(eq=False, slots=True)
class Tracked:
    """Hold `lock` to call a method. `session` is always the run's newest."""

    key: tuple[bytes, Use]
    path: bytes
    scan: Callable[[], bytes]
    """Gives the mark, if this is more than one file."""
    history: FileHistory | None
    mark: bytes | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)
    users: int = 0
    """Attempts and threads that refer to this."""
    revised: bool = False
    """The journal lacks the history as it now is."""
    cut_in: int | None = None
    """The session in which an attempt that could write here last ended unseen."""
    unlooked: set[Actor] = field(default_factory=set)
    """Those that may have written since the last look, and have ended. Adding one needs no lock."""
    _running: dict[Actor, int] = field(default_factory=dict)
    _tallies: dict[int, Tally] = field(default_factory=dict)
    _habits: dict[Actor, Change | None] = field(default_factory=dict)
    _attempts: int = 0
    _rewrites: int = 0
    _session: int = -1
    _scan_s: float = 0.0
    _rest_until: float = 0.0

    def __post_init__(self) -> None:
        if history := self.history:
            self.mark, self._tallies = b"" if history.gone else history.last, history.tallies
            self.cut_in = -1 if history.open else None

    @property
    def is_shared(self) -> bool:
        return self._attempts > 1

    @property
    def is_dear(self) -> bool:
        """Whether looking takes long enough to be worth remembering."""
        return self._scan_s >= QUICK_SCAN_S

    def begin(self, actor: Actor, session: int, now: float) -> Start:
        self._enter(session)
        self.look(session, now, force=actor not in self._habits)
        self._habits.setdefault(actor, None)
        self._attempts += 1
        self.count_running(actor, 1)
        return Start(self.mark or b"", self._rewrites, now)

    def count_running(self, actor: Actor, more: int) -> None:
        if actor.may_write:
            self._running[actor] = self._running.get(actor, 0) + more
            if not self._running[actor]:
                del self._running[actor]
        self.note_if_open()

    def end(self, actor: Actor, start: Start, succeeded: bool, session: int, now: float) -> Change:
        change = self._habits.get(actor)
        if self.look(session, now, force=change is None, reopen=True) or change is None:
            if marks.same(start.mark, self.mark or b""):
                change = Change.NONE
            else:
                change = Change.GREW if start.rewrites == self._rewrites else Change.REWRITTEN
            if succeeded:
                self._habits[actor] = change
                if not change and start.mark and actor.use not in _WRITES:
                    self._tallies.setdefault(actor.kind, Tally()).spared += 1
                    self.revised = bool(self.history)
        else:
            self.unlooked.add(actor)
        self.count_running(actor, -1)
        return change

    def look_to_judge(self, session: int, now: float) -> None:
        self.look(session, now, force=session != self._session or not self.is_dear)
        self._enter(session)

    def look(self, session: int, now: float, *, force: bool, reopen: bool = False) -> bool:
        """False if it is too soon to scan again."""
        if not force and time.monotonic() < self._rest_until:
            return False
        old, ended, self.unlooked = self.mark, self.unlooked, set()
        new = marks.of_file(self.path, old or b"", reopen=reopen) if self.key[1] is Use.ARGUMENT else None
        if new is None:
            began, new = time.monotonic(), self.scan()
            self._scan_s = time.monotonic() - began
            self._rest_until = began + (1 + REST_FOR_EACH_SCAN) * self._scan_s
        self.mark = new
        if old is not None and not marks.same(old, new):
            self._explain(old, new, {*self._running, *ended, *self.unlooked.copy()}, session, now)
        return True

    def note_if_open(self) -> None:
        is_open = bool(self._running or self.unlooked or self.cut_in is not None)
        if self.history and self.history.open != is_open:
            self.history.open, self.revised = is_open, True

    def _enter(self, session: int) -> None:
        if session != self._session:
            self._session, self._habits = session, {}

    def _explain(self, old: bytes, new: bytes, actors: set[Actor], session: int, now: float) -> None:
        history = self.history
        if history and not _ends_at(history, old):
            history = None
        grew = marks.grew(self.path, old, new)
        if actors:
            grew = grew and not (old and any(actor.use is Use.WRITE for actor in actors))
            self._add_change(history, actors, old, new, grew, session, now)
        elif history and self.cut_in is not None and (grew or _is_more_of_the_same(history, new)):
            history.last, history.gone, self.revised = new, False, True
        else:
            self._tallies = {}
            if self.history:
                self.cut_in = None
                self.note_if_open()
        self._rewrites += not grew

    def _add_change(
        self,
        history: FileHistory | None,
        actors: set[Actor],
        old: bytes,
        new: bytes,
        grew: bool,
        session: int,
        now: float,
    ) -> None:
        if history is None:
            history = FileHistory(*self.key, old, old, now, session, self._tallies)
        elif new and session != history.session and not (grew and old):
            makers = {kind for kind, tally in history.tallies.items() if tally.grew or tally.rewrote}
            if makers != {actor.kind for actor in actors}:
                # An early step runs again, and undoes what the later ones did to the file.
                self._tallies = {}
                history = FileHistory(*self.key, None, old, now, session, self._tallies)
        history.gone, history.open = not new, True
        if new:
            history.last, history.session = new, session
        for actor in [actor for actor in actors if actor.use in _WRITES] or actors:
            tally = history.tallies.setdefault(actor.kind, Tally())
            tally.grew, tally.rewrote = tally.grew + grew, tally.rewrote + (not grew)
        self.history, self.revised = history, True

    def still_is(self, stamp: Stamp, kind: int) -> bool:
        """Whether it is as a task left it, but for what the run itself has done since."""
        history, now = self.history, self.mark or b""
        doubted = bool(history and _was_likely_the_user(history, kind))
        if doubted and stamp.change is Change.REWRITTEN:
            return False
        if marks.same(stamp.mark, now):
            return True
        is_written = stamp.change or (history and history.session == stamp.session)
        if stamp.use is Use.MENTION and is_written and not doubted:
            return True  # It is a log or an output.
        if history is None or not _ends_at(history, now):
            return stamp.use is Use.APPEND and bool(now)
        if history.gone and marks.same(stamp.mark, history.last):
            return True
        if stamp.at < history.since and not (history.first and marks.same(stamp.mark, history.first)):
            return stamp.use is Use.APPEND and bool(now) and history.first != b""
        # What a later session wrote may be the very input that a task which only reads was waiting for.
        return (
            bool(stamp.change) or stamp.use in _WRITES or (history.session == stamp.session and not doubted)
        )


def _ends_at(history: FileHistory, mark: bytes) -> bool:
    return not mark if history.gone else marks.same(history.last, mark)


def _is_more_of_the_same(history: FileHistory, new: bytes) -> bool:
    """Whether attempts that were cut short, and that do not just add to the file, could have left this."""
    rewritten = marks.is_tree(new) or any(tally.rewrote for tally in history.tallies.values())
    return rewritten and marks.size_of(new) >= marks.size_of(history.last)


def _was_likely_the_user(history: FileHistory, kind: int) -> bool:
    tally = history.tallies.get(kind)
    if tally is None or history.first == b"":
        return False
    # A file that keeps growing is a log or a table, however few of the tasks add to it.
    is_log = tally.grew > 1 and not marks.is_tree(history.last)
    return tally.spared >= tally.rewrote + (0 if is_log else tally.grew) > 0
