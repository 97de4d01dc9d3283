"""What a workflow's rules put in their output directories, so that nothing else there is ever deleted.

A directory has one note, which lists either what was in it when an attempt began, or what the last attempt
added. With no note, it was not there when the attempt began.

Linux does not say who wrote a file, so what appeared while a rule ran without a sandbox may be the user's. A
rerun or a clean *holds* such files beside the directory. When the rule next succeeds, only those that it has
made again are deleted.
Everything here blocks on the disk.
"""

import contextlib
import functools
import hashlib
import os
import secrets
import shutil
from collections.abc import Container, Iterable
from typing import Literal

import msgspec

from workyard.journal.checksums import Damaged, encode_note, read_note
from workyard.model.errors import say
from workyard.model.units import show_path

_ITSELF = b""
_KEY_LENGTH = 32
HELD_PREFIX = b".workyard-earlier-"


class _Note(msgspec.Struct):
    names: set[bytes]
    is_open: bool
    """Whether an attempt began and has not ended. If so `names` were there before, else it made them."""
    version: Literal[1] = 1
    in_doubt: bool = True
    """Whether some of what the attempt is said to have made may be the user's."""


def is_directory(path: bytes) -> bool:
    # Asking for access first spares an exception for each of a million absent files.
    return os.access(path + b"/", os.F_OK) and not os.path.islink(path)


def _directories_in(parent: bytes) -> set[bytes] | None:
    """None if it cannot be listed. One listing is quicker than a look at each of many outputs."""
    try:
        with os.scandir(parent + b"/") as entries:
            return {b".", b"..", *(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))}
    except OSError:
        return None


def _listing(path: bytes) -> set[bytes]:
    """Each name starts with a slash, but for the directory's own. No link is followed."""
    return {_ITSELF} | {
        parent[len(path) :] + b"/" + name
        for parent, directories, files in os.walk(path)
        for name in (*directories, *files)
    }


def _take(path: bytes, names: Iterable[bytes], target: bytes = b"") -> None:
    """Delete these, or move them to `target`. A directory goes only once it is empty."""
    for name in sorted(names, reverse=True):
        if is_directory(path + name):
            with contextlib.suppress(OSError):
                os.rmdir(path + name)
        elif target:
            os.makedirs(os.path.dirname(target + name), exist_ok=True)
            shutil.move(os.fsdecode(path + name), os.fsdecode(target + name))
        else:
            os.unlink(path + name)


def _is_file_changed_since(path: bytes, time_ns: int) -> bool:
    return not is_directory(path) and os.lstat(path).st_ctime_ns > time_ns


def project_of(directory: bytes) -> bytes:
    """The working directory of the run that has these notes. Paths count from it, so that it can be moved."""
    return directory.rsplit(b"/", 3)[0] + b"/"


def _beside(path: bytes) -> bytes:
    return path + b".replaced-" + secrets.token_hex(3).encode()


def held_in(path: bytes) -> bytes:
    parent, slash, name = path.rpartition(b"/")
    return parent + slash + HELD_PREFIX + name


def _move_held_inside(source: bytes, target: bytes) -> None:
    """Move what is held for the outputs that lie inside a directory, and nothing else."""
    _take(source, [name for name in _listing(source) if b"/" + HELD_PREFIX in name], target)


def hold_inner(path: bytes) -> None:
    """So that a directory can go although files are held inside it. `release_held` puts them back."""
    _move_held_inside(path, held_in(path))


def release_held(path: bytes) -> bytes:
    """The rule has succeeded. Returns where the held files are that it did not make again, if any."""
    if not is_directory(held := held_in(path)):
        return b""
    if is_directory(path):
        _move_held_inside(held, path)
    _take(held, [name for name in _listing(held) if not name or os.path.lexists(path + name)])
    if not os.path.exists(held):
        return b""
    os.rename(held, aside := _beside(path))
    return aside


