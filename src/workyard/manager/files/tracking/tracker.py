"""Look at what tasks name, as their attempts begin and end. `tracked` has the theory."""

import contextlib
import functools
import os
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from blake3 import blake3
from msgspec.structs import replace

from workyard.manager.files.tracking.tracked import Actor, Start, Tracked
from workyard.manager.files.tracking.wildcards import Wildcards
from workyard.model.data import Change, FileHistory, Named, Stamp, Use
from workyard.model.task import Spec, Task
from workyard.system import marks
from workyard.system.trees import likely_paths

Key = tuple[bytes, Use]
_IDLE_KEPT = 10_000
_SETS = (Use.PATTERN, Use.GROUP, Use.FILES)


class _Hold(NamedTuple):
    tracked: Tracked
    actor: Actor
    start: Start


def named_by(task: Task) -> list[Named]:
    watched = task.extra.watched if task.extra else ()
    return [Named(one) if isinstance(one, bytes) else one for one in watched]


def key_of(stored: bytes, use: Use) -> Key:
    return stored, use if use in _SETS else Use.ARGUMENT


def kind_of(spec: Spec, named: Iterable[Named]) -> int:
    """The same for tasks that run the same code, from one run of a program to the next."""
    code = [os.path.basename(one.path) for one in named if one.use is Use.PROGRAM]
    return zlib.crc32(b"\0".join([spec.category.encode(), *code])) << 4


