"""Turn a file or directory into entries and back. Everything here blocks on the disk."""

import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from blake3 import blake3

from workyard.blobs.small_files import SmallFiles
from workyard.model.data import INLINE_LIMIT, Blob, Data, EntryKind, TreeEntry
from workyard.model.errors import ProtocolError
from workyard.system.trees import UNSAFE_PARTS, Member, path_of, walk

_PACK_BYTES = 1 << 20
"""So a pack is hashed from the processor's cache. A file took 6.2 µs to pack with this, and 7.9 with 4 MB."""
_READ_BYTES = 1 << 18
_SELF_CONTAINED = 1
"""The mode of a pack in which no entry names a blob."""
_decode_pack = msgspec.msgpack.Decoder(list[TreeEntry]).decode


def digest_of(data: bytes | bytearray | memoryview) -> bytes:
    return blake3(data).digest()


def describe_file(path: bytes) -> Blob:
    size = hash_file(path, (hasher := blake3()).update)
    return Blob(hasher.digest(), size)


def hash_file(path: bytes, update: Callable[[memoryview], object]) -> int:
    """Give `update` the file's content, a piece at a time, and return its size."""
    size = 0
    with open(path, "rb", buffering=0) as file:
        buffer = memoryview(bytearray(min(_READ_BYTES, max(INLINE_LIMIT, os.fstat(file.fileno()).st_size))))
        while count := file.readinto(buffer):
            update(buffer[:count])
            size += count
    return size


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


def pack(
    root: bytes,
    keep: Callable[[bytes], Blob],
    describe: Callable[[bytes], Blob] = describe_file,
    members: Sequence[Member] = (),
    note: Callable[[list[TreeEntry]], None] = lambda entries: None,
) -> list[TreeEntry]:
    """Entries for `root`, small enough for a message.

    `describe` names a large file by its path, and `keep` stores bytes that need a blob of their own.
    `members` spares walking the tree again, and `note` sees the entries before they are packed.
    """
    packed: list[TreeEntry] = []
    for entries, size in read_tree(root, members or walk(root), describe, _PACK_BYTES):
        note(entries)
        if size > INLINE_LIMIT and len(entries) > 1:
            mode = 0 if blobs_in(entries) else _SELF_CONTAINED
            entries = [TreeEntry(b"", EntryKind.PACK, mode, keep(msgspec.msgpack.encode(entries)))]
        packed += entries
    return packed


def read_tree(
    root: bytes, members: Sequence[Member], describe: Callable[[bytes], Blob], batch_bytes: int
) -> Iterator[tuple[list[TreeEntry], int]]:
    """The entries of these members of `root` in batches, each with its rough size when encoded."""
    entries: list[TreeEntry] = []
    size, file, inside = 0, EntryKind.FILE, root + b"/"
    for name, status in members:
        path, mode, length = inside + name if name else root, status.st_mode, status.st_size
        if length <= INLINE_LIMIT and stat.S_ISREG(mode):
            entries.append(TreeEntry(name, file, mode & 0o777, data := read_small(path, length)))
        else:
            entries.append(entry := _entry(name, path, mode, describe))
            data = entry.data if isinstance(entry.data, bytes) else entry.data.digest
        size += 50 + len(name) + len(data)
        if size > batch_bytes:
            yield entries, size
            entries, size = [], 0
    if entries:
        yield entries, size


def listing(root: bytes, members: Sequence[Member], describe: Callable[[bytes], Blob]) -> list[TreeEntry]:
    """All the entries, with no packs."""
    return [entry for entries, _ in read_tree(root, members, describe, _PACK_BYTES) for entry in entries]


def _entry(name: bytes, path: bytes, mode: int, describe: Callable[[bytes], Blob]) -> TreeEntry:
    """For anything but a small file."""
    if stat.S_ISDIR(mode):
        return TreeEntry(name, EntryKind.DIRECTORY, mode & 0o777)
    if stat.S_ISLNK(mode):
        return TreeEntry(name, EntryKind.LINK, mode & 0o777, os.readlink(path))
    if not stat.S_ISREG(mode):
        raise OSError(0, "neither a file nor a directory", os.fsdecode(path))
    return TreeEntry(name, EntryKind.FILE, mode & 0o777, describe(path))


def batches(entries: Iterable[TreeEntry], read: Callable[[Data], bytes]) -> Iterator[list[TreeEntry]]:
    """The entries with each pack opened, a pack at a time. `read` gives a pack's content."""
    for are_packs, run in itertools.groupby(entries, lambda entry: entry.kind is EntryKind.PACK):
        alike = list(run)
        try:
            yield from (_decode_pack(read(entry.data)) for entry in alike) if are_packs else [alike]
        except msgspec.DecodeError as error:
            raise ProtocolError(f"a damaged directory listing: {error}") from None


def expand(entries: Iterable[TreeEntry], read: Callable[[Data], bytes]) -> Iterator[TreeEntry]:
    return itertools.chain.from_iterable(batches(entries, read))


def hides_blobs(entry: TreeEntry) -> bool:
    """Whether it is a pack that must be opened to learn of further blobs."""
    return entry.kind is EntryKind.PACK and entry.mode != _SELF_CONTAINED


def blobs_in(entries: Iterable[TreeEntry]) -> list[Blob]:
    """The blobs that these entries name directly. Once the packs are at hand, `expand` shows the rest."""
    return [entry.data for entry in entries if isinstance(entry.data, Blob)]


def unpack(
    entries: Iterable[TreeEntry],
    root: bytes,
    place: Callable[[Blob, bytes, int], object],
    made: set[bytes] | None = None,
) -> None:
    """Create `root`, which must not exist, from expanded entries that came from the other side.

    `place(blob, path, mode)` creates a large file. Every entry must be new, and lie in a directory
    made here, so that no name and no link leads outside. Calls that share `made` build one tree in parts.
    """
    prefixes = set() if made is None else made
    file, small_files = EntryKind.FILE, SmallFiles()
    for entry in entries:
        name, data, mode = entry.path, entry.data, entry.mode & 0o777
        cut = name.rfind(b"/") + 1
        if name and (name[:cut] not in prefixes or name[cut:] in UNSAFE_PARTS or 0 in name):
            raise ProtocolError(f"the path {os.fsdecode(name)!r} leaves its directory")
        path = path_of(root, name)
        if entry.kind is file and isinstance(data, bytes):
            small_files.add(path, mode, data)
        elif entry.kind is EntryKind.DIRECTORY:
            os.mkdir(path, mode | 0o700)
            prefixes.add(name and name + b"/")
        elif entry.kind is EntryKind.LINK and name and isinstance(data, bytes) and 0 not in data:
            os.symlink(data, path)
        elif entry.kind is not file or isinstance(data, bytes):
            raise ProtocolError(f"{os.fsdecode(name)!r} cannot be a {entry.kind.name.lower()}")
        else:
            small_files.flush()
            if os.path.lexists(path):
                raise ProtocolError(f"{os.fsdecode(name)!r} was sent twice")
            place(data, path, mode)
    small_files.flush()
