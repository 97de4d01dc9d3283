"""Decide which commands read and wrote each file, from events that do not say which process caused them.

A file that is read counts for every command that was running, unless another command names it. Even then it
counts if it was ever read while nobody named it, or was read more often than the files of like commands.

A write is the run's own work, unless this is the user's host and the file was there before, and has been read
twice as often as its readers could have rewritten it. That is how an edit to a file of settings looks.

Events are numbered, and each file keeps the numbers of its latest. So an event costs the same however many
commands are running.
"""

import glob
import itertools
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from workyard.model.data import Opened, Stamp, Use
from workyard.system import marks

MOST_STAMPS = 2000
"""For one command. Any other file is stood for by its directory."""
_FILES_KEPT = 20_000
_NEW_FILES_AT_ONCE = 300
"""In one directory. A command can open files faster than they can be looked at, and events would be lost."""
_TICK_S = 0.01
"""File times come from a clock that lags by this much."""
_compiled = re.compile(rb"(.*/)__pycache__/([^./]+)\.[^/]+\.pyc(\.\d+)?").fullmatch


def source_of(path: bytes) -> bytes:
    """Python opens only a module's compiled copy, while that is up to date."""
    found = _compiled(path) if b"/__pycache__/" in path else None
    return found[1] + found[2] + b".py" if found else path


@dataclass(eq=False, slots=True)
class Command:
    named: dict[bytes, bytes]
    """From the real path to the one that it was given as."""
    programs: frozenset[bytes]
    """Empty if it is not watched."""
    roots: set[bytes] = field(default_factory=set)
    """The directories that are watched for it, with those below them."""
    is_beside_user: bool = True
    first: int = 0
    """The number of the last event before it."""
    began: float = 0.0
    reads: Counter[bytes] = field(default_factory=Counter)
    """Of the files that it names."""
    has_gaps: bool = False
    is_partial: bool = False


@dataclass(eq=False, slots=True)
class _File:
    versions: dict[bytes, int] = field(default_factory=dict)
    """Each mark that it was opened with. These numbers and those below are of the latest such event."""
    touched: int = 0
    read: int = 0
    read_while_named: int = 0
    namer: Command | None = None
    is_shared: bool = False
    """It was read while several commands named it."""
    held: int = 0
    """It was open for writing too, as a database is, and was left as it was."""
    changed: int = 0
    written: int = 0
    """That change, if it is taken for the run's own."""
    left: bytes = b""
    """Its mark after that write."""
    is_reported: bool = False
    is_made: bool = False
    """It was written before anything had read it."""
    reads: int = 0
    writes: int = 0
    rewrites: int = 0
    """The writes that came straight after a read, while the reader may still have been running."""
    was_just_read: bool = False
    opened_after: float = 0.0
    digested: bytes = b""


