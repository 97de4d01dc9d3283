"""Notes, on this machine, of where the outputs of tasks that outlive their program are to go.

A later program that waits for such a task brings them here. A note goes once its outputs have come.
"""

import contextlib
import os
from pathlib import Path

from blake3 import blake3
from msgspec import Struct

from workyard.client.remote.task_paths import TaskFiles
from workyard.journal.checksums import encode_note, read_note
from workyard.model.places import home, writing
from workyard.model.task import Output, Spec, Task
from workyard.system.atomic_write import write_whole

_BY_KEY = "key-"


class Note(Struct):
    ids: list[int]
    """A resume gives the same task another."""
    outputs: list[tuple[Output, bytes]]
    key: str | None

    def files(self, task_id: int) -> TaskFiles:
        return TaskFiles(Spec(id=0, category=""), Task(task_id, 0, b""), outputs=self.outputs)


def has_notes() -> bool:
    return any(home().glob("awaited/*/*"))


class AwaitedOutputs:
    """Those of one run. Reading raises Damaged."""

    def __init__(self, run: str) -> None:
        self._directory = home() / "awaited" / _name(run.encode())

    def add(self, files: TaskFiles) -> None:
        if files.outputs:
            path, key = self._path(files), files.task.extra.key if files.task.extra else None
            ids = earlier.ids if (earlier := _read(path)) else []
            with writing(path):
                for directory in (home(), self._directory.parent, self._directory):
                    directory.mkdir(0o700, parents=True, exist_ok=True)
                write_whole(path, encode_note(Note([*ids, files.task.id], files.outputs, key)))
                if key is not None:
                    self._link(key).unlink(missing_ok=True)
                    self._link(key).symlink_to(path.name)

    def remove(self, files: TaskFiles) -> None:
        with contextlib.suppress(OSError):
            if files.outputs and (note := _read(path := self._path(files))):
                path.unlink()
                if note.key is not None and os.readlink(self._link(note.key)) == path.name:
                    self._link(note.key).unlink()

    def of_key(self, key: str) -> Note | None:
        return _read(self._link(key))

    def all(self) -> list[Note]:
        return [note for path in self._directory.glob("[0-9a-f]*") if (note := _read(path))]

    def _path(self, files: TaskFiles) -> Path:
        return self._directory / _name(os.path.basename(files.outputs[0][1]))

    def _link(self, key: str) -> Path:
        return self._directory / (_BY_KEY + _name(key.encode()))


def _name(text: bytes) -> str:
    return blake3(text).hexdigest(16)


def _read(path: Path) -> Note | None:
    try:
        return read_note(bytes(path), Note)
    except (FileNotFoundError, NotADirectoryError):
        return None
