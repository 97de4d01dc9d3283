"""What the worker and its fork server say to each other, one message to a packet."""

from msgspec import Struct

ENDING_LIMIT_S = 60
"""How long a slot that ends by itself may take over its exit handlers and its files."""


class _Message(Struct, tag=True, array_like=True):
    pass


class Fork(_Message):
    """Comes with two descriptors: the slot's end of its connection, and its progress file.

    A third holds the encoded Blueprint of the template to fork it from.
    """

    number: int
    functions: bool


class End(_Message):
    number: int
    gently: bool = False
    """The slot has been told to end by itself, so wait for that even if the worker goes."""


class Terminate(_Message):
    """Send SIGTERM to a slot's task: the slot itself if it runs functions, and else all its descendants."""

    number: int
    functions: bool


class EndTemplates(_Message):
    pass


class Lease(_Message):
    until: float
    """By `uptime.now`."""


class Forked(_Message):
    number: int
    pid: int


class Died(_Message):
    """The slot and all its descendants are gone."""

    number: int
    exit_code: int
    error: str = ""
    over_process_limit: bool = False


ToForkServer = Fork | End | Terminate | EndTemplates | Lease
FromForkServer = Forked | Died
