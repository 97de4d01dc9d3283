"""A task's declared files, from the Work Queue calls that name them to the inputs and outputs that travel."""

import os
import platform

from msgspec.structs import replace

from workyard.model.data import INLINE_LIMIT, Data, EntryKind, TreeEntry
from workyard.model.errors import BadInput, say
from workyard.model.task import Input, Output, When
from workyard.pickling.loading import Keep
from workyard.system.trees import is_confined
from workyard.workqueue.api import constants as wq


def sandbox_name(remote_name: object) -> bytes:
    name = os.path.normpath(os.fsencode(str(remote_name)))
    if not is_confined(name):
        raise BadInput(
            f"the remote name {str(remote_name)!r} must be relative, and stay in the task's sandbox"
        )
    return name


def with_bits(flags: int | None, cache: bool | None, failure_only: bool | None = None) -> int:
    flags = flags or 0
    for bit, wanted in ((wq.WORK_QUEUE_CACHE, cache), (wq.WORK_QUEUE_FAILURE_ONLY, failure_only)):
        if wanted is not None:
            flags = flags | bit if wanted else flags & ~bit
    return flags


def content(name: bytes, data: Data) -> Input:
    return Input(name, entries=[TreeEntry(b"", EntryKind.FILE, 0o755, data)])


class TaskFiles:
    """Local paths stay as the program gave them until `resolve`. The adding methods return 1 or 0."""

    def __init__(self, other: "TaskFiles | None" = None) -> None:
        self.inputs: dict[bytes, Input] = dict(other.inputs) if other else {}
        self.outputs: dict[bytes, Output] = dict(other.outputs) if other else {}
        """By destination."""

    def add_path(self, local_name: object, remote_name: object, direction: int | None, flags: int) -> int:
        path = os.fsencode(str(local_name))
        name = sandbox_name(
            os.path.basename(str(local_name).rstrip("/")) if remote_name is None else remote_name
        )
        if direction != wq.WORK_QUEUE_OUTPUT:
            return self.add_input(Input(name, path, cache=bool(flags & wq.WORK_QUEUE_CACHE)))
        when = When.FAILURE if flags & wq.WORK_QUEUE_FAILURE_ONLY else When.ALWAYS
        when = When.SUCCESS if flags & wq.WORK_QUEUE_SUCCESS_ONLY else when
        if name in self.inputs:
            return _dropped(name, "it is already the name of an input")
        if path in self.outputs and self.outputs[path].name != name:
            return _dropped(name, f"another output already goes to {str(local_name)!r}")
        self.outputs[path] = Output(
            name, path, when, watch=bool(flags & wq.WORK_QUEUE_WATCH), executable=True
        )
        return 1

    def add_input(self, given: Input) -> int:
        if replace(self.inputs.setdefault(given.name, given), cache=given.cache) != given:
            return _dropped(given.name, "another input already has that name")
        return 1

    def resolve(self, keep: Keep) -> tuple[list[Input], list[Output]]:
        here = os.getcwdb()
        # A directory must be there before the inputs that go into it.
        inputs = [_resolved(given, here, keep) for _, given in sorted(self.inputs.items())]
        return inputs, [replace(out, path=_absolute(here, out.path)) for out in self.outputs.values()]


def _absolute(here: bytes, path: bytes) -> bytes:
    return os.path.join(here, path).rstrip(b"/") or b"/"


def _resolved(given: Input, here: bytes, keep: Keep) -> Input:
    if path := given.path:
        if b"$" in path:
            path = path.replace(b"$OS", platform.system().encode()).replace(
                b"$ARCH", platform.machine().encode()
            )
        return replace(given, path=_absolute(here, path))
    if given.entries and isinstance(data := given.entries[0].data, bytes) and len(data) > INLINE_LIMIT:
        return replace(given, entries=[replace(given.entries[0], data=keep([data]))])
    return given


def _dropped(name: bytes, why: str) -> int:
    say(f"the file {os.fsdecode(name)!r} was left out of its task: {why}")
    return 0
