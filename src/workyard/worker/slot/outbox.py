"""Where a slot leaves the blobs of its results, for the worker to move into its cache."""

import os

from workyard.model.data import INLINE_LIMIT, Blob, Data
from workyard.protocol.calls import Chunks, describe
from workyard.worker import disk


def outbox_path(directory: bytes, task: int) -> bytes:
    return directory + b"/out-%d" % task


class Outbox:
    """Each blob is a file named by its digest, in a directory for its task."""

    def __init__(self, directory: bytes) -> None:
        self._directory = directory
        self._draft = directory + b"/draft"

    def keep(self, task: int, chunks: Chunks) -> Blob:
        with open(self._draft, "wb") as file:
            file.writelines(chunks)
        return self._publish(task, describe(chunks))

    def add(self, task: int, path: bytes, *, private: bool) -> Blob:
        """Take in a file. One that is `private`, so that nothing else can write to it, is not copied."""
        from workyard.protocol.parcels import describe_file

        disk.remove(self._draft)
        if private:
            os.link(path, self._draft)
        else:
            disk.copy_file(path, self._draft, 0o600)
        return self._publish(task, describe_file(self._draft))

    def take_stream(self, task: int, path: bytes) -> Data:
        """What was written to a captured stream, whose file is then removed."""
        try:
            with open(path, "rb") as file:
                data = file.read(INLINE_LIMIT + 1)
        except FileNotFoundError:
            return b""
        taken = data if len(data) <= INLINE_LIMIT else self.add(task, path, private=True)
        os.unlink(path)
        return taken

    def _publish(self, task: int, blob: Blob) -> Blob:
        directory = outbox_path(self._directory, task)
        os.makedirs(directory, exist_ok=True)
        os.rename(self._draft, directory + b"/" + blob.digest.hex().encode())
        # Renaming onto another link to the same file leaves both.
        disk.remove(self._draft)
        return Blob(blob.digest, blob.size)
