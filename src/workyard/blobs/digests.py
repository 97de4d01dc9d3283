"""What is in the user's files, read as seldom as is safe. Everything here runs on threads.

A file's *mark* is its size and times, which cost one `stat`. Its *digest* is a hash of its content, and is
remembered for as long as the mark stays the same. A `Stamp` holds both: after `touch ref.fa` the mark
differs, so the file is hashed again, and still matches. A file above HASH_LIMIT is known by its size and time
alone. So is one above LINK_LIMIT, if it was stamped for a task that gets a link to it.
"""

import contextlib
import functools
import os
import secrets
import stat
import struct
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import msgspec
from blake3 import blake3

from workyard.blobs import archive
from workyard.blobs.writer import check_unchanged, name_of
from workyard.model.data import (
    DIGEST_BYTES,
    HASH_LIMIT,
    INLINE_LIMIT,
    LINK_LIMIT,
    RANDOM_NAME_BYTES,
    Blob,
    EntryKind,
    Stamp,
    TreeEntry,
)
from workyard.system.copying import copy_range
from workyard.system.trees import Member, path_of, walk

Value = TypeVar("Value")
_FILE_MARK = struct.Struct("<3q")
_UNREAD_BYTES = _FILE_MARK.size
"""The length of a digest in which sizes and times stand for content that could have been read."""
_COARSE_TICK_S = 2.0
_HASHED_BYTES = 1 << 20
_PLANNED_MEMBERS = 250


class FileState(NamedTuple):
    mark: bytes
    settled: bool
    """False so soon after a change that the next one could get the same time."""
    status: os.stat_result
    members: Sequence[Member] = ()
    """A directory and all that is in it."""


def look(path: bytes) -> FileState:
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return FileState(_file_mark(status), _is_settled(status), status)
    members, pack = walk(path), _FILE_MARK.pack
    marks = [name + b"\0" + pack(one.st_size, one.st_mtime_ns, one.st_ctime_ns) for name, one in members]
    lately = time.time() - 2 * _COARSE_TICK_S
    settled = all(_is_settled(one) for _, one in members if one.st_ctime > lately)
    return FileState(blake3(b"".join(marks)).digest(16), settled, status, members)


def mark_of(path: bytes) -> bytes:
    """Changes whenever the content does. Empty if there is nothing to read."""
    try:
        return look(path).mark
    except OSError:
        return b""


