"""Note the files that journaled calls open through Python, so that a resume can tell if one has changed.

A call may use what an earlier one read and cached, so it depends on all that its process has read. A result
carries only what is new, as one `Reads` that refers to the one before, and the token of the latest:

    call 1  opens model.pkl    Reads([model.pkl], token=71)             reads=71
    call 2  opens nothing                                               reads=71
    call 3  opens b.csv        Reads([b.csv], token=20, previous=71)    reads=20

A file that a call's own arguments name counts for that call alone, until a second call names it.
"""

import contextlib
import glob
import os
import re
import sys
import threading
import time
from types import FrameType
from typing import Any

from workyard.model.data import Reads, Stamp, Use
from workyard.model.reports import detail_of
from workyard.model.result import Result
from workyard.model.settings import RUNS
from workyard.model.task import Task
from workyard.system import marks
from workyard.worker.task.runner import Execute

# The parts of the standard library that open code, which has an identity of its own.
_LOADERS = frozenset({"importlib", "_frozen_importlib_external", "zipimport", "pkgutil", "linecache"})
_TO_ENTER = os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC
"""So a slot opens its working directory, for each order. That reads nothing, and a look would take 30 µs."""
_NAMED_KEPT = 20_000
_TICK_S = 0.01
"""File times come from a clock that lags by this much."""
_in_library_or_journal = re.compile(
    rb"/(?:site-packages|dist-packages|%b)/" % re.escape(os.fsencode(RUNS))
).search


