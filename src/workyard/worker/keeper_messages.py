"""What the worker and its keeper say to each other, one message to a packet."""

from msgspec import Struct


class _Message(Struct, tag=True, array_like=True):
    pass


class Fork(_Message):
    """Comes with two descriptors: the slot's end of its connection, and its ledger."""

    number: int
    functions: bool


class End(_Message):
    number: int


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


ToKeeper = Fork | End | Lease
FromKeeper = Forked | Died
