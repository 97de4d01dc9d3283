"""Where a task runs, and which of its files are the worker's business."""

import os
from collections.abc import Sequence

from workyard.model.errors import BadInput
from workyard.model.task import Input, Output, Place, Spec, Task
from workyard.model.units import show_path
from workyard.system.trees import is_confined


def confined(name: bytes) -> bytes:
    """The plain form of a name in a sandbox."""
    if b"\0" in name or not is_confined(plain := os.path.normpath(name)):
        raise BadInput(f"the name {show_path(name)} leaves the sandbox")
    return plain


def needs_sandbox(spec: Spec, task: Task, sees_origin: bool) -> bool:
    if spec.place is not Place.AUTO:
        return spec.place is Place.SANDBOX
    extra = task.extra
    return not sees_origin or (extra is not None and (_declares(extra.inputs) or _declares(extra.outputs)))


def _declares(files: Sequence[Input | Output] | None) -> bool:
    return files is not None and (not files or any(file.staged for file in files))


def staged_inputs(task: Task) -> list[Input]:
    return [file for file in task.extra.inputs or () if file.staged] if task.extra else []


def source_key(file: Input, task: Task, era: int) -> bytes:
    """The cache's name for what a URL or command gives."""
    from workyard.blobs.archive import digest_of

    owner = () if file.cache else (task.id, task.attempt)
    return digest_of(ascii((file.url, file.command, era, owner)).encode())


def is_strict(spec: Spec, task: Task) -> bool:
    """Whether new files fail the task."""
    return spec.place is Place.AUTO and (task.extra is None or task.extra.outputs is None)
