"""Results that stay on the worker that made them, and are computed again if it goes.

A result's *data* is needed while its future lives or an unfinished task uses it. Its *task* is needed
for longer: until no result that was made from it could have to be computed again.
"""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec.structs import replace

from workyard.journal.ledger import Ledger
from workyard.manager import destinations
from workyard.manager.lineage import Lineage
from workyard.manager.link import NativeLink, WorkerLink
from workyard.model.data import Blob
from workyard.model.errors import BadInput, Unreachable
from workyard.model.result import Outcome, Result
from workyard.model.task import SESSION_SHIFT, Parent, Spec, Task, show_id
from workyard.model.units import MB
from workyard.protocol.bulk_messages import Lead, Sealed, Want
from workyard.protocol.messages import Ack, Pin, Unpin
from workyard.protocol.sink import BlobUnavailable
from workyard.scheduler.actions import Assignment

if TYPE_CHECKING:
    from workyard.manager.core import Manager

_SHARE_OF_DISK = 0.25
"""A worker that keeps more than this sends further results to the manager."""


@dataclass(eq=False, slots=True)
class Temporary:
    spec: Spec
    task: Task
    result: Result | None = None
    """The latest, once it has first ended."""
    keeper: NativeLink | None = None
    pinned: list[Blob] = field(default_factory=list)
    copy: Result | None = None
    """The result with its blobs at the manager."""
    wanted: bool = True
    """The client still has its future."""
    users: set[int] = field(default_factory=set)
    heirs: int = 0
    preserved: list[bytes] = field(default_factory=list)
    recomputed: asyncio.Event | None = None
    """Exists while it is being computed again."""
    fetching: asyncio.Lock | None = None

    @property
    def is_at_hand(self) -> bool:
        return not self.recomputed and bool(self.copy or (self.keeper and self.keeper.is_open))


def _used(task: Task) -> list[Parent]:
    return [parent for parent in task.extra.parents if parent.uses_value] if task.extra else []


def _parts(result: Result | None) -> list[Blob]:
    return (
        [part for part in result.detail.parts if isinstance(part, Blob)] if result and result.detail else []
    )


