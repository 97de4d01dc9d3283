"""Large inputs that a sandbox links to, because this node sees the submitter's own file.

The manager names such a file by its path, size and times (`blobs.writer.name_of`). Whoever gets the same
name from that path has the same file. Any other worker fetches the blob as usual.

A link has two dangers, and both are looked for once the task has ended. The task may have written through
it, which the file's status shows. Or a program such as `tar` may have taken the link for the file. So the
link leads through a second one, whose access time shows whether it was ever followed:

    sandbox/ref.fa -> slot/links/0-SIZE-TIME -> /project/ref.fa

Everything here blocks on the disk.
"""

import contextlib
import os
from collections.abc import Callable, Iterable

from workyard.blobs.writer import name_of
from workyard.model.data import FILE_NAME_BYTES, Blob, Data
from workyard.model.reports import detail_of, fail, show_names
from workyard.model.result import Outcome, Result
from workyard.model.task import Input
from workyard.system.nfs import revalidate
from workyard.system.trees import path_of
from workyard.worker.machine import disk

_COPY_INSTEAD = "With --copy-inputs, each rule gets copies."


def visible_status(file: Input, member: bytes, blob: Blob) -> os.stat_result | None:
    """That of one of an input's files, if it can be read here as the manager found it."""
    if len(blob.digest) != FILE_NAME_BYTES or not file.path or file.shallow:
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


class LinkedInputs:
    """Those of one task at a time. The second links are in `directory`, where they outlast a killed slot."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._input_names: dict[bytes, bytes] = {}
        """By second link."""
        self._shows_access = False

    def clear(self) -> None:
        if self._input_names:
            disk.remove(self._directory)
            self._input_names = {}

    def add(self, file: Input, member: bytes, blob: Blob, path: bytes) -> bool:
        """Make `path` a link, if the file is visible."""
        if not (status := visible_status(file, member, blob)):
            return False
        second = b"%s/%d-%s" % (self._directory, len(self._input_names), _mark(status))
        self._input_names[second] = file.name
        os.makedirs(self._directory, exist_ok=True)
        os.symlink(path_of(file.path, member), second)
        os.symlink(second, path)
        # A filesystem may be mounted to record no access.
        _forget_access(second)
        os.stat(path)
        self._shows_access = _was_followed(second)
        _forget_access(second)
        return True

    def original(self, target: bytes) -> bytes:
        """The file that a link with this target leads to, if it is one of these. Else empty."""
        return os.readlink(target) if target in self._input_names else b""

    def check(self, result: Result) -> None:
        names = self._input_names
        unread = set(names.values()) - {name for second, name in names.items() if _was_followed(second)}
        seconds = os.listdir(self._directory) if os.access(self._directory, os.F_OK) else []
        originals = {os.readlink(self._directory + b"/" + name): name.partition(b"-")[2] for name in seconds}
        if changed := [os.path.normpath(path) for path, mark in originals.items() if _mark_now(path) != mark]:
            fail(
                result,
                Outcome.INPUT_MISSING,
                f"its input {show_names(changed)} changed while it ran",
                "A large input is a link to the original, so this rule or another may have written to that. "
                f"Check the file before you go on. {_COPY_INSTEAD}",
            )
        elif unread and result.outcome is Outcome.EXIT:
            note = f"{show_names(list(unread))} was a link, which some programs refuse. {_COPY_INSTEAD}"
            detail_of(result).message += f"\n{note}"
        elif unread and self._shows_access and not result.outcome:
            detail_of(result).warning = (
                f"it never read through its link to {show_names(list(unread))}. The like of tar and find "
                f"take a link for the file, unless given -h or -L. {_COPY_INSTEAD}"
            )


def _forget_access(link: bytes) -> None:
    os.utime(link, (0, 0), follow_symlinks=False)


def _was_followed(link: bytes) -> bool:
    return os.lstat(link).st_atime > 0


def _mark(status: os.stat_result) -> bytes:
    return b"%d-%d" % (status.st_size, status.st_mtime_ns)


def _mark_now(path: bytes) -> bytes:
    revalidate(path)
    try:
        return _mark(os.stat(path))
    except OSError:
        return b""
