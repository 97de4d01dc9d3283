"""Where a slot leaves the blobs of its results, for the worker to move into its cache."""

import os
from collections.abc import Iterator

from xxhash import xxh3_128

from workyard.model.data import (
    CHECKSUMMED_NAME_BYTES,
    HASH_LIMIT,
    INLINE_LIMIT,
    RANDOM_NAME_BYTES,
    Blob,
    Data,
)
from workyard.pickling.chunks import Chunks
from workyard.system.preallocation import preallocate
from workyard.worker.cache import spare_files
from workyard.worker.machine import disk

_PIECE_BYTES = 2 << 20
"""Small enough to be hashed from the processor's cache, and large enough to be mapped as one huge page."""


def blobs_left(directory: bytes) -> dict[int, dict[bytes, bytes]]:
    """The path of each blob in a slot's directory, by task and digest."""
    found: dict[int, dict[bytes, bytes]] = {}
    for name in os.listdir(directory):
        task, _, digest = name.partition(b"=")
        if task.isdigit():
            found.setdefault(int(task), {})[bytes.fromhex(digest.decode())] = directory + b"/" + name
    return found


def _named(size: int, checksum: bytes = b"") -> Blob:
    random_bytes = CHECKSUMMED_NAME_BYTES - len(checksum) if checksum else RANDOM_NAME_BYTES
    return Blob(os.urandom(random_bytes) + checksum, size)


def _hashing(chunks: Chunks, hasher: xxh3_128) -> Iterator[memoryview]:
    """The same content, each piece of which is hashed once it has been used."""
    for chunk in chunks:
        view = memoryview(chunk)
        for start in range(0, len(view), _PIECE_BYTES):
            yield (piece := view[start : start + _PIECE_BYTES])
            hasher.update(piece)


class Outbox:
    def __init__(self, directory: bytes) -> None:
        self._directory = directory

    def keep(self, task: int, chunks: Chunks, *, temporary: bool = False, checksum: bool = False) -> Blob:
        """No value is looked up by its content, so it gets a random name, which nobody has to check."""
        blob = _named(sum(map(len, chunks)))
        path, hasher = self._path(task, blob), xxh3_128() if checksum and not temporary else None
        if temporary:
            spare_files.claim(spare_files.directory_in(os.path.dirname(self._directory)), path, blob.size)
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                preallocate(file.fileno(), blob.size)
                file.writelines(_hashing(chunks, hasher) if hasher else chunks)
                if temporary:
                    file.truncate()
            if hasher:
                os.rename(path, self._path(task, blob := _named(blob.size, hasher.digest())))
        except OSError:
            disk.remove(path)
            raise
        return blob

    def add(self, task: int, path: bytes, *, private: bool) -> Blob:
        """Take in a file. One that is `private`, so that nothing else can write to it, is not copied."""
        from workyard.blobs.archive import describe_file

        draft = self._directory + b"/draft"
        try:
            if private:
                os.link(path, draft)
            else:
                disk.copy_file(path, draft, 0o600)
            size = os.stat(draft).st_size
            blob = _named(size) if size > HASH_LIMIT else describe_file(draft)
            os.rename(draft, self._path(task, blob))
        finally:
            disk.remove(draft)
        return Blob(blob.digest, blob.size)

    def take_stream(self, task: int, path: bytes, checksum: bytes = b"") -> Data:
        """What was written to a captured stream, whose file is then removed."""
        try:
            if (size := os.stat(path).st_size) > INLINE_LIMIT:
                os.rename(path, self._path(task, blob := _named(size, checksum)))
                return blob
            with open(path, "rb") as file:
                data = file.read(INLINE_LIMIT)
        except FileNotFoundError:
            return b""
        os.unlink(path)
        return data

    def discard(self) -> None:
        """Remove what a task that never ended had begun to leave."""
        left = [path for blobs in blobs_left(self._directory).values() for path in blobs.values()]
        for path in (*left, self._directory + b"/draft"):
            disk.remove(path)

    def _path(self, task: int, blob: Blob) -> bytes:
        return b"%s/%d=%s" % (self._directory, task, blob.digest.hex().encode())
