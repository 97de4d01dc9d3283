"""The seam between what runs tasks and whichever connection brings them."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol

from msgspec import Raw

from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob
from workyard.model.result import Result
from workyard.model.survey import Finding, Survey
from workyard.model.task import Batch, Spec
from workyard.wire.messages import FromTask, Resolved


class ResultLost(BlobUnavailable):
    """The blob was part of a result that has been reported. Only a new connection can take that back."""


class Listener(Protocol):
    """A connection to a manager, as the engine sees it."""

    def done(self, results: list[Result]) -> None:
        """These attempts ended. The engine keeps them until they are acknowledged."""

    def running(self, elapsed_s: dict[int, float]) -> None:
        """These attempts have started. See the Running message."""

    def ended(self, results: list[Result]) -> None:
        """These attempts have left their room, and will shortly be `done`. See the Ended message."""

    def request(self, message: FromTask) -> Awaitable[Raw] | None:
        """Pass on a task's request. Gives its answer, which may raise WorkyardError, if it wants one."""

    async def fetch(self, task: int, blob: Blob, path: bytes) -> None:
        """Create `path` with the blob's content, or raise WorkyardError or OSError."""

    async def ask_digest(self, task: int, blob: Blob) -> bytes:
        """That of a blob which has only a name. Raises WorkyardError."""


class Engine(Protocol):
    listener: Listener
    on_resolved: Callable[[Resolved], None]
    """Told of each program that may not be the one that its command would find at home."""

    def define(self, specs: Sequence[Spec], reset: bool = False) -> None:
        """Learn specs for later batches, first forgetting the others if `reset`."""

    def inspect(self, survey: Survey, tell: Callable[[Finding], None]) -> None:
        """Answer a survey in due course, and again if the answer changes."""

    def run(self, batches: Sequence[Batch]) -> None: ...

    def kill(self, ids: Collection[int]) -> None:
        """Stop and forget these tasks. No result follows."""

    def cancel(self, ids: Collection[int]) -> Awaitable[None]:
        """Begin at once to do as the Interrupt message says. The awaitable tells when they have stopped."""

    def is_in_grace(self, connected: bool) -> bool:
        """Whether an interrupted attempt may yet end by itself, or its checkpoint reach the manager."""

    def recall(self, ids: Collection[int]) -> None:
        """End as RETURNED those that have not started."""

    def ack(self, ids: Sequence[int], attempts: Sequence[int]) -> None:
        """Drop these results and their blobs."""

    def attempts(self) -> dict[int, int]:
        """Task id to attempt, for everything queued, running or not yet acknowledged."""

    def is_empty(self) -> bool:
        """Whether `attempts` would be empty."""

    def idle_s(self) -> float:
        """For how long it has been empty."""

    def unstaged(self) -> list[int]:
        """The tasks whose blobs have not all arrived."""

    def retain(self, keep: Collection[int]) -> list[Result]:
        """Kill every other task, and return the results that are left. Keeping nothing ends the run."""

    def hand_back(self, evict: bool) -> None:
        """Return what has not started, now and from now on. With `evict`, interrupt the rest too."""

    def lease(self, until: float) -> None:
        """Tasks in the submitter's directory may run until this monotonic time, and are then suspended."""

    async def tail(self, task: int, source: bytes, offset: int) -> bytes:
        """Part of what a running task has written. See the Tail message."""

    async def end_processes(self, session: int) -> bytes:
        """See the EndProcesses message. Returns what they printed as they ended."""

    def locate(self, digest: bytes, checked: bool = False) -> bytes:
        """The path of a blob that is here, or if it will be `checked`, may be. Raises BlobUnavailable."""
