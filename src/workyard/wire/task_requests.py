"""What a running task may send, through its worker, to the manager. Docstrings start with the answer's type.

    CurrentTask.tell, .ask -> worker.slots.requests -> (RelayEngine.pass_up) -> manager.connections.requests

Each of the last three has `handlers`, by type of request. The first two pass on what they have none for.
A task's requests reach the manager in order, and before its result.
"""

from msgspec import Struct


class _Request(Struct, tag=True, omit_defaults=True):
    pass


class Report(_Request):
    """None. A value for `Future.reports`."""

    pickled: bytes
    shown: str
    """For status, since the manager never unpickles."""


TaskRequest = Report
