"""How the worker follows a slot through a run of tasks, with no message for each.

The two share one file in memory. The slot appends each encoded result to it. The file's *position*,
which both see and which `lseek` adds to atomically, packs four counters:

    | stopped | tasks ended | tasks started | bytes of results |

One `lseek` by the slot publishes a result and claims the next task. One by the worker stops further
claims, and tells it exactly how many were made. So whenever a task is slow or the slot dies, earlier
results can be read, later tasks can be taken back, and the one between is known.
"""

import math
import os
import struct
from typing import NamedTuple

from msgspec import Struct

from workyard.model.resources import Allocation
from workyard.model.task import Spec, Task
from workyard.system.memory_file import memory_file

STARTED = 1 << 32
ENDED = 1 << 44
STOPPED = 1 << 56
MOST_TASKS = 4000
"""In one order, so that no counter overflows."""

# The header holds these numbers, as doubles, and then whether the task is in the submitter's directory.
BEGAN = 0
"""The monotonic time at which the current task began."""
CPU_BEFORE_S = 1
LEFT_MB = 2
"""The memory that earlier calls have left in the slot."""
SHARED_MB = 3
"""The memory of its template's libraries."""
MAPS_FILES = 4
"""Set by the worker once it has seen that much of the task's resident memory is the pages of files."""
INTERRUPTED = 5
"""See `grace`."""
WAS_WRITING = 6
"""The task was interrupted although it was still writing a file of its checkpoint."""
PRINTED = 7
"""Set by the worker before it copies from the slot's pipes. Minus the error's number, if it could not."""
NUMBERS_BYTES = 64
HEADER_BYTES = 72
MAPPED_BYTES = 1 << 20
"""The slot ends an order early once its results pass this."""
PIPE_BYTES = 1 << 20
"""One read of this many empties a pipe, even where pages are 64 KB."""
STREAM_FILES = (b"/stdout", b"/stderr")
"""In the slot's directory."""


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
    devices: dict[bytes, bytes]
    """The variables that name its GPUs and items."""
    era: int
    """Changes from run to run, so that a URL is read afresh."""
    store: bytes
    """The root of the manager's store, if arguments are to be read there instead of from the cache."""
    tasks: list[Task]
    uncached: list[bytes] = []
    """The digests of the function's blobs that are likewise to be read there."""
    share_mb: int = 0
    """The part of the worker's memory that goes with the allocation's cores."""
    slot_index: int = 0
    """From 0, and unlike that of any other busy slot whose spec has a `first_slot`."""
    disk_share_mb: int = 0
    """As `share_mb`."""
    cpus: tuple[int, ...] = ()
    """If it is pinned."""
    deadline: float = math.inf
    """The monotonic time at which the worker's wall time is up."""


class SlotProgress(NamedTuple):
    started: int
    ended: int
    size: int


def create() -> int:
    progress_fd = memory_file("progress")
    os.ftruncate(progress_fd, MAPPED_BYTES)
    return progress_fd


def rewind(progress_fd: int) -> None:
    os.lseek(progress_fd, 0, os.SEEK_SET)


def progress(progress_fd: int, stop: bool = False) -> SlotProgress:
    position = os.lseek(progress_fd, STOPPED if stop else 0, os.SEEK_CUR)
    return SlotProgress(position % ENDED // STARTED, position % STOPPED // ENDED, position % STARTED)


def read_results(progress_fd: int, before: SlotProgress, after: SlotProgress) -> bytes:
    """The results between two readings, as one MessagePack array."""
    data = os.pread(progress_fd, after.size - before.size, HEADER_BYTES + before.size)
    return struct.pack(">BH", 0xDC, after.ended - before.ended) + data


def read(progress_fd: int, number: int) -> float:
    return float(struct.unpack("d", os.pread(progress_fd, 8, 8 * number))[0])


def write(progress_fd: int, number: int, value: float) -> None:
    os.pwrite(progress_fd, struct.pack("d", value), 8 * number)


def began_at(progress_fd: int) -> float:
    """In the future while the slot prepares, since that is not run time."""
    return read(progress_fd, BEGAN)


def mapped_files(header: "memoryview[float]") -> bool:
    """For the slot, once for each task: whether the kernel's peak is no measure of it, as it counts files."""
    mapped, header[MAPS_FILES] = header[MAPS_FILES], 0.0
    return bool(mapped)


def mark_in_origin(progress_fd: int, in_origin: bool) -> None:
    os.pwrite(progress_fd, bytes([in_origin]), NUMBERS_BYTES)


def is_in_origin(progress_fd: int) -> bool:
    return os.pread(progress_fd, 1, NUMBERS_BYTES) == b"\1"
