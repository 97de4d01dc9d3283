"""Send a replayed task's declared outputs to a directory of their own, and keep it off the real ones.

A task that writes them in place runs in a *shadow* of the filesystem. The directories that lead to its
working directory and to its outputs are new, every other entry is a link to the real one, and the
outputs are absent.
"""

import contextlib
import os
import shutil
from pathlib import PurePosixPath

from workyard.model.errors import BadInput
from workyard.model.task import Output, Task, script_of
from workyard.model.units import show_path


class RedirectedOutputs:
    def __init__(self, task: Task) -> None:
        self._outputs = (task.extra and task.extra.outputs) or []
        self._moves: list[tuple[bytes, bytes]] = []
        for output in self._outputs:
            is_absolute = os.path.isabs(output.name) or output.path in script_of(task)
            if is_absolute or (not output.staged and (output.keep or output.shallow)):
                how = "by its absolute name" if is_absolute else "in place, among other tasks' files"
                raise BadInput(
                    f"this task writes {show_path(output.path)} {how}, so a replay would change it",
                    hint="run its command or function yourself, with another name for that file",
                )

    def __bool__(self) -> bool:
        return bool(self._outputs)

    def redirect(self, task: Task, origin: bytes, shadow: bytes, kept: bytes) -> bytes:
        """Change the task's outputs, and give the directory that now stands for `origin`."""
        outputs = (task.extra and task.extra.outputs) or []
        in_place = [output for output in outputs if not output.staged]
        if in_place:
            _build_shadow(shadow, origin, {os.path.normpath(output.path) for output in in_place})
        for output in outputs:
            final = os.path.join(kept, _confined(output))
            output.path = final if output.staged else shadow + os.path.normpath(output.path)
            output.watch = output.keep = output.shallow = False
            if not output.staged:
                self._moves.append((output.path, final))
        return shadow + origin if in_place else origin

    def gather(self) -> None:
        for written, final in self._moves:
            if os.path.lexists(written):
                os.makedirs(os.path.dirname(final), exist_ok=True)
                shutil.move(os.fsdecode(written), os.fsdecode(final))


def _confined(output: Output) -> bytes:
    return os.path.normpath(b"/" + output.name).lstrip(b"/")


def _build_shadow(shadow: bytes, origin: bytes, outputs: set[bytes]) -> None:
    leaves = [PurePosixPath(os.fsdecode(path)) for path in (origin, *map(os.path.dirname, outputs))]
    directories = {os.fsencode(each) for leaf in leaves for each in (leaf, *leaf.parents)}
    for directory in directories:
        os.makedirs(shadow + directory, exist_ok=True)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in os.scandir(directory):
                if entry.path not in directories and entry.path not in outputs:
                    os.symlink(entry.path, shadow + entry.path)
