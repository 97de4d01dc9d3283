"""Large inputs that a sandbox links to, because this node sees the submitter's own file.

The manager names such a file by its path, size and times (`blobs.writer.name_of`). Whoever gets the same
name from that path has the same file. Any other worker fetches the blob as usual.

A file that the task could change is copied from that path instead, unless the user asked for links: `cp -r`
copies a link, and an edit of that copy would reach the original.

A link has two dangers, and both are looked for once the task has ended. The file may have changed,
which its status shows. Or a program such as `tar` may have taken the link for the file, and then the task
runs again with a copy. To see that, the link leads through a second one:

    sandbox/ref.fa -> slot/links/0-SIZE-TIME -> /project/ref.fa

Following the first link sets the access times of both, and reading its target sets only its own.

Everything here blocks on the disk.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from workyard.blobs.writer import name_of
from workyard.model.data import FILE_NAME_BYTES, Blob, Data
from workyard.model.errors import WorkyardError
from workyard.model.reports import fail, show_names
from workyard.model.result import Outcome, Result
from workyard.model.task import Input
from workyard.system.nfs import revalidate
from workyard.system.trees import path_of
from workyard.worker.machine import disk

_FAR_FUTURE = 2**31 - 1
_CLOCK_SLACK_NS = 50_000_000
"""The kernel may stamp one link from a fine clock, and the next from one that is some ticks behind."""


def visible_status(file: Input, member: bytes, blob: Blob) -> os.stat_result | None:
    """That of one of an input's files, if it can be read here as the manager found it."""
    if len(blob.digest) != FILE_NAME_BYTES or not file.path or file.shallow or file.copied:
        return None
    path = path_of(file.path, member)
    for look_again in (False, True):
        if look_again:
            revalidate(path)
        with contextlib.suppress(OSError):
            if name_of(path, status := os.stat(path)) == blob.digest and os.access(path, os.R_OK):
                return status
    return None


def visible_blobs(files: Iterable[Input], read: Callable[[Data], bytes] | None) -> set[Blob]:
    from workyard.blobs import archive

    return {
        entry.data
        for file in files
        for entry in (archive.expand(file.entries, read) if read else file.entries)
        if isinstance(entry.data, Blob) and visible_status(file, entry.path, entry.data)
    }


def could_change(path: bytes, status: os.stat_result) -> bool:
    """A file's owner can always make it writable."""
    return status.st_uid == os.geteuid() or os.access(path, os.W_OK)


def _copy(file: Input, member: bytes, blob: Blob, path: bytes, mode: int) -> None:
    original, room = path_of(file.path, member), os.statvfs(os.path.dirname(path))
    if blob.size > room.f_bavail * room.f_frsize:
        raise WorkyardError(
            f"the worker's disk has no room for a copy of {show_names([original])}. "
            "Give --link-inputs or --in-place"
        )
    disk.copy_file(original, path, mode)
    if not visible_status(file, member, blob):
        raise WorkyardError(f"its input {show_names([original])} changed while it was copied")


class _Link(NamedTuple):
    path: bytes
    input_name: bytes


class LinkedInputs:
    """Those of one task at a time. The second links are in `directory`, where they outlast a killed slot."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._links: dict[bytes, _Link] = {}
        """By second link."""
        self._count = 0

    def __bool__(self) -> bool:
        return bool(self._links)

    def clear(self) -> None:
        if self._count:
            disk.remove(self._directory)
            self._links, self._count = {}, 0

    def add(
        self, file: Input, member: bytes, blob: Blob, path: bytes, mode: int, even_writable: bool
    ) -> bool:
        """Make `path` a link or a copy, if the file is visible. A disk with no access times gets a copy."""
        if not (status := visible_status(file, member, blob)):
            return False
        if not even_writable and could_change(path_of(file.path, member), status):
            _copy(file, member, blob, path, mode)
            return True
        second = b"%s/%d-%s" % (self._directory, self._count, _mark(status))
        self._count += 1
        os.makedirs(self._directory, exist_ok=True)
        os.symlink(path_of(file.path, member), second)
        _forget_access(second)
        os.stat(second)
        if _accessed_ns(second):
            _forget_access(second)
            os.symlink(second, path)
            _forget_access(path)
            self._links[second] = _Link(path, file.name)
        else:
            _copy(file, member, blob, path, mode)
        return True

    def original(self, target: bytes) -> bytes:
        """The file that a link with this target leads to, if it is one of these. Else empty."""
        return os.readlink(target) if target in self._links else b""

    def in_doubt(self, made: Iterable[bytes]) -> list[bytes]:
        """The inputs whose links may have been taken for files. Ask before anything else reads them.

        `made` has the paths of the files that the task has made.
        """
        links = self._links
        followed = {link.input_name for second, link in links.items() if _accessed_ns(second)}
        copied = {
            second
            for second, link in links.items()
            if _accessed_ns(link.path) > _accessed_ns(second) + _CLOCK_SLACK_NS
        }
        # Following a link afterwards hides that its target was read.
        copied.update(target for path in made for target in _links_in_archive(path))
        return sorted(
            {name for second, (_, name) in links.items() if name not in followed or second in copied}
        )

    def check_unchanged(self, result: Result) -> None:
        seconds = os.listdir(self._directory) if os.access(self._directory, os.F_OK) else []
        originals = {os.readlink(self._directory + b"/" + name): name.partition(b"-")[2] for name in seconds}
        if changed := [os.path.normpath(path) for path, mark in originals.items() if _mark_now(path) != mark]:
            fail(
                result,
                Outcome.INPUT_MISSING,
                f"its input {show_names(changed)} changed while it ran",
                "A large input is a link to the original, so this rule or another may have written to that. "
                "Check the file before you go on. With --copy-inputs, each rule gets copies.",
            )


def _forget_access(link: bytes) -> None:
    # Under `relatime`, every access is recorded only while the modification time is later.
    os.utime(link, (0, _FAR_FUTURE), follow_symlinks=False)


def _accessed_ns(link: bytes) -> int:
    """0 if it was never read, or is a link no longer."""
    try:
        status = os.lstat(link)
    except OSError:
        return 0
    return status.st_atime_ns if stat.S_ISLNK(status.st_mode) else 0


def _links_in_archive(path: bytes) -> list[bytes]:
    """The targets of the symbolic links in a tar file. Any other file has none."""
    import tarfile

    # Each decompressor has errors of its own.
    with contextlib.suppress(Exception), tarfile.open(path) as archive:
        return [os.fsencode(member.linkname) for member in archive if member.issym()]
    return []


def _mark(status: os.stat_result) -> bytes:
    return b"%d-%d" % (status.st_size, status.st_mtime_ns)


def _mark_now(path: bytes) -> bytes:
    revalidate(path)
    try:
        return _mark(os.stat(path))
    except OSError:
        return b""
