"""What a running task may send, through its worker, to the manager. Docstrings start with the answer's type.

    CurrentTask.tell, .ask -> worker.slots.requests -> (RelayEngine.pass_up) -> manager.connections.requests

Each of the last three has `handlers`, by type of request. The first two pass on what they have none for.
A task's requests reach the manager in order, and before its result.
"""

from msgspec import Struct

SHOWN_CHARACTERS = 200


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


TaskRequest = Report | Printed