def _file_mark(status: os.stat_result) -> bytes:
    return _FILE_MARK.pack(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _is_small(status: os.stat_result) -> bool:
    """Whether it is a file that is quicker to read than to remember."""
    return stat.S_ISREG(status.st_mode) and status.st_size <= INLINE_LIMIT


def _is_worth_planning(seen: FileState) -> bool:
    """Planned packs have random names, so they are sent again unless they can be remembered."""
    return (
        seen.settled
        and len(seen.members) > 2 * _PLANNED_MEMBERS
        and all(_is_small(status) or stat.S_ISDIR(status.st_mode) for _, status in seen.members)
    )


def _tick_s(status: os.stat_result) -> float:
    return 0.02 if status.st_ctime_ns % 10**9 else _COARSE_TICK_S


def _is_settled(status: os.stat_result) -> bool:
    return abs(time.time() - status.st_ctime) > _tick_s(status)


class Digests:
    """Those of a file or tree, noted as its entries pass so that nothing need be read again."""

    def __init__(self) -> None:
        self.files: dict[bytes, bytes] = {}
        """Of a lone file, or a tree's large files, by relative path."""
        self.small_names: list[bytes] = []
        self.small = blake3()
        """A tree's small files share one hash, which is ten times quicker than one for each."""

    def note(self, entries: list[TreeEntry]) -> None:
        pieces: list[bytes] = []
        file, names = EntryKind.FILE, self.small_names
        for entry in entries:
            if entry.kind is not file:
                continue
            if isinstance(data := entry.data, Blob):
                if len(data.digest) == DIGEST_BYTES:
                    self.files[entry.path] = data.digest[:16]
            elif entry.path:
                names.append(entry.path)
                pieces += b"%d " % len(data), data
            else:
                self.files[b""] = blake3(data).digest(16)
        if pieces:
            self.small.update(b"".join(pieces))


class PackedInput:
    """An input, ready to send. The files that were made for it last as long as it does."""

    def __init__(self, scratch: bytes) -> None:
        self.entries: list[TreeEntry] = []
        self.files: dict[bytes, tuple[Blob, bytes]] = {}
        """By digest, each blob and its path. A user's file is read where it is, and is in no store."""
        self.digests = Digests()
        self._scratch = scratch
        self.unwritten: dict[bytes, Callable[[], list[TreeEntry]]] = {}
        """The planned packs that are still to be read, by name."""
        self._writing = threading.Lock()

    def plan(self, root: bytes, members: Sequence[Member]) -> None:
        """Name the packs of a tree of small files, so that the first can be sent before the last is read."""
        for start in range(0, len(members), _PLANNED_MEMBERS):
            some = members[start : start + _PLANNED_MEMBERS]
            blob = Blob(os.urandom(RANDOM_NAME_BYTES), sum(status.st_size for _, status in some))
            self.unwritten[blob.digest] = functools.partial(
                archive.listing, root, some, archive.describe_file
            )
            self.entries.append(TreeEntry(b"", EntryKind.PACK, 0, self.add(blob, self._new_file())))

    def write(self, digest: bytes) -> None:
        """If it is a planned pack that is not there yet."""
        if digest in self.unwritten:
            with self._writing:
                if read := self.unwritten.get(digest):
                    with open(self.files[digest][1], "wb") as file:
                        file.write(msgspec.msgpack.encode(read()))
                    del self.unwritten[digest]

    def write_rest(self) -> None:
        """While the files are as they were listed. Whoever needs a pack that fails will meet the error."""
        with contextlib.suppress(OSError):
            for digest in list(self.unwritten):
                self.write(digest)

    def add(self, blob: Blob, path: bytes) -> Blob:
        self.files[blob.digest] = blob, path
        return blob

    def keep(self, data: bytes) -> Blob:
        path = self._new_file()
        with open(path, "wb") as file:
            file.write(data)
        return self.add(Blob(archive.digest_of(data), len(data)), path)

    def cut(self, source: bytes, offset: int, length: int) -> None:
        path = self._new_file()
        with open(source, "rb") as whole, open(path, "wb") as piece:
            copy_range(whole.fileno(), piece.fileno(), offset, length)
        self.entries = [TreeEntry(b"", EntryKind.FILE, 0o644, self.add(archive.describe_file(path), path))]

    def _new_file(self) -> bytes:
        os.makedirs(self._scratch, exist_ok=True)
        path = os.path.join(self._scratch, secrets.token_hex(12).encode())
        weakref.finalize(self, _discard, path)
        return path


def _discard(path: bytes) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


class _Memo(Generic[Value]):
    """Values by path, good while its mark stays the same. Threads that want one path share the work."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._known: OrderedDict[bytes, tuple[bytes, Value]] = OrderedDict()
        self._guard = threading.Lock()
        self._locks = [threading.Lock() for _ in range(64)]

    def get(self, path: bytes, seen: FileState, compute: Callable[[], Value]) -> Value:
        with self._locks[hash(path) % len(self._locks)]:
            with self._guard:
                known = self._known.pop(path, None)
            value = known[1] if known and known[0] == seen.mark else compute()
            if seen.settled:
                with self._guard:
                    self._known[path] = seen.mark, value
                    if len(self._known) > self._size:
                        self._known.popitem(last=False)
            return value


def _key(path: bytes, hash_limit: int) -> bytes:
    return b"%d %s" % (hash_limit, path)


class DigestCache:
    def __init__(self, scratch: bytes) -> None:
        self._scratch = scratch
        self._files: _Memo[Blob] = _Memo(100_000)
        self._large: dict[bytes, Stamp] = {}
        """Files above LINK_LIMIT that were hashed anyway, as outputs are. Linked ones can go by that."""
        self._trees: _Memo[bytes] = _Memo(1000)
        self._packed_inputs: _Memo[PackedInput] = _Memo(1000)

    def describe(self, path: bytes, hash_limit: int = HASH_LIMIT) -> Blob:
        seen = look(path)
        if seen.status.st_size <= hash_limit:
            return self._hashed(path, seen)
        if not seen.settled:
            time.sleep(_tick_s(seen.status))
        return Blob(name_of(path, status := os.stat(path)), status.st_size)

    def digest(self, blob: Blob, path: bytes, sealed: bool) -> bytes:
        """Raises OSError or BlobUnavailable."""
        if len(blob.digest) == DIGEST_BYTES:
            return blob.digest
        digest = self._hashed(path, look(path)).digest
        if not sealed:
            check_unchanged(blob.digest, path, os.stat(path))
        return digest

    def packed(
        self,
        path: bytes,
        piece: tuple[int, int] | None,
        seen: FileState,
        hash_limit: int = HASH_LIMIT,
        may_plan: bool = False,
    ) -> PackedInput:
        """With `may_plan`, the caller has a pack written before it reads it, and needs no digests."""
        packed = PackedInput(self._scratch)
        if piece:
            packed.cut(path, *piece)
            return packed

        def pack() -> PackedInput:
            members = seen.members or [(b"", seen.status)]
            if may_plan and _is_worth_planning(seen):
                packed.plan(path, members)
                return packed
            packed.entries = archive.pack(
                path,
                packed.keep,
                lambda file: packed.add(self.describe(file, hash_limit), file),
                members,
                packed.digests.note,
            )
            return packed

        if _is_small(seen.status):
            return pack()
        return self._packed_inputs.get(b"planned " * may_plan + _key(path, hash_limit), seen, pack)

    def stamp(
        self,
        path: bytes,
        shallow: bool = False,
        seen: FileState | None = None,
        known: Digests | None = None,
        hash_limit: int = HASH_LIMIT,
    ) -> Stamp:
        """Raises OSError if `path` cannot be read."""
        if shallow:
            return Stamp(path, _file_mark(os.stat(path)))
        seen, digests = seen or look(path), known or Digests()
        if stat.S_ISDIR(seen.status.st_mode):
            compute = functools.partial(self._tree_digest, path, seen.members, digests, hash_limit)
            return Stamp(path, seen.mark, self._trees.get(_key(path, hash_limit), seen, compute))
        if (
            hash_limit < seen.status.st_size
            and (hashed := self._large.get(path))
            and hashed.mark == seen.mark
        ):
            return hashed
        stamp = Stamp(
            path, seen.mark, self._file_digest(path, seen.status, digests.files.get(b""), hash_limit)
        )
        self._note_if_large(path, stamp, seen.status)
        return stamp

    def _note_if_large(self, path: bytes, stamp: Stamp, status: os.stat_result) -> None:
        if status.st_size > LINK_LIMIT and len(stamp.digest) != _UNREAD_BYTES:
            self._large[path] = Stamp(path, stamp.mark, stamp.digest)

    def stamp_or_absent(self, path: bytes, shallow: bool = False, known: Digests | None = None) -> Stamp:
        try:
            return self.stamp(path, shallow, known=known)
        except OSError:
            return Stamp(path, b"")

    def matches(self, path: bytes, stamp: Stamp, shallow: bool = False) -> bool:
        """Whether `path` holds what was stamped."""
        if shallow:
            return os.path.isdir(path)
        try:
            status = os.stat(path)
            mark = look(path).mark if stat.S_ISDIR(status.st_mode) else _file_mark(status)
            if mark == stamp.mark:
                self._note_if_large(path, stamp, status)
                return True
            hash_limit = LINK_LIMIT if len(stamp.digest) == _UNREAD_BYTES else HASH_LIMIT
            return self.stamp(path, hash_limit=hash_limit).digest == stamp.digest
        except OSError:
            return False

    def _file_digest(
        self, path: bytes, status: os.stat_result, known: bytes | None, hash_limit: int
    ) -> bytes:
        if not stat.S_ISREG(status.st_mode) or status.st_size > hash_limit:
            return _FILE_MARK.pack(status.st_size, status.st_mtime_ns, 0)
        if known:
            return known
        if _is_small(status):
            return blake3(archive.read_small(path, status.st_size)).digest(16)
        return self._hashed(path, FileState(_file_mark(status), _is_settled(status), status)).digest[:16]

    def _hashed(self, path: bytes, seen: FileState) -> Blob:
        return self._files.get(path, seen, lambda: archive.describe_file(path))

    def _tree_digest(self, root: bytes, members: Sequence[Member], known: Digests, hash_limit: int) -> bytes:
        hasher, small = blake3(), []
        for member in members:
            name, status = member
            if _is_small(status):
                small.append(member)
                continue
            hasher.update(name + b"\0")
            if stat.S_ISLNK(status.st_mode):
                hasher.update(os.readlink(path_of(root, name)) + b"\0")
            elif not stat.S_ISDIR(status.st_mode):
                hasher.update(
                    self._file_digest(path_of(root, name), status, known.files.get(name), hash_limit)
                )
        if (names := [name for name, _ in small]) != known.small_names:
            known = Digests()
            for entries, _ in archive.read_tree(root, small, self.describe, _HASHED_BYTES):
                known.note(entries)
        is_unread = any(hash_limit < status.st_size <= HASH_LIMIT for _, status in members)
        whole = blake3(hasher.digest() + known.small.digest() + b"\0".join(names))
        return whole.digest(_UNREAD_BYTES if is_unread else 16)