class Temporaries:
    def __init__(self, manager: "Manager", ledger: Ledger) -> None:
        self.known: dict[int, Temporary] = {}
        self._manager = manager
        self._lineage = Lineage(os.fsencode(manager.directory.spool / "lineage"))
        self._uses: dict[int, list[Temporary]] = {}
        """What each unfinished task reads."""
        lines = [line for line in ledger.lines if line.spec.temporary] if ledger.has_temporaries() else []
        for line in sorted(lines, key=lambda line: line.task.id):
            if line.result and line.result.detail and line.result.detail.kept_on:
                for parent in _used(line.task):
                    if not parent.result and (made := ledger.lines.get(parent.id)):
                        parent.result = made.result
                self.known[line.task.id] = kept = Temporary(
                    line.spec, replace(line.task, attempt=line.attempt)
                )
                self._preserve(kept, line.result)

    def submitted(self, spec: Spec, tasks: list[Task]) -> None:
        for task in tasks:
            self._note_uses(task)
            if spec.temporary and spec.function and spec.retry_on_loss:
                self.known[task.id] = Temporary(spec, task)

    def keep(self, link: WorkerLink, results: list[Result]) -> None:
        """Leave the parts of these results on their worker, where that was asked for and it has room."""
        if not isinstance(link, NativeLink) or not link.serving:
            return
        for result in results:
            kept, parts = self.known.get(result.id), _parts(result)
            if not (kept and parts and result.detail and result.outcome is Outcome.SUCCESS):
                continue
            size = sum(part.size for part in parts)
            has_room = link.pinned_bytes + size <= link.offer.resources.disk_mb * MB * _SHARE_OF_DISK
            if has_room and self._manager.scheduler.holds(link.name, result.id, result.attempt):
                self._unpin(kept)
                result.detail.parts = [
                    Blob(p.digest, p.size) if isinstance(p, Blob) else p for p in result.detail.parts
                ]
                result.detail.kept_on, kept.keeper, kept.pinned = link.name, link, parts
                link.pinned_bytes += size
                link.send(Pin([part.digest for part in parts]))

    def settle(self, results: list[Result]) -> list[Result]:
        """Take note of tasks that have ended. Returns those that ended for the first time."""
        first = []
        for result in results:
            kept = self.known.get(result.id)
            if kept and kept.recomputed:
                self._recomputed(kept, result)
            else:
                first.append(result)
                if kept and result.detail and result.detail.kept_on:
                    self._preserve(kept, result)
                elif kept:
                    self._unpin(self.known.pop(result.id))
            for parent in self._uses.pop(result.id, ()):
                parent.users.discard(result.id)
                self._review(parent)
            if kept and kept.result:
                self._review(kept)
        return first

    def forget(self, ids: Iterable[int]) -> None:
        for task_id in ids:
            if kept := self.known.get(task_id):
                kept.wanted = False
                self._review(kept)

    def forget_session(self, number: int) -> None:
        self.forget([task_id for task_id in self.known if task_id >> SESSION_SHIFT == number])

    def check(self, assignment: Assignment) -> None:
        """Take out of the assignment each task that must wait for a parent to be computed again."""
        assignment.tasks = [task for task in assignment.tasks if not self._must_wait(task)]

    async def locate(self, link: NativeLink, task: Task, want: Want) -> bytes | Lead | None:
        """Where a worker can get a part of a parent's result. None if no temporary parent has that part."""
        for parent in _used(task):
            kept = self.known.get(parent.id)
            if kept and any(part.digest == want.digest for part in _parts(parent.result)):
                keeper = kept.keeper
                if want.peers and not want.failed and keeper and (peer := keeper.peer_for(link)):
                    return Lead(peer)
                for part in _parts(await self._bring(kept)):
                    if part.digest == want.digest:
                        return Sealed(part.path)
                self._manager.turn()
                if self._manager.scheduler.holds(link.name, task.id, task.attempt):
                    self._must_wait(task)
                raise BlobUnavailable(f"the result of task {show_id(parent.id)} was lost with its worker")
        return None

    async def fetch(self, task_id: int) -> Result:
        """The result with its blobs at the manager, or the failure to compute it again."""
        while kept := self.known.get(task_id):
            if copy := await self._bring(kept):
                return copy
            self._manager.turn()
            if not kept.is_at_hand:
                self._recompute([kept])
            if kept.recomputed:
                await kept.recomputed.wait()
            if kept.result and kept.result.outcome:
                return kept.result
        raise BadInput(f"the temporary result of task {show_id(task_id)} is no longer kept")

    def _note_uses(self, task: Task) -> None:
        if parents := [kept for parent in _used(task) if (kept := self.known.get(parent.id))]:
            self._uses[task.id] = parents
            for kept in parents:
                kept.users.add(task.id)

    def _preserve(self, kept: Temporary, result: Result) -> None:
        kept.result = result
        kept.spec, kept.task, kept.preserved = self._lineage.preserve(kept.spec, kept.task)
        for parent in self._parents_of(kept.task):
            parent.heirs += 1

    def _recomputed(self, kept: Temporary, result: Result) -> None:
        assert kept.recomputed
        kept.recomputed.set()
        kept.recomputed, kept.result = None, result
        kept.task.attempt = max(kept.task.attempt, result.attempt)
        if not (result.detail and result.detail.kept_on):
            self._unpin(kept)
            kept.copy = None if result.outcome else result

    def _parents_of(self, task: Task) -> list[Temporary]:
        return [kept for parent in _used(task) if (kept := self.known.get(parent.id)) and kept.result]

    def _must_wait(self, task: Task) -> bool:
        """Point the task at its parents' latest results. If some are lost, it waits for them."""
        if task.id not in self._uses:
            self._note_uses(task)
        if not (lost := self._refresh(task)):
            return False
        self._recompute(lost)
        # One of a halted category has already failed. The task then fails for want of its input.
        if awaited := [kept.task.id for kept in set(lost) if self._is_running(kept)]:
            self._manager.scheduler.await_parents(task.id, awaited, self._manager.now())
        return bool(awaited)

    def _is_running(self, kept: Temporary) -> bool:
        return self._manager.scheduler.find(kept.task.id) is not None

    def _refresh(self, task: Task) -> list[Temporary]:
        lost = []
        for parent in _used(task):
            if (kept := self.known.get(parent.id)) and kept.result:
                if kept.is_at_hand:
                    parent.result = kept.result
                else:
                    lost.append(kept)
        return lost

    def _recompute(self, lost: list[Temporary]) -> None:
        """Run these again, and before them whichever of their ancestors are lost too."""
        again: dict[int, Temporary] = {}
        pending = list(lost)
        while pending:
            kept = pending.pop()
            if kept.task.id not in again and not kept.recomputed:
                again[kept.task.id] = kept
                self._note_uses(kept.task)
                pending += self._refresh(kept.task)
        for kept in again.values():
            kept.recomputed = asyncio.Event()
        # A parent was submitted before its dependants, so its id is lower.
        for _, kept in sorted(again.items()):
            for parent in _used(kept.task):
                if (above := self.known.get(parent.id)) and self._is_running(above):
                    parent.result = None
            self._manager.scheduler.recompute(kept.spec, kept.task, self._manager.now())
        self._manager.wake()

    async def _bring(self, kept: Temporary) -> Result | None:
        """None if it is lost. Raises OSError if the manager cannot store it."""
        kept.fetching = kept.fetching or asyncio.Lock()
        async with kept.fetching:
            keeper, result = kept.keeper, kept.result
            if kept.copy or not (kept.is_at_hand and keeper and result and result.detail):
                return kept.copy
            prefix = os.fsencode(self._manager.directory.blobs / f"{result.id}-{os.urandom(6).hex()}-")
            parts = [
                Blob(part.digest, part.size, prefix + b"%d" % at) if isinstance(part, Blob) else part
                for at, part in enumerate(result.detail.parts)
            ]
            copy = replace(result, detail=replace(result.detail, parts=parts))
            try:
                for part in _parts(copy):
                    await keeper.fetch(result.id, part, Sealed(part.path), 0o600)
                kept.copy = copy
            except (BlobUnavailable, Unreachable):
                if kept.keeper is keeper:
                    self._unpin(kept)
            finally:
                if kept.copy is not copy:
                    self._delete(copy)
            self._review(kept)
            return kept.copy

    def _review(self, changed: Temporary) -> None:
        """Let go of whatever is no longer needed."""
        pending = [changed]
        while pending:
            kept = pending.pop()
            if kept.wanted or kept.users or kept.recomputed or not kept.result:
                continue
            self._unpin(kept)
            self._delete(kept.copy)
            kept.copy = None
            if not kept.heirs and self.known.get(kept.task.id) is kept:
                del self.known[kept.task.id]
                self._lineage.release(kept.preserved)
                for parent in self._parents_of(kept.task):
                    parent.heirs -= 1
                    pending.append(parent)

    def _unpin(self, kept: Temporary) -> None:
        if kept.keeper:
            kept.keeper.pinned_bytes -= sum(part.size for part in kept.pinned)
            if kept.result:
                # Or it would hold them until the journal is next synced.
                kept.keeper.send(Ack([kept.result.id], [kept.result.attempt]))
            kept.keeper.send(Unpin([part.digest for part in kept.pinned]))
            kept.keeper, kept.pinned = None, []

    def _delete(self, copy: Result | None) -> None:
        if paths := [part.path for part in _parts(copy)]:
            self._manager.on_thread(destinations.clear, paths)