class Ledger:
    """`digest` gives a file's whole mark, `aliases` its other paths, and `names` the mark of a listing."""

    def __init__(
        self,
        digest: Callable[[bytes], bytes],
        aliases: Callable[[bytes], Iterator[bytes]],
        names: Callable[[bytes, bytes], bytes],
    ) -> None:
        self._digest, self._aliases, self._names = digest, aliases, names
        self._number = 0
        self._files: dict[bytes, _File] = {}
        """The one that was touched last comes last."""
        self._namers: dict[bytes, dict[Command, None]] = {}
        self._listed: dict[bytes, int] = {}
        self._new_files: dict[bytes, int] = {}
        self._passed_over: dict[bytes, int] = {}
        self._read_in: dict[bytes, int] = {}
        """By directory: how many new files this batch has opened, and when one that has no entry was last
        opened, and last read."""
        self._busy_since = self._after = 0.0
        self.running: set[Command] = set()
        """The commands that are watched."""

    def begin(self, command: Command) -> None:
        command.first, command.began = self._number, time.time()
        for path in command.named:
            self._namers.setdefault(path, {})[command] = None
        if command.programs:
            self._busy_since = self._busy_since if self.running else command.began - _TICK_S
            self.running.add(command)

    def drop(self, command: Command) -> None:
        self.running.discard(command)
        for path in command.named:
            del self._namers[path][command]
            if not self._namers[path]:
                del self._namers[path]

    def forget_if_idle(self) -> None:
        if not self.running:
            for table in (self._files, self._listed, self._passed_over, self._read_in):
                table.clear()

    def on_lost_events(self) -> None:
        for command in self.running:
            command.has_gaps = True

    def begin_batch(self, after: float) -> None:
        """`after` is a time before the events that follow."""
        self._after = after
        self._new_files.clear()

    def on_open(self, path: bytes) -> None:
        if path not in self._files:
            directory = path.rpartition(b"/")[0]
            self._new_files[directory] = count = self._new_files.get(directory, 0) + 1
            if count > _NEW_FILES_AT_ONCE:
                self._passed_over[directory] = self._number = self._number + 1
                return
        if mark := marks.of_status(path):
            file = self._touch(path)
            file.versions[mark], file.opened_after = self._number, self._after

    def on_read(self, path: bytes) -> None:
        """It was closed, and had been open only for reading."""
        if path not in self._files:
            if number := self._passed_over.get(directory := path.rpartition(b"/")[0]):
                self._read_in[directory] = number
            return
        file = self._touch(path)
        # One that is still being written is somebody's output, however often the user looks at it.
        if file.versions and marks.time_of(next(reversed(file.versions))) < self._busy_since * 1e9:
            file.reads, file.was_just_read = file.reads + 1, True
        namers = self._namers_of(path)
        file.is_shared |= len(namers) > 1
        for namer in namers if len(namers) == 1 else ():
            namer.reads[path] += 1
        if namers and not file.read:
            file.read_while_named, file.namer = self._number, next(iter(namers))
        else:
            file.read = self._number

    def on_listed(self, directory: bytes) -> None:
        if len(self._listed) >= _FILES_KEPT:
            self._listed.clear()
        self._listed[directory] = self._number = self._number + 1

    def on_write(self, path: bytes, *, was_open: bool) -> None:
        """It was closed after being open for writing, or else moved or deleted."""
        mark, is_known = marks.of_status(path), path in self._files
        file = self._touch(path)
        if was_open and mark in file.versions and marks.time_of(mark) < (file.opened_after - _TICK_S) * 1e9:
            file.held = self._number if marks.size_of(mark) else 0
            return
        if not mark and file.written and not file.is_reported and not file.reads:
            del self._files[path]  # It was scratch space.
            return
        file.changed, file.left, file.is_reported = self._number, mark, False
        # An editor may move the old file away before it writes the new one, so a deletion settles nothing.
        file.written = self._number if not mark or self._is_runs_own_write(file) else 0
        if mark and file.written:
            file.versions = {mark: self._number} if is_known else {}

    def _is_runs_own_write(self, file: _File) -> bool:
        file.is_made |= not (file.read or file.read_while_named or file.held)
        if file.is_made or not any(command.is_beside_user for command in self.running):
            return True
        last_read = max(file.read, file.read_while_named)
        is_by_reader = file.was_just_read and any(command.first < last_read for command in self.running)
        file.writes, file.rewrites, file.was_just_read = file.writes + 1, file.rewrites + is_by_reader, False
        return file.reads < 2 * file.rewrites or file.writes > 2 * file.reads

    def end(self, command: Command) -> Opened:
        opened = Opened(has_gaps=command.has_gaps, is_partial=command.is_partial)
        arguments = (count for path, count in command.reads.items() if path not in command.programs)
        usual, now, first = min(arguments, default=None), time.time(), command.first
        directories = {path for path, number in self._read_in.items() if number > first}
        touched = itertools.takewhile(lambda item: item[1].touched > first, reversed(self._files.items()))
        for path, file in reversed(list(touched)):
            is_read = file.read > first
            if not is_read and file.read_while_named > first and (namer := file.namer) and usual:
                is_read = namer.programs == command.programs and namer.reads[path] > usual
            if (is_read or file.held > first) and not _is_among(path, command.named):
                use = Use.READ if is_read and file.written <= first else Use.ARGUMENT
                if len(opened.read) < MOST_STAMPS:
                    opened.read += self._stamps(path, file, use, first)
                else:
                    directories.add(os.path.dirname(path))
            if path in command.named and path not in command.programs and _was_only_read(file, first):
                opened.only_read.append(command.named[path])
            if file.written > first and self._is_worth_reporting(path, file, len(opened.written)):
                file.is_reported = True
                opened.written += [
                    Stamp(name, file.left, use=Use.APPEND, at=now) for name in (path, *self._aliases(path))
                ]
        opened.read += [
            Stamp(path, b"", use=Use.PATTERN, at=command.began)
            for path in directories
            if not _is_among(path, command.named)
        ]
        opened.read += self._listings(command, opened.read)
        self.drop(command)
        return opened

    def _listings(self, command: Command, read: list[Stamp]) -> list[Stamp]:
        """If it listed a directory and read `a.csv` there, it depends on which names match `*.csv`.

        Python lists each directory that it imports from, which says nothing about the data there.
        """
        kinds = {
            (os.path.dirname(one.path), os.path.splitext(one.path)[1]) for one in read if one.use is Use.READ
        }
        for_imports = {path for path, suffix in kinds if suffix == b".py"} | command.roots
        return [
            Stamp(
                pattern := glob.escape(path) + b"/*" + glob.escape(suffix),
                self._names(path, pattern),
                use=Use.LISTING,
            )
            for path, suffix in kinds
            if self._listed.get(path, 0) > command.first and path not in for_imports
        ]

    def _is_worth_reporting(self, path: bytes, file: _File, reported: int) -> bool:
        """A write matters only to commands that read the file, which may be on other workers."""
        if file.read or file.held:
            return True
        return not file.is_reported and reported < MOST_STAMPS and path not in self._namers

    def _stamps(self, path: bytes, file: _File, use: Use, first: int) -> Iterator[Stamp]:
        for mark, number in file.versions.items():
            if number > first:
                if not file.digested.startswith(mark) and marks.counts_by_content(mark):
                    file.digested = self._digest(path)
                whole = file.digested if file.digested.startswith(mark) else mark
                yield from (Stamp(name, whole, use=use) for name in (path, *self._aliases(path)))

    def _namers_of(self, path: bytes) -> dict[Command, None]:
        while path and path not in self._namers:
            path = path.rpartition(b"/")[0]
        return self._namers.get(path, {})

    def _touch(self, path: bytes) -> _File:
        if len(self._files) >= _FILES_KEPT:
            self._forget_oldest()
        file = self._files.pop(path) if path in self._files else _File()
        self._files[path] = file
        file.touched = self._number = self._number + 1
        return file

    def _forget_oldest(self) -> None:
        """But not the first that running commands have read, which tend to be their settings and code."""
        first, kept = min(command.first for command in self.running), 0
        for path, file in list(itertools.islice(self._files.items(), _FILES_KEPT // 2)):
            # One that is only open so far may yet turn out to have been read.
            if file.touched > first and (file.read or not (file.written or file.read_while_named)):
                if (kept := kept + 1) <= MOST_STAMPS:
                    continue
                directory = os.path.dirname(path)
                self._read_in[directory] = max(file.touched, self._read_in.get(directory, 0))
            del self._files[path]


def _was_only_read(file: _File, first: int) -> bool:
    """For a command that names it. One that is alone with its file may read it often, and then rewrite it."""
    is_doubted = file.is_shared and not file.written
    return max(file.read, file.read_while_named) > first >= file.held and (
        file.changed <= first or is_doubted
    )


def _is_among(path: bytes, named: Container[bytes]) -> bool:
    """Whether it is one of these, or in one."""
    while path and path not in named:
        path = path.rpartition(b"/")[0]
    return bool(path)
