"""What makes two tasks the same from one run of a program to the next.

Resources, priority, category and retries do not count: raising a memory request reruns nothing.
Nor do files' contents, which are checked once a match is found.
"""

import os

import msgspec
from blake3 import blake3

from workyard.model.data import Data
from workyard.model.task import Extra, Spec, Task

_encode = msgspec.msgpack.Encoder(order="deterministic").encode


def _content(data: Data) -> bytes:
    return data if isinstance(data, bytes) else data.digest


def of_spec(spec: Spec, journal_directory: str) -> bytes:
    code = spec.code or [_content(part) for part in spec.function]
    settings = sorted(spec.env.items()), sorted(spec.ok_exit), spec.coprocess
    if spec.shell and not spec.function:
        code = [spec.shell]
    return blake3(_encode((code, settings, _place(spec, journal_directory)))).digest(16)


def _place(spec: Spec, journal_directory: str) -> str:
    """The submitter's directory. It counts from the one that holds `.workyard`, since both move together."""
    if spec.origin is None:
        return ""
    project = os.path.dirname(os.path.dirname(journal_directory))
    return f"{spec.origin.path.decode(errors='replace')}/".removeprefix(f"{project}/")


def of_task(spec: Spec, spec_identity: bytes, task: Task, parents: list[int]) -> bytes:
    """`parents` names the parents by the ids under which their work was first submitted."""
    extra = task.extra
    if not (extra and (parents or extra.parts or extra.inputs or extra.outputs or extra.key is not None)):
        described = spec_identity + task.body
    else:
        described = spec_identity + _encode((task.body, _describe(spec, extra), parents))
    return blake3(described + extra.streams if extra else described).digest(16)


def is_plainly_same(spec: Spec, task: Task, other_spec: Spec, other: Task) -> bool:
    """If so, and their specs have one identity, so have they. If not, they may have one all the same."""
    one, two = task.extra, other.extra
    if task.body != other.body or one is None or two is None:
        return task.body == other.body and one is two
    return (
        (one.inputs, one.outputs, one.parts, one.key, one.streams)
        == (two.inputs, two.outputs, two.parts, two.key, two.streams)
        and (spec.origin and spec.origin.path) == (other_spec.origin and other_spec.origin.path)
        and [parent.id for parent in one.parents] == [parent.id for parent in two.parents]
    )


def _describe(spec: Spec, extra: Extra) -> object:
    # Paths count from the submitter's directory, so that a run can be moved and then resumed.
    base = spec.origin.path + b"/" if spec.origin else b""
    inputs = [
        (
            given.name,
            given.path.removeprefix(base),
            given.url,
            given.command,
            given.piece,
            [(entry.path, entry.kind, _content(entry.data)) for entry in given.entries]
            if given.entries
            else (),
        )
        for given in extra.inputs or ()
    ]
    outputs = [(output.name, output.path.removeprefix(base)) for output in extra.outputs or ()]
    return list(map(_content, extra.parts)), inputs, outputs, extra.key