class Tracker:
    """Any thread may call it. Paths under `project`, which holds the journals, are stored relative to it."""

    def __init__(self, project: bytes, histories: dict[Key, FileHistory], clock: Callable[[], float]) -> None:
        self.session = 0
        """The run's newest."""
        self.base = os.path.join(project, b"")
        self.wildcards = Wildcards()
        self._clock = clock
        self._histories = histories
        self._lock = threading.Lock()
        self._tracked: dict[Key, Tracked] = {}
        self._idle: OrderedDict[Key, None] = OrderedDict()
        self._unsettled = {key for key, history in histories.items() if history.open}
        self._revised: dict[Key, FileHistory] = {}
        self._attempts: dict[int, tuple[list[_Hold], list[Stamp]]] = {}
        self._inherited: dict[int, list[Stamp]] = {}
        self._groups: dict[bytes, Sequence[bytes]] = {}
        self._group_names: dict[int, bytes] = {}

    def begin(self, spec: Spec, task: Task) -> list[Stamp]:
        """How an attempt finds what it names."""
        named = named_by(task)
        kind, holds = kind_of(spec, named), []
        variables = [
            Stamp(one.path, one.digest, use=one.use, at=self._clock())
            for one in named
            if one.use is Use.VARIABLE
        ]
        for one in named:
            if one.use is not Use.VARIABLE:
                tracked, actor = self._take(self._key(spec, one)), Actor(kind + one.use, one.use)
                with tracked.lock:
                    holds.append(_Hold(tracked, actor, tracked.begin(actor, self.session, self._clock())))
                    self._publish(tracked)
        self.abandon(task.id)
        self._attempts[task.id] = holds, variables
        return [
            *variables,
            *(self._stamp(hold, hold.start.mark, Change.NONE, hold.start.at) for hold in holds),
        ]

    def expect(self, task: Task, stamps: list[Stamp]) -> None:
        """An earlier manager began this attempt, and journaled these stamps."""
        self._inherited[task.id] = stamps

    def _take_over(self, spec: Spec, task: Task, stamps: list[Stamp]) -> tuple[list[_Hold], list[Stamp]]:
        kind, holds = kind_of(spec, named_by(task)), []
        for stamp in stamps:
            if stamp.use is not Use.VARIABLE:
                tracked, actor = (
                    self._take(self._key(spec, Named(stamp.path, stamp.use))),
                    Actor(kind + stamp.use, stamp.use),
                )
                with tracked.lock:
                    tracked.mark = stamp.mark if tracked.mark is None else tracked.mark
                    tracked.count_running(actor, 1)
                holds.append(_Hold(tracked, actor, Start(stamp.mark, 0, stamp.at)))
        return holds, [stamp for stamp in stamps if stamp.use is Use.VARIABLE]

    def end(self, spec: Spec, task: Task, succeeded: bool) -> list[Stamp]:
        """What a resume must check, if the attempt succeeded."""
        inherited = self._inherited.pop(task.id, [])
        begun = self._attempts.pop(task.id, None)
        holds, stamps = begun or self._take_over(spec, task, inherited)
        for output in (task.extra and task.extra.outputs) or ():
            self._note_write(self.stored(output.path), Actor(kind_of(spec, ()), Use.ARGUMENT))
        # A wildcard may match a file that the attempt has made.
        for hold in sorted(holds, key=lambda hold: hold.actor.use is Use.PATTERN):
            tracked, actor, start = hold
            if not actor.may_write and start.mark:
                # As the attempt found it, so that an edit while it ran is noticed.
                stamps.append(self._stamp(hold, start.mark, Change.NONE, start.at))
            else:
                with tracked.lock:
                    now = self._clock()
                    change = tracked.end(actor, start, succeeded, self.session, now)
                    if start.mark or tracked.mark:
                        stamps.append(self._stamp(hold, tracked.mark or b"", change, now))
                    self._publish(tracked)
                if change and actor.use not in _SETS:
                    self._note_write(tracked.key[0], actor)
            self._put_back(tracked)
        return stamps if succeeded else []

    @property
    def has_attempts(self) -> bool:
        return bool(self._attempts)

    @property
    def is_unsettled(self) -> bool:
        return bool(self._unsettled)

    def has_begun(self, task_id: int) -> bool:
        return task_id in self._attempts

    def abandon(self, task_id: int) -> None:
        """The attempt, if there is one, has ended unseen or may even go on."""
        holds, _ = self._attempts.pop(task_id, ([], []))
        for tracked, actor, _ in holds:
            with tracked.lock:
                if actor.may_write:
                    tracked.cut_in = self.session
                tracked.count_running(actor, -1)
                self._publish(tracked)
            self._put_back(tracked)

    def settle(self) -> None:
        """A session is over. Take a last look at what its tasks may have written."""
        for key in list(self._unsettled):
            with self._using(key) as tracked:
                tracked.look(self.session, self._clock(), force=True)
                if tracked.cut_in != self.session:
                    tracked.cut_in = None
                tracked.note_if_open()

    def look_to_judge(self, key: Key) -> Tracked:
        with self._using(key) as tracked:
            tracked.look_to_judge(self.session, self._clock())
        return tracked

    def is_unchanged(self, stamp: Stamp) -> bool:
        """For a stamp that `begin` gave. This look counts for no history."""
        key = key_of(stamp.path, stamp.use)
        mark = marks.of_file(self.absolute(stamp.path), stamp.mark) if key[1] is Use.ARGUMENT else None
        return marks.same(stamp.mark, self._scan(key) if mark is None else mark)

    def take_revised(self) -> list[FileHistory]:
        """What the journal lacks."""
        if not self._revised:
            return []
        with self._lock:
            revised, self._revised = self._revised, {}
        return list(revised.values())

    @contextlib.contextmanager
    def _using(self, key: Key) -> Iterator[Tracked]:
        tracked = self._take(key)
        try:
            with tracked.lock:
                yield tracked
                self._publish(tracked)
        finally:
            self._put_back(tracked)

    def stored(self, path: bytes) -> bytes:
        return path.removeprefix(self.base)

    def absolute(self, stored: bytes) -> bytes:
        return stored if stored.startswith(b"/") else self.base + stored

    def add_group(self, name: bytes, members: Callable[[], Sequence[bytes]]) -> None:
        if name not in self._groups:
            self._groups[name] = members()

    def members(self, key: Key) -> Sequence[bytes]:
        path, use = key
        if use is Use.GROUP:
            return self._groups.get(path, ())
        if use is Use.FILES:
            directory, *names = self.absolute(path).split(b"\0")
            return [name if name[:1] == b"/" else directory + name for name in likely_paths(directory, names)]
        return self.wildcards.matches(self.absolute(path)) if use is Use.PATTERN else [self.absolute(path)]

    def _key(self, spec: Spec, named: Named) -> Key:
        if named.use is Use.GROUP:
            return self._name_group(spec), Use.GROUP
        return key_of(self.stored(named.path), named.use)

    def _name_group(self, spec: Spec) -> bytes:
        if spec.id not in self._group_names:
            name = blake3(b"\0".join(map(self.stored, spec.watched))).hexdigest(8).encode()
            self.add_group(name, lambda: spec.watched)
            self._group_names[spec.id] = name
        return self._group_names[spec.id]

    def _scan(self, key: Key) -> bytes:
        return marks.of_trees(self.members(key), self.base)

    def _stamp(self, hold: _Hold, mark: bytes, change: Change, at: float) -> Stamp:
        return Stamp(hold.tracked.key[0], mark, b"", hold.actor.use, change, at, self.session)

    def _note_write(self, path: bytes, actor: Actor) -> None:
        """A directory that another task named has changed with it."""
        self.wildcards.note_made(self.absolute(path))
        while path := path.rpartition(b"/")[0]:
            if tracked := self._tracked.get((path, Use.ARGUMENT)):
                tracked.unlooked.add(actor._replace(use=Use.ARGUMENT))
                self._unsettled.add(tracked.key)

    def _publish(self, tracked: Tracked) -> None:
        key, history = tracked.key, tracked.history
        # Most files that are made are one task's output, and its own stamp says all there is to say.
        is_needed = history and (history.first != b"" or tracked.is_shared or key in self._histories)
        if tracked.unlooked or (is_needed and history and history.open):
            self._unsettled.add(key)
        elif self._unsettled:
            self._unsettled.discard(key)
        if history and is_needed and tracked.revised:
            tracked.revised = False
            copy = replace(history, tallies={kind: replace(one) for kind, one in history.tallies.items()})
            with self._lock:
                self._histories[key], self._revised[key] = history, copy

    def _take(self, key: Key) -> Tracked:
        with self._lock:
            if (tracked := self._tracked.get(key)) is None:
                scan = functools.partial(self._scan, key)
                tracked = self._tracked[key] = Tracked(
                    key, self.absolute(key[0]), scan, self._histories.get(key)
                )
            elif not tracked.users:
                self._idle.pop(key, None)
            tracked.users += 1
            return tracked

    def _put_back(self, tracked: Tracked) -> None:
        with self._lock:
            tracked.users -= 1
            if not (tracked.users or tracked.is_dear or tracked.unlooked):
                self._idle[tracked.key] = None
                if len(self._idle) > _IDLE_KEPT:
                    del self._tracked[self._idle.popitem(last=False)[0]]
