"""Turn the paths that a task declares on this machine into paths on the far side, and bring outputs home.

An input is read when its task is submitted. Where it is the output of a task that comes before, or holds one,
the task is pointed to that output on the far side instead. So a pipeline runs on while the link is down.
"""

import os
import threading
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from workyard.blobs import publish
from workyard.blobs.digests import FileState, PackedInput, look, mark_of
from workyard.client.remote.transfers import Transfers
from workyard.model.data import Blob
from workyard.model.result import Result
from workyard.model.task import Extra, Input, Output, Spec, Task
from workyard.system.trees import ancestors

_ALWAYS_HASHED = 1 << 62
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


@dataclass(slots=True)
class _Made:
    task_id: int
    far_path: bytes
    mark: bytes | None = None
    """Of the copy here, once that has arrived."""


class RemoteOutput(NamedTuple):
    far: bytes
    here: bytes


class TaskFiles:
    def __init__(self, transfers: Transfers) -> None:
        self.inputs: dict[int, list[tuple[bytes, PackedInput, bytes]]] = {}
        """What each unfinished task needs sent: the far path, the content, and the path here."""
        self.outputs: dict[int, list[RemoteOutput]] = {}
        """Of each unfinished task. The far side never says where anything is written here."""
        self._transfers = transfers
        self._lock = threading.Lock()
        self._parents: dict[int, list[int]] = {}
        self._made: dict[bytes, _Made] = {}
        """By destination, the latest output that was declared."""
        self._made_under: defaultdict[bytes, set[bytes]] = defaultdict(set)

    def translate(self, spec: Spec, task: Task, extra: Extra) -> None:
        """Change `extra`. Raises OSError if an input cannot be read."""
        if extra.parents:
            self._parents[task.id] = [parent.id for parent in extra.parents]
        if extra.inputs:
            extra.inputs = [far for given in extra.inputs for far in self._inputs_for(task.id, given)]
        if extra.outputs:
            # A later run of the program must choose the same places, for a resume to find its results.
            parts = [part.digest if isinstance(part, Blob) else part for part in extra.parts]
            inputs = [(given.name, given.path, given.url) for given in extra.inputs or ()]
            identity = _encode((spec.code, sorted(spec.env.items()), task.body, parts, inputs, extra.key))
            extra.outputs = [self._output_for(task.id, identity, output) for output in extra.outputs]

    def _output_for(self, task_id: int, identity: bytes, output: Output) -> Output:
        name = blake3(identity + output.path).hexdigest(16).encode()
        far_path, here = self._transfers.far_path(b"outputs", name), os.path.realpath(output.path)
        with self._lock:
            self._made[here] = _Made(task_id, far_path)
            for directory in ancestors(here):
                self._made_under[directory].add(here)
        self.outputs.setdefault(task_id, []).append(RemoteOutput(far_path, output.path))
        return replace(output, path=far_path)

    def _inputs_for(self, task_id: int, given: Input) -> list[Input]:
        if not given.path:
            return [given]
        here = os.path.realpath(given.path)
        made = self._made_before(task_id, here) if task_id in self._parents else {}
        for outer in (here, *ancestors(here)):
            if outer in made:
                return [replace(given, path=made[outer] + here.removeprefix(outer))]
        inner = {path.removeprefix(here + b"/"): far_path for path, far_path in sorted(made.items())}
        inputs = [Input(given.name + b"/" + name, far_path) for name, far_path in inner.items()]
        if not inner or os.path.exists(here):
            seen = _without(look(given.path), set(inner))
            if not inner or len(seen.members) > 1:
                packed = self._transfers.contents.packed(given.path, None, seen, _ALWAYS_HASHED)
                path = self._transfers.far_path(
                    b"inputs", blake3(_encode(packed.entries)).hexdigest(16).encode()
                )
                self.inputs.setdefault(task_id, []).append((path, packed, given.path))
                inputs.insert(0, replace(given, path=path))
        return inputs

    def _made_before(self, task_id: int, here: bytes) -> dict[bytes, bytes]:
        """The far paths of the outputs at, above or under `here` that come from the task's ancestors."""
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
            path: made.far_path
            for path, made in near.items()
            if made.task_id in seen and (made.mark is None or made.mark == mark_of(path))
        }

    def fetch(self, output: RemoteOutput, result: Result) -> bytes:
        """A draft of the output beside its destination, or nothing if that is as it should be."""
        transfers, path = self._transfers, output.here
        is_reused = result.detail and result.detail.reused
        unless = transfers.contents.stamp_or_absent(path).digest if is_reused else b""
        draft = publish.new_draft(publish.resolve(path), transfers.store.root, "remote", result.id)
        try:
            return draft if transfers.fetch_tree(output.far, draft, unless) else b""
        except BaseException:
            publish.clear([draft])
            raise

    def put_in_place(self, output: RemoteOutput, draft: bytes) -> str:
        """Gives a notice for the user, or nothing."""
        path, kept = output.here, None
        if draft:
            publish.check_fit(draft, destination := publish.resolve(path))
            kept = publish.publish(draft, destination, merge=False)
        if (made := self._made.get(os.path.realpath(path))) and made.far_path == output.far:
            made.mark = mark_of(path)
        return publish.say_kept(path, kept) if kept else ""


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
