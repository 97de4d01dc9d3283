"""Turn the paths that a task declares on this machine into paths on the far side.

An input is read when its task is submitted. Where it is the output of a task that comes before, or holds one,
the task is pointed to that output on the far side instead. So a pipeline runs on while the link is down.
"""

import os
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from workyard.blobs import publish
from workyard.blobs.digests import FileState, PackedInput, look, mark_of
from workyard.client.remote.transfers import Transfers
from workyard.model.data import Blob
from workyard.model.task import Extra, Input, Output, Spec, Task
from workyard.system.trees import ancestors

_ALWAYS_HASHED = 1 << 62
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


class Upload(NamedTuple):
    far_path: bytes
    content: PackedInput
    path: bytes


@dataclass(slots=True)
class TaskFiles:
    """Only this says where outputs are written here. The far side has no say in it."""

    spec: Spec
    task: Task
    """As it was declared."""
    uploads: list[Upload] = field(default_factory=list)
    outputs: list[tuple[Output, bytes]] = field(default_factory=list)
    """Each with its far path."""
    unlisted: bytes = b""
    """The far path of what a workflow's rule makes besides."""


@dataclass(slots=True)
class _Made:
    task_id: int
    far_path: bytes
    shallow: bool
    mark: bytes | None = None
    """Of the copy here, once that has arrived."""


class TaskPaths:
    def __init__(self, transfers: Transfers) -> None:
        self.unfinished: dict[int, TaskFiles] = {}
        self._transfers = transfers
        self._lock = threading.Lock()
        self._parents: dict[int, list[int]] = {}
        self._made: dict[bytes, _Made] = {}
        """By destination, the latest output that was declared."""
        self._made_under: defaultdict[bytes, set[bytes]] = defaultdict(set)

    def translate(self, spec: Spec, task: Task, extra: Extra) -> Task:
        """The task as the far side gets it. Raises OSError if an input cannot be read."""
        if extra.parents and self._made:
            self._parents[task.id] = [parent.id for parent in extra.parents]
        if not (extra.inputs or extra.outputs or spec.mirrors_origin):
            return task
        files, far = TaskFiles(spec, task), replace(extra)
        far.inputs = extra.inputs and [
            one for given in extra.inputs for one in self._inputs_for(files, given)
        ]
        # A later run of the program must choose the same places, for a resume to find its results.
        parts = [part.digest if isinstance(part, Blob) else part for part in extra.parts]
        inputs = [(given.name, given.path, given.url) for given in far.inputs or ()]
        identity = _encode((spec.code, sorted(spec.env.items()), task.body, parts, inputs, extra.key))
        far.outputs = extra.outputs and [self._output_for(files, identity, one) for one in extra.outputs]
        if spec.mirrors_origin:
            far.unlisted_to = files.unlisted = self._far_path(b"unlisted", identity + _encode(far.outputs))
        self.unfinished[task.id] = files
        return replace(task, extra=far)

    def note_arrived(self, files: TaskFiles) -> None:
        """From now on, later tasks get any edit that is made here, unless they are a workflow's."""
        for output, _ in () if files.spec.made_in else files.outputs:
            if (made := self._made.get(os.path.realpath(output.path))) and made.task_id == files.task.id:
                made.mark = mark_of(output.path)

    def _far_path(self, directory: bytes, identity: bytes) -> bytes:
        return self._transfers.far_path(directory, blake3(identity).hexdigest(16).encode())

    def _output_for(self, files: TaskFiles, identity: bytes, output: Output) -> Output:
        if not output.staged:
            return output
        far_path, here = self._far_path(b"outputs", identity + output.path), os.path.realpath(output.path)
        with self._lock:
            self._made[here] = _Made(files.task.id, far_path, output.shallow)
            for directory in ancestors(here):
                self._made_under[directory].add(here)
        files.outputs.append((output, far_path))
        return replace(output, path=far_path, shallow=False)

    def _inputs_for(self, files: TaskFiles, given: Input) -> list[Input]:
        """The input itself, and then the outputs of earlier tasks that lie inside it."""
        if not (given.path and given.staged):
            return [given]
        here, given = os.path.realpath(given.path), replace(given, shallow=False)
        made = self._made_before(files.task.id, here) if files.task.id in self._parents else {}
        outers = [path for path in (here, *ancestors(here)) if path in made]
        # The latest replaced the others, unless it was only added to them.
        outer = max(outers, key=lambda path: 0 if made[path].shallow else made[path].task_id, default=b"")
        since = made[outer].task_id if outer and not made[outer].shallow else 0
        inner = {
            path.removeprefix(here + b"/"): made[path].far_path
            for path in sorted(made.keys() - outers)
            if made[path].task_id > since
        }
        inputs = [Input(given.name + b"/" + name, far_path) for name, far_path in inner.items()]
        if outer:
            return [replace(given, path=made[outer].far_path + here.removeprefix(outer)), *inputs]
        if inner and not os.path.exists(here):
            return inputs
        seen = _without(look(given.path), set(inner))
        if inner and len(seen.members) == 1:
            return inputs
        content = self._transfers.contents.packed(given.path, None, seen, _ALWAYS_HASHED)
        files.uploads.append(Upload(self._far_path(b"inputs", _encode(content.entries)), content, given.path))
        return [replace(given, path=files.uploads[-1].far_path), *inputs]

    def _made_before(self, task_id: int, here: bytes) -> dict[bytes, _Made]:
        """The outputs at, above or under `here` that come from the task's ancestors, and are not edited."""
        with self._lock:
            paths = (here, *ancestors(here), *self._made_under.get(here, ()))
            near = {path: self._made[path] for path in paths if path in self._made}
        unmet, seen, pending = {made.task_id for made in near.values()}, set[int](), deque([task_id])
        while unmet and pending:
            new = set(self._parents.get(pending.popleft(), ())) - seen
            unmet -= new
            seen |= new
            pending += new
        return {
            path: made
            for path, made in near.items()
            if made.task_id in seen and (made.mark is None or made.mark == mark_of(path))
        }


def _without(seen: FileState, names: set[bytes]) -> FileState:
    """Less these and any drafts, and less the directories that only lead to them."""
    names = names | {name for name, _ in seen.members if publish.is_draft(name)}
    if not names:
        return seen
    leading = {directory for name in names for directory in ancestors(name)}
    rest = [one for one in seen.members if names.isdisjoint((one[0], *ancestors(one[0])))]
    needed = {directory for name, _ in rest if name not in leading for directory in ancestors(name)}
    members = [one for one in rest if one[0] not in leading or one[0] in needed]
    return seen._replace(members=members, mark=seen.mark + blake3(_encode(sorted(names))).digest())
