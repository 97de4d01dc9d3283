"""The directories that are watched: some roots, and those below them, nearest first. All paths are real."""

import contextlib
import errno
import os
import stat
import time
from collections import deque
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from workyard.system import inotify

MOST_BELOW_A_ROOT = 10_000
_LONGEST_WALK_S = 3.0
_REST_FOR_EACH_WALK, _LEAST_REST_S = 200, 1.0
"""A directory that another host has made raises no event, so a root is walked again from time to time."""
_ENTRIES_FOR_LINKS = 2000
"""In a larger directory, the rest are read only to find the directories among them."""
_MASK = (
    inotify.OPEN
    | inotify.CLOSE_NOWRITE
    | inotify.CLOSE_WRITE
    | inotify.CREATE
    | inotify.DELETE
    | inotify.MOVED_FROM
    | inotify.MOVED_TO
)
_SYSTEM = (b"/usr/", b"/bin/", b"/sbin/", b"/lib/", b"/lib64/", b"/etc/", b"/proc/", b"/sys/")
_LIBRARIES = (b"site-packages", b"dist-packages", b"node_modules")
_SIGNS_OF_AN_ENVIRONMENT = (b"/pyvenv.cfg", b"/conda-meta")


@dataclass
class Root:
    numbers: set[int] = field(default_factory=set)
    """Of its watches."""
    due: float = 0.0
    is_partial: bool = False


class Directories:
    """`private` is the worker's own directory.

    A walk calls `between` often, and `announce` with each directory that it is about to list.
    """

    def __init__(
        self,
        events: inotify.Inotify,
        private: bytes,
        between: Callable[[], None],
        announce: Callable[[bytes], None],
    ) -> None:
        self._events, self._private, self._between, self._announce = events, private, between, announce
        self._most = min(MOST_BELOW_A_ROOT, inotify.most_watches() // 4)
        self._roots: dict[bytes, Root] = {}
        self._links: dict[bytes, set[bytes]] = {}
        """By what they lead to."""
        self.paths: dict[int, bytes] = {}
        """By the watch's number, with a slash at the end."""

    def expire(self) -> None:
        self._links.clear()
        for root in self._roots.values():
            root.due = 0.0

    def watch(self, path: bytes, *, is_library: bool = False) -> Root:
        """Raises OSError if the user has no watch left."""
        root = self._roots.get(path) or self._roots.setdefault(path, Root())
        if (began := time.monotonic()) >= root.due:
            root.numbers, root.is_partial = set(), False
            if not is_library or _is_own(path):
                self._walk(root, path)
            root.due = began + max(_LEAST_REST_S, _REST_FOR_EACH_WALK * (time.monotonic() - began))
        return root

    def add_new(self, parent: int, path: bytes) -> None:
        """A directory has appeared in a watched one."""
        if _may_hold_inputs(os.path.basename(path)):
            for root in [root for root in self._roots.values() if parent in root.numbers]:
                self._walk(root, path)

    def forget(self, number: int) -> None:
        """A watched directory is gone."""
        if gone := self.paths.pop(number, None):
            for path, root in self._roots.items():
                root.numbers.discard(number)
                if path == gone[:-1]:
                    root.due = 0.0

    @property
    def is_crowded(self) -> bool:
        return len(self.paths) > 2 * self._most or len(self._roots) > 1000

    def keep_only(self, wanted: Container[bytes]) -> None:
        self._roots = {path: root for path, root in self._roots.items() if path in wanted}
        for number in set(self.paths).difference(*(root.numbers for root in self._roots.values())):
            self._events.unwatch(number)
            del self.paths[number]

    def aliases(self, path: bytes) -> Iterator[bytes]:
        """The paths that lead to a file through a link, which may one day lead elsewhere."""
        above = path if self._links else b""
        while above:
            yield from (link + path[len(above) :] for link in self._links.get(above, ()))
            above = above.rpartition(b"/")[0]

    def _walk(self, root: Root, start: bytes) -> None:
        pending, entered = deque([(start, True)]), set()
        until = time.monotonic() + _LONGEST_WALK_S
        while pending:
            if len(root.numbers) >= self._most or time.monotonic() > until:
                root.is_partial = True
                return
            path, is_deep = pending.popleft()
            if (path, is_deep) in entered or path == self._private or (path + b"/").startswith(_SYSTEM):
                continue
            entered.add((path, is_deep))
            if path != start and _is_environment(path):
                continue
            try:
                number = self._events.watch(path, _MASK)
                self.paths[number] = os.path.join(path, b"")
                root.numbers.add(number)
                if is_deep:
                    pending += self._below(root, path, until)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.ENOMEM):
                    raise
            self._between()

    def _below(self, root: Root, path: bytes, until: float) -> Iterator[tuple[bytes, bool]]:
        """Each directory to watch for this one's sake, and whether to watch those below it too."""
        status = os.stat(path)
        if status.st_mode & stat.S_ISVTX or path == b"/":
            return  # Everybody's files are below it.
        # Most filesystems count a directory's own directories among its links. The others say 1.
        unfound = status.st_nlink - 2 if status.st_nlink > 1 else 1 << 62
        self._announce(path)
        with os.scandir(path) as entries:
            for count, entry in enumerate(entries, 1):
                if entry.is_dir(follow_symlinks=False):
                    unfound -= 1
                    if _may_hold_inputs(entry.name):
                        yield entry.path, True
                elif entry.is_symlink():
                    target = os.path.realpath(entry.path)
                    if not os.path.isdir(target):
                        self._links.setdefault(target, set()).add(entry.path)
                        yield os.path.dirname(target), False
                    elif _may_hold_inputs(entry.name) and not path.startswith(os.path.join(target, b"")):
                        self._links.setdefault(target, set()).add(entry.path)
                        yield target, True
                if count >= _ENTRIES_FOR_LINKS and unfound <= 0:
                    return
                if not count % 1000:
                    self._between()
                    if time.monotonic() > until:
                        root.is_partial = True
                        return


def _may_hold_inputs(name: bytes) -> bool:
    """Hidden directories hold journals, caches and the state of other tools."""
    return name[:1] != b"." and name not in _LIBRARIES


def _is_environment(path: bytes) -> bool:
    return any(os.access(path + sign, os.F_OK) for sign in _SIGNS_OF_AN_ENVIRONMENT)


def _is_own(path: bytes) -> bool:
    """Whether a directory of programs or libraries is the user's work, and no part of an installation."""
    parent, name = os.path.split(path)
    with contextlib.suppress(OSError):
        is_installed = _is_environment(path) or (name in (b"bin", b"lib") and _is_environment(parent))
        return os.access(path, os.W_OK) and _may_hold_inputs(name) and not is_installed
    return False
