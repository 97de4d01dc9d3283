"""Turn a file or directory into entries and back. Everything here blocks on the disk."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator

import msgspec
from blake3 import blake3

from workyard.model.data import INLINE_LIMIT, Blob, Data, Entry, Kind
from workyard.model.errors import ProtocolError

_PACK_BYTES = 4 << 20
_READ_BYTES = 1 << 18
_UNSAFE_PARTS = frozenset((b"", b".", b".."))
_decode_pack = msgspec.msgpack.Decoder(list[Entry]).decode

Member = tuple[bytes, bytes, os.stat_result]
"""A relative path, a full path and a status."""


def digest_of(data: bytes | bytearray | memoryview) -> bytes:
    return blake3(data).digest()


def describe_file(path: bytes) -> Blob:
    hasher, size = blake3(), 0
    with open(path, "rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(_READ_BYTES, max(INLINE_LIMIT, os.fstat(file.fileno()).st_size))))
        while count := file.readinto(buffer):
            hasher.update(buffer[:count])
            size += count
    return Blob(hasher.digest(), size, path)


def read_small(path: bytes, size: int) -> bytes:
    """The content of a file that should be of that size, without the buffering that makes `open` slow."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = os.read(descriptor, size + 1)
        return (
            data
            if len(data) == size
            else data + b"".join(iter(lambda: os.read(descriptor, _READ_BYTES), b""))
        )
    finally:
        os.close(descriptor)


def _write_new(path: bytes, mode: int, data: bytes) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def read_data(data: Data) -> bytes:
    """The content, where the manager's paths can be read."""
    if isinstance(data, bytes):
        return data
    with open(data.path, "rb") as file:
        return file.read()


def is_confined(name: bytes) -> bool:
    """Whether a relative name stays under its directory."""
    return b"\0" not in name and _UNSAFE_PARTS.isdisjoint(name.split(b"/"))


def walk(root: bytes) -> Iterator[Member]:
    """Everything at `root`, parents first and in order.

    A link that stays inside the tree is kept as a link. Any other would dangle elsewhere, so it is followed.
    """
    real_root = b""
    pending: list[tuple[bytes, bytes, frozenset[tuple[int, int]]]] = [(b"", root, frozenset())]
    while pending:
        name, path, above = pending.pop()
        status = os.lstat(path) if name else os.stat(path)
        if stat.S_ISLNK(status.st_mode) and os.path.exists(path):
            real_root = real_root or os.path.realpath(root)
            target = os.readlink(path)
            lands = os.path.normpath(os.path.join(os.path.dirname(name), target))
            if not (is_confined(lands) and os.path.realpath(path).startswith(real_root + b"/")):
                followed = os.stat(path)
                status = status if (followed.st_dev, followed.st_ino) in above else followed
        yield name, path, status
        if stat.S_ISDIR(status.st_mode):
            inside = above | {(status.st_dev, status.st_ino)}
            names, paths = name and name + b"/", os.path.join(path, b"")
            pending += [
                (names + child, paths + child, inside) for child in sorted(os.listdir(path), reverse=True)
            ]


def pack(
    root: bytes,
    keep: Callable[[bytes], Blob],
    describe: Callable[[bytes], Blob] = describe_file,
    members: Iterable[Member] = (),
    note: Callable[[Entry], None] = lambda entry: None,
) -> list[Entry]:
    """Entries for `root`, small enough for a message.

    `describe` names a large file by its path, and `keep` stores bytes that need a blob of their own.
    `members` spares walking the tree again, and `note` sees each entry before it is packed.
    """
    packs: list[Entry] = []
    entries: list[Entry] = []
    size = 0
    for name, path, status in members or walk(root):
        entry = _entry(name, path, status, describe)
        note(entry)
        entries.append(entry)
        size += 50 + len(name) + (len(entry.data) if isinstance(entry.data, bytes) else len(path))
        if size > _PACK_BYTES:
            packs.append(Entry(b"", Kind.PACK, 0, keep(msgspec.msgpack.encode(entries))))
            entries, size = [], 0
    if size > INLINE_LIMIT and len(entries) > 1:
        entries = [Entry(b"", Kind.PACK, 0, keep(msgspec.msgpack.encode(entries)))]
    return packs + entries


def _entry(name: bytes, path: bytes, status: os.stat_result, describe: Callable[[bytes], Blob]) -> Entry:
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode):
        return Entry(name, Kind.DIRECTORY, mode)
    if stat.S_ISLNK(status.st_mode):
        return Entry(name, Kind.LINK, mode, os.readlink(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "neither a file nor a directory", os.fsdecode(path))
    if status.st_size <= INLINE_LIMIT:
        return Entry(name, Kind.FILE, mode, read_small(path, status.st_size))
    return Entry(name, Kind.FILE, mode, describe(path))


def expand(entries: Iterable[Entry], read: Callable[[Data], bytes]) -> Iterator[Entry]:
    """The entries with each pack opened. `read` gives a pack's content."""
    for entry in entries:
        if entry.kind is not Kind.PACK:
            yield entry
            continue
        try:
            yield from _decode_pack(read(entry.data))
        except msgspec.DecodeError as error:
            raise ProtocolError(f"a damaged directory listing: {error}") from None


def blobs_in(entries: Iterable[Entry]) -> list[Blob]:
    """The blobs that these entries name directly. Once the packs are at hand, `expand` shows the rest."""
    return [entry.data for entry in entries if isinstance(entry.data, Blob)]


def unpack(entries: Iterable[Entry], root: bytes, place: Callable[[Blob, bytes, int], None]) -> None:
    """Create `root`, which must not exist, from expanded entries that came from the other side.

    `place(blob, path, mode)` creates a large file. Every entry must be new, and lie in a directory
    made here, so that no name and no link leads outside.
    """
    directories: set[bytes] = set()
    for entry in entries:
        if entry.path and not (is_confined(entry.path) and entry.path.rpartition(b"/")[0] in directories):
            raise ProtocolError(f"the path {os.fsdecode(entry.path)!r} leaves its directory")
        path = root + b"/" + entry.path if entry.path else root
        mode = entry.mode & 0o777
        if entry.kind is Kind.DIRECTORY:
            os.mkdir(path, mode | 0o700)
            directories.add(entry.path)
        elif (
            entry.kind is Kind.LINK
            and entry.path
            and isinstance(entry.data, bytes)
            and b"\0" not in entry.data
        ):
            os.symlink(entry.data, path)
        elif entry.kind is not Kind.FILE:
            raise ProtocolError(f"{os.fsdecode(entry.path)!r} cannot be a {entry.kind.name.lower()}")
        elif isinstance(entry.data, bytes):
            _write_new(path, mode, entry.data)
        elif os.path.lexists(path):
            raise ProtocolError(f"{os.fsdecode(entry.path)!r} was sent twice")
        else:
            place(entry.data, path, mode)
