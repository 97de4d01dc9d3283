"""Tell the memory that a call took from what earlier calls left in its process."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple

from workyard.worker.machine import process_tree
from workyard.worker.task import progress_file

if TYPE_CHECKING:
    from workyard.worker.task.runner import Clock

_STEPS_IN_SHARE = 32
_STEPS_OF_A_LEAK = 3
"""A process that has grown only once or twice has more likely loaded something that it will use again."""


def held_mb(status: bytes) -> float:
    """The memory in a process's `status` that cannot be reclaimed, as the pages of a file can."""
    return process_tree.size_in(status, b"VmRSS") - process_tree.size_in(status, b"RssFile")


class Peak(NamedTuple):
    own_mb: float
    """Without anything that earlier calls left."""
    needed_mb: float
    """With what the first call left, such as a model, which this one would otherwise have loaded."""


class Footprint:
    def __init__(self, header: "Clock") -> None:
        self._header = header
        self._born_mb = self._held_mb = self._step_mb = self._read()[0]
        self._settled_mb = 0.0
        """What it held after its first call."""
        self._steps = 0

    def measure(self) -> Peak:
        """The peak since the last measurement."""
        before_mb, (self._held_mb, peak_mb) = self._held_mb, self._read()
        leaked_mb = max(0.0, before_mb - self._settled_mb) if self._settled_mb else 0.0
        own_mb = peak_mb - self._header[progress_file.LEFT_MB]
        self._settled_mb = self._settled_mb or self._held_mb
        self._header[progress_file.LEFT_MB] = max(0.0, self._held_mb - self._born_mb)
        return Peak(own_mb, max(own_mb, peak_mb - leaked_mb))

    def is_outgrown(self, limit_mb: int, share_mb: int) -> bool:
        """Whether the next call should have a new process."""
        grown_mb = self._held_mb - self._settled_mb
        if limit_mb:
            return grown_mb > (limit_mb - self._settled_mb) / 4
        if self._held_mb > max(self._step_mb, self._settled_mb) + share_mb / _STEPS_IN_SHARE:
            self._step_mb, self._steps = self._held_mb, self._steps + 1
        return self._steps >= _STEPS_OF_A_LEAK and grown_mb > share_mb / 2

    def _read(self) -> tuple[float, float]:
        """What it holds and its peak, without the pages of files and of its template."""
        status = process_tree.read_proc("self", "status")
        with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as peak:
            peak.write(b"5")
        now_mb = held_mb(status)
        peak_mb = process_tree.size_in(status, b"VmHWM") - process_tree.size_in(status, b"RssFile")
        if progress_file.mapped_files(self._header):
            peak_mb = now_mb
        shared_mb = self._header[progress_file.SHARED_MB]
        return max(1.0, now_mb - shared_mb), max(1.0, peak_mb - shared_mb)