class OpenedFiles:
    """`private` is the worker's own directory."""

    def __init__(self, private: bytes) -> None:
        self._ignored = os.path.join(private, b""), os.fsencode(os.path.dirname(os.__file__) + "/")
        self._token = 0
        self._spawned_at = 0.0
        self._reported: dict[bytes, bytes] = {}
        self._named_once: dict[bytes, list[Stamp]] = {}
        """By each path that a call named, what it read there."""
        self._read: dict[bytes, bytes] = {}
        self._listed: dict[bytes, bytes] = {}
        self._written: dict[bytes, float] = {}
        self._busy = threading.local()
        self.is_hooked = False
        self.may_have_moved = True
        """Set whenever Python changes the working directory, once it `is_hooked`."""

    def noting(self, execute: Execute) -> Execute:
        """A hook cannot be removed, so none is added until a journaled call comes."""
        if not self.is_hooked:
            self.is_hooked = True
            self._hook()

        def run(task: Task) -> Result:
            self._spawned_at = 0.0
            result = execute(task)
            if self._read or self._written or self._listed or (self._named_once and task.extra):
                self._busy.now = True
                try:
                    self._report(task, result)
                finally:
                    self._busy.now = False
            result.reads = self._token
            return result

        return run

    def _hook(self) -> None:
        busy = self._busy
        handlers = {
            "open": self._on_open,
            "os.listdir": self._on_list,
            "os.scandir": self._on_list,
            "glob.glob/2": self._on_glob,
            "pathlib.Path.glob": lambda path, pattern: self._on_glob(pattern, True, path),
            "pathlib.Path.rglob": lambda path, pattern: self._on_glob(f"**/{pattern}", True, path),
            "os.mkdir": lambda path, mode, directory: self._on_write(path, directory),
            "os.remove": self._on_write,
            "os.rename": self._on_rename,
            "os.system": self._on_spawn,
            "subprocess.Popen": self._on_spawn,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "os.chdir":
                self.may_have_moved = True
            elif event in handlers and not getattr(busy, "now", False):
                busy.now = True
                try:
                    # An error here would be raised in the user's code, whose own call will report a bad path.
                    with contextlib.suppress(OSError, TypeError, ValueError):
                        handlers[event](*arguments)  # type: ignore[operator]
                finally:
                    busy.now = False

        sys.addaudithook(hook)

    def _path(self, given: Any) -> bytes:
        """Empty if it does not count."""
        if isinstance(given, int):
            return b""
        path = os.path.abspath(os.fsencode(given))
        inside = path + b"/"
        is_ignored = inside.startswith(self._ignored) or _in_library_or_journal(inside)
        return path if marks.is_stored(path) and not is_ignored else b""

    def _on_open(self, given: Any, mode: str | None, flags: int) -> None:
        if flags == _TO_ENTER:
            return
        if not (path := self._path(given)) or not _LOADERS.isdisjoint(_library_callers()):
            return
        access = flags & os.O_ACCMODE
        if (
            access != os.O_WRONLY
            and not flags & (os.O_TRUNC | os.O_APPEND)
            and path not in self._written
            and path not in self._read
        ):
            mark = marks.of_file(path, self._reported.get(path, b""), reopen=True)
            if mark is not None:
                self._read[path] = mark
        if access != os.O_RDONLY:
            self._written[path] = time.time()

    def _on_write(self, given: Any, directory: int | None) -> None:
        if directory in (None, -1) and (path := self._path(given)):
            self._written[path] = time.time()

    def _on_rename(self, source: Any, target: Any, source_directory: int, target_directory: int) -> None:
        self._on_write(source, source_directory)
        self._on_write(target, target_directory)

    def _on_spawn(self, *_: object) -> None:
        self._spawned_at = self._spawned_at or time.time()

    def _on_list(self, given: Any) -> None:
        callers = _library_callers()
        # A wildcard has its own event, and depends only on the names that it matches.
        if (
            (path := self._path("." if given is None else given))
            and _LOADERS.isdisjoint(callers)
            and "glob" not in callers
        ):
            self._note_listing(glob.escape(path).rstrip(b"/") + b"/")

    def _on_glob(self, pattern: Any, recursive: bool, root: Any, directory: int | None = None) -> None:
        if directory is None and _LOADERS.isdisjoint(_library_callers()):
            start = glob.escape(os.path.abspath(os.fsencode(root or ".")))
            wanted = os.fsencode(pattern) if recursive else os.fsencode(pattern).replace(b"**", b"*")
            if path := self._path(os.path.join(start, wanted)):
                self._note_listing(path)

    def _note_listing(self, pattern: bytes) -> None:
        if pattern not in self._listed:
            self._listed[pattern] = marks.of_names(marks.listed(pattern))

    def _report(self, task: Task, result: Result) -> None:
        read, listed, written = self._read.copy(), self._listed.copy(), self._written.copy()
        self._read, self._listed, self._written = {}, {}, {}
        own = [
            Stamp(path, marks.of_file(path) or b"", use=Use.WRITE if read.get(path) else Use.APPEND, at=at)
            for path, at in written.items()
        ]
        # What is gone by the end of the call was scratch space.
        stamps = [
            Stamp(path, mark, use=Use.READ)
            for path, mark in read.items()
            if path not in written and (not mark or os.path.exists(path))
        ]
        if self._spawned_at:
            # What was modified after the call started a program is taken for that program's output.
            since_ns = (self._spawned_at - _TICK_S) * 1e9
            made = [one for one in stamps if marks.time_of(one.mark) > since_ns]
            own += [Stamp(one.path, one.mark, use=Use.APPEND, at=time.time()) for one in made]
        stamps += [
            Stamp(pattern, mark, use=Use.LISTING)
            for pattern, mark in listed.items()
            if not marks.size_of(mark) or glob.glob(os.path.dirname(pattern), recursive=True)
        ]
        named = {one for one in task.extra.watched if isinstance(one, bytes)} if task.extra else set()
        shared = []
        for stamp in self._keep_apart(stamps, named, own):
            if self._reported.get(stamp.path) != stamp.mark:
                self._reported[stamp.path] = stamp.mark
                shared.append(stamp)
        if own:
            detail_of(result).own_files = Reads(own)
        if shared:
            previous, self._token = self._token, int.from_bytes(os.urandom(7), "big") + 1
            detail_of(result).new_reads = Reads(shared, self._token, previous)

    def _keep_apart(self, stamps: list[Stamp], named: set[bytes], own: list[Stamp]) -> list[Stamp]:
        """Move to `own` what only this call names. Gives what counts for later calls too."""
        once = self._named_once
        again = named & once.keys()
        shared = [stamp for root in again for stamp in once[root]]
        once.update((root, []) for root in again)
        for stamp in stamps:
            if (root := _root_of(stamp.path, named)) and root not in again:
                own.append(stamp)
                once.setdefault(root, []).append(stamp)
            else:
                shared.append(stamp)
        if len(once) > _NAMED_KEPT:
            self._named_once = dict(list(once.items())[_NAMED_KEPT // 2 :])
        return shared


def _library_callers() -> set[str]:
    """The parts of the standard library by way of which the audited function was reached."""
    callers: set[str] = set()
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    while frame:
        name = str(frame.f_globals.get("__name__")).partition(".")[0]
        if name not in sys.stdlib_module_names:
            break
        # Before Python 3.13, `pathlib` matched wildcards by itself.
        callers.add("glob" if frame.f_code.co_name == "_select_from" else name)
        frame = frame.f_back
    return callers


def _root_of(path: bytes, roots: set[bytes]) -> bytes:
    while path and path not in roots:
        path = path.rpartition(b"/")[0]
    return path
