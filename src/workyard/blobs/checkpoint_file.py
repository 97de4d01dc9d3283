"""A checkpoint directory as one file, so that it is stored and replaced whole. Everything here blocks.

    entries, their large files, entries, their large files, ..., no entries, the times of all of them

Each list is MessagePack behind its length. Times are kept since programs pick their latest file by them.
"""

import os
from typing import BinaryIO, TypeVar

import msgspec
from blake3 import blake3

from workyard.blobs import archive
from workyard.model.data import Blob, TreeEntry
from workyard.model.errors import ProtocolError
from workyard.system.copying import copy_range
from workyard.system.trees import Member, path_of
from workyard.wire.framing import frame

_Item = TypeVar("_Item")
_BATCH_BYTES = 4 << 20
_READ_BYTES = 1 << 20


def write(root: bytes, members: list[Member], path: bytes) -> tuple[Blob, bytes]:
    """Gives the new file's blob, and a digest that leaves out the times and is empty if `root` is."""
    hasher = blake3()
    with open(path, "xb") as packed:

        def add(data: bytes | bytearray) -> None:
            hasher.update(data)
            packed.write(data)

        def describe(source: bytes) -> Blob:
            return Blob(b"", os.stat(source).st_size)

        for entries, _ in archive.read_tree(root, members, describe, _BATCH_BYTES):
            add(frame(entries))
            for entry in entries:
                if isinstance(entry.data, Blob):
                    with open(source := path_of(root, entry.path), "rb") as file:
                        for start in range(0, entry.data.size, _READ_BYTES):
                            wanted = min(_READ_BYTES, entry.data.size - start)
                            if len(data := file.read(wanted)) < wanted:
                                raise OSError(0, "it changed while it was being read", source)
                            add(data)
        add(frame([]))
        content = hasher.digest() if len(members) > 1 else b""
        add(frame([status.st_mtime_ns for _, status in members]))
        return Blob(hasher.digest(), packed.tell()), content


def extract(path: bytes, root: bytes) -> None:
    """Create `root`. Another worker wrote the file, so nothing in it is trusted. Raises WorkyardError."""
    names: list[bytes] = []
    made: set[bytes] = set()
    with open(path, "rb") as packed:

        def place(blob: Blob, target: bytes, mode: int) -> None:
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                copy_range(packed.fileno(), file.fileno(), packed.tell(), blob.size)
            packed.seek(blob.size, os.SEEK_CUR)

        try:
            while entries := _read_list(packed, list[TreeEntry]):
                archive.unpack(entries, root, place, made)
                names += [entry.path for entry in entries]
            for name, time_ns in zip(names, _read_list(packed, list[int]), strict=True):
                os.utime(path_of(root, name), ns=(time_ns, time_ns), follow_symlinks=False)
        except (ValueError, OverflowError) as error:
            raise ProtocolError(f"its checkpoint is damaged: {error}") from None


def _read_list(packed: BinaryIO, kind: type[list[_Item]]) -> list[_Item]:
    size = min(int.from_bytes(packed.read(4), "big"), os.fstat(packed.fileno()).st_size)
    return msgspec.msgpack.decode(packed.read(size), type=kind)