class OutputOwners:
    """The notes in `directory`, which is inside a run's. Paths are absolute."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._running = directory + b"/running"
        self._listed = directory + b"/outputs"

    def open_run(self, outputs: Iterable[bytes], doubtful: Container[bytes] = ()) -> None:
        """Take directories that have no note for the user's, unless a run may have left them so."""
        for directory in (os.path.dirname(self._directory), self._directory):
            os.makedirs(directory, 0o700, exist_ok=True)
        noted = {name for name in os.listdir(self._directory) if len(name) == _KEY_LENGTH}
        was_killed = os.path.exists(self._running)
        directories_in = functools.cache(_directories_in)
        for path in outputs:
            has_note = bool(noted) and self._key(path) in noted
            parent, _, name = path.rpartition(b"/")
            if ((known := directories_in(parent)) is not None and name not in known) or not is_directory(
                path
            ):
                if has_note:
                    self._forget(path)
            elif not has_note:
                self._save(path, _Note(set(), is_open=was_killed or path in doubtful))
        with open(self._running, "wb"):
            pass

    def newly_listed(self, names: list[bytes]) -> list[bytes]:
        """Those outputs that no earlier run was told of by `note_listed`."""
        with open(self._listed, "ab+") as file:
            file.seek(0)
            known = set(file.read().split(b"\0"))
        return [name for name in names if name not in known]

    def note_listed(self, names: list[bytes]) -> None:
        with open(self._listed, "ab") as file:
            file.write(b"\0".join([b"", *names]))

    def close_run(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._running)

    def begin_attempt(self, path: bytes, *, shared: bool, keep_edits: bool = False) -> bytes:
        """Clear a directory, unless other rules write in it. Returns where any files were set aside."""
        note, aside = self._load(path), b""
        if not shared:
            aside = self.discard(path, keep_edits=keep_edits)
            # The rule made this directory, and may insist on making it again.
            if not note.is_open and _ITSELF in note.names and is_directory(path):
                aside = aside or _beside(path)
                os.makedirs(aside, exist_ok=True)
                _take(path, _listing(path), aside)
        if is_directory(path):
            own = note.names if shared and not note.is_open else set()
            self._save(path, _Note(_listing(path) - own, is_open=True))
        else:
            self._forget(path)
        return aside

    def end_attempt(self, path: bytes, *, in_doubt: bool = False) -> None:
        if is_directory(path) and (note := self._load(path)).is_open:
            self._save(path, _Note(_listing(path) - note.names, is_open=False, in_doubt=in_doubt))

    def discard(self, path: bytes, *, keep_edits: bool = False, force: bool = False) -> bytes:
        """As `clear`, but without `force` it holds the files if any of them may be the user's."""
        holds = self._load(path).in_doubt and not force
        return self.clear(path, held_in(path) if holds else b"", keep_edits=keep_edits)

    def clear(self, path: bytes, target: bytes = b"", *, keep_edits: bool = False) -> bytes:
        """Delete what the rule made in a directory, or move it to `target`.

        What appeared since an attempt that was cut off may be anyone's. It is set aside: returns where.
        With `keep_edits`, so is what has changed since the last attempt ended.
        """
        note, present = self._load(path), _listing(path)
        aside = _beside(path)
        if note.is_open:
            _take(path, present - note.names, aside)
            self._save(path, _Note(set(), is_open=False))
        else:
            own, edited = present & note.names, set[bytes]()
            if keep_edits:
                ended_ns = os.stat(self._file(path)).st_mtime_ns
                edited = {name for name in own if _is_file_changed_since(path + name, ended_ns)}
            _take(path, edited, aside)
            _take(path, own - edited, target)
        return aside if os.path.exists(aside) else b""

    def _key(self, path: bytes) -> bytes:
        digest = hashlib.sha256(path.removeprefix(project_of(self._directory)))
        return digest.hexdigest()[:_KEY_LENGTH].encode()

    def _file(self, path: bytes) -> bytes:
        return os.path.join(self._directory, self._key(path))

    def _load(self, path: bytes) -> _Note:
        try:
            return read_note(self._file(path), _Note)
        except FileNotFoundError:
            return _Note(set(), is_open=True)
        except Damaged as error:
            say(f"{error}, so what is in {show_path(path)} will be set aside, and not deleted")
            self._forget(path)
            return _Note(set(), is_open=True)

    def _save(self, path: bytes, note: _Note) -> None:
        with open(self._file(path), "wb") as file:
            file.write(encode_note(note))

    def _forget(self, path: bytes) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._file(path))
