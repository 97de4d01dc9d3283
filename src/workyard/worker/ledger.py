"""How the worker follows a slot through a run of tasks, with no message for each.

The two share one file in memory. The slot appends each encoded result to it. The file's *position*,
which both see and which `lseek` adds to atomically, packs four counters:

    | stopped | tasks ended | tasks started | bytes of results |

One `lseek` by the slot publishes a result and claims the next task. One by the worker stops further
claims, and tells it exactly how many were made. So whenever a task is slow or the slot dies, earlier
results can be read, later tasks can be taken back, and the one between is known.
"""

import os
import struct
from typing import NamedTuple

from msgspec import Struct

from workyard.model.task import Allocation, Spec, Task
from workyard.protocol.memory import memory_file

STARTED = 1 << 32
ENDED = 1 << 44
STOPPED = 1 << 56
MOST_TASKS = 4000
"""In one order, so that no counter overflows."""

HEADER_BYTES = 24
"""The monotonic time at which the current task began, the CPU time that the slot had used by then, and
whether the task is in the submitter's directory."""
MAPPED_BYTES = 1 << 20
"""The slot ends an order early once its results pass this."""
_IN_ORIGIN_AT = 16


class Order(Struct, array_like=True):
    """Tasks for a slot to run in turn. It answers with one byte when it has ended or been stopped."""

    serial: int
    """Names the spec."""
    spec: Spec | None
    """None if this slot has been sent it."""
    forget: bool
    """Drop the specs sent before."""
    sees_origin: bool
    allocation: Allocation
    gpus: dict[bytes, bytes]
    """The variable that selects them."""
    era: int
    """Changes from run to run, so that a URL is read afresh."""
    in_place: bool
    """Read arguments at their own paths, which this host sees, instead of from the cache."""
    tasks: list[Task]
    uncached: list[bytes] = []
    """The digests of the function's blobs that are likewise to be read at their own paths."""


class Progress(NamedTuple):
    started: int
    ended: int
    size: int


def create() -> int:
    ledger = memory_file("ledger")
    os.ftruncate(ledger, MAPPED_BYTES)
    return ledger


def rewind(ledger: int) -> None:
    os.lseek(ledger, 0, os.SEEK_SET)


def progress(ledger: int, stop: bool = False) -> Progress:
    position = os.lseek(ledger, STOPPED if stop else 0, os.SEEK_CUR)
    return Progress(position % ENDED // STARTED, position % STOPPED // ENDED, position % STARTED)


def read_results(ledger: int, before: Progress, after: Progress) -> bytes:
    """The results between two readings, as one MessagePack array."""
    data = os.pread(ledger, after.size - before.size, HEADER_BYTES + before.size)
    return struct.pack(">BH", 0xDC, after.ended - before.ended) + data


def began_at(ledger: int) -> float:
    """In the future while the slot prepares, since that is not run time."""
    return float(struct.unpack("d", os.pread(ledger, 8, 0))[0])


def cpu_before(ledger: int) -> float:
    return float(struct.unpack("d", os.pread(ledger, 8, 8))[0])


def mark_in_origin(ledger: int, in_origin: bool) -> None:
    os.pwrite(ledger, bytes([in_origin]), _IN_ORIGIN_AT)


def is_in_origin(ledger: int) -> bool:
    return os.pread(ledger, 1, _IN_ORIGIN_AT) == b"\1"
