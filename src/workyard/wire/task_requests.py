"""What a running task may send, through its worker, to the manager. Docstrings start with the answer's type.

    CurrentTask.tell, .ask -> worker.slots.requests -> (RelayEngine.pass_up) -> manager.connections.requests

Each of the last three has `handlers`, by type of request. The first two pass on what they have none for.
A task's requests reach the manager in order, and before its result.
"""

from msgspec import Raw, Struct, msgpack

from workyard.model.children import Step
from workyard.model.data import Blob

SHOWN_CHARACTERS = 200
PIECE_BYTES = 4 << 20


class _Request(Struct, tag=True, omit_defaults=True):
    pass


class Report(_Request):
    """None. A value for `Future.reports`."""

    pieces: list[bytes]
    """For `loading.load_pieces`."""
    shown: str
    """For status, since the manager never unpickles."""


class Printed(_Request):
    """None. Whole lines of a task's output, which its worker sends for it."""

    is_stderr: bool
    offset: int
    data: bytes


class Exchange(_Request):
    """Outcomes. What a task has done about its children, and perhaps a wait for their results."""

    token: int
    """Random. A new one stops the children that were submitted under another."""
    first: int
    """How many steps came before these."""
    steps: list[Step]
    seen: int | None
    """How much news the task has had, if it waits for more."""


class _Unfinished(Struct, array_like=True):
    """The start of `Outcomes`."""

    has_unfinished: bool = False


def has_unfinished(outcomes: Raw) -> bool:
    return msgpack.decode(outcomes, type=_Unfinished).has_unfinished


class ChildUpload(_Request):
    """None. A piece of a child's argument or input. The blob's key is a random name."""

    blob: Blob
    offset: int
    data: bytes


class ChildDownload(_Request):
    """bytes, or None if the manager has forgotten the child. A piece of its result or outputs."""

    key: bytes
    digest: bytes
    offset: int


class ChildOutputs(_Request):
    """list[list[TreeEntry]], or None likewise."""

    key: bytes
    number: int


class TakeCheckpoint(_Request):
    """None. The worker copies the task's checkpoint directory, and begins to send it."""


class AwaitCheckpoint(_Request):
    """None, once the manager holds what was last taken. The worker answers it."""


class SaveCheckpoint(_Request):
    """None, once the manager has fetched and journaled it. The worker sends it for the task."""

    blob: Blob
    content: bytes
    """See `checkpoint_file.write`."""


TaskRequest = (
    Exchange
    | ChildUpload
    | ChildDownload
    | ChildOutputs
    | Report
    | Printed
    | TakeCheckpoint
    | AwaitCheckpoint
    | SaveCheckpoint
)
