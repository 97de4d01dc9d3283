"""The attempts of cancelled tasks, while they have their grace. The scheduler has already forgotten them."""

import asyncio

from msgspec.structs import replace

from workyard.blobs.bulk_messages import Sealed
from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.manager.peers.links import Links
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.data import Data
from workyard.model.errors import WorkyardError
from workyard.model.records import Retried
from workyard.model.result import Outcome, Result
from workyard.wire.messages import Interrupt, Kill


class CancelledAttempts:
    def __init__(self, loop: MainLoop, log: RunLog, links: Links) -> None:
        self.links_by_task: dict[int, WorkerLink] = {}
        self.is_run_stopping = False
        """Whether every attempt is interrupted, though its task stays unfinished."""
        self._loop, self._log, self._links = loop, log, links
        self._stopping: dict[int, asyncio.Event] = {}
        self._results: dict[int, Result] = {}

    def interrupt(self, worker: str, ids: list[int]) -> None:
        if not isinstance(link := self._links.get(worker), NativeLink):
            self._links.send(worker, Kill(ids))
            return
        self.links_by_task.update(dict.fromkeys(ids, link))
        self._stopping.update(dict.fromkeys(ids, stopped := asyncio.Event()))
        answer = self._links.ask(link, lambda token: Interrupt(token, ids))
        self._loop.spawn(self._follow(link, ids, answer, stopped))

    def take_results(self, link: WorkerLink, results: list[Result]) -> list[Result]:
        """Keep those of the interrupted attempts, and return the rest."""
        if not self.links_by_task:
            return results
        ours = {
            result.id: result
            for result in results
            if result.outcome is Outcome.CANCELLED and self.links_by_task.get(result.id) is link
        }
        self._results |= ours
        return [result for result in results if result.id not in ours]

    async def stopped(self, ids: list[int] | None = None) -> None:
        """Until these tasks, or all that have been cancelled, have had their grace."""
        await self._loop.after_turn(lambda: None)
        wanted = self._stopping.keys() if ids is None else self._stopping.keys() & ids
        for event in {self._stopping[task_id] for task_id in wanted}:
            await event.wait()

    async def _follow(
        self, link: NativeLink, ids: list[int], answer: "asyncio.Future[bytes]", stopped: asyncio.Event
    ) -> None:
        await link.while_open(answer)
        if results := [self._results.pop(task_id) for task_id in self._results.keys() & ids]:
            kept = [await self._with_output(link, result) for result in results]
            self._log.record(Retried(self._loop.now(), kept))
            self._links.acknowledge(link, results)
            self._loop.wake()
        for task_id in ids:
            if self._stopping.get(task_id) is stopped:
                del self._stopping[task_id], self.links_by_task[task_id]
        stopped.set()

    async def _with_output(self, link: WorkerLink, result: Result) -> Result:
        store, detail = self._log.directory.store, result.detail
        assert detail

        async def fetched(data: Data) -> Data:
            if isinstance(data, bytes):
                return data
            stored = store.new_result(result.id, data)
            try:
                await link.fetch(result.id, data, Sealed(store.path(stored)), 0o600)
            except (OSError, WorkyardError):
                return b""
            return stored

        if self.is_run_stopping:
            why = "its manager was stopped"
            detail = replace(detail, summary=why, message=why)
        stdout, stderr = await fetched(detail.stdout), await fetched(detail.stderr)
        return replace(result, detail=replace(detail, stdout=stdout, stderr=stderr, parts=[], outputs=[]))
