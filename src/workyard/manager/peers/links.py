"""The connected workers by name, and the ways to speak to them. `manager/connections/workers.py` hears what
they say."""

import asyncio
import itertools
from collections.abc import Callable
from weakref import WeakValueDictionary

from workyard.journal.run_state import RunState
from workyard.manager.peers.link import NativeLink, WorkerLink
from workyard.manager.peers.slot_numbers import SlotNumbers
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.result import Result
from workyard.scheduler import Scheduler
from workyard.wire.messages import Ack, EndProcesses, Tail, ToWorker

_ACK_DELAY_S = 0.5
_TAIL_S = 10.0
_PRINTED_BYTES = 1 << 20


class Links(dict[str, WorkerLink]):
    def __init__(
        self, loop: MainLoop, scheduler: Scheduler, log: RunLog, run_state: RunState, silence_s: float
    ) -> None:
        self.other_traffic = 0, 0, 0.0
        """As `WorkerLink.traffic`, for workers that have left and for files that rode in messages."""
        self._loop, self._scheduler, self._journal = loop, scheduler, log.journal
        self._to_ack: set[WorkerLink] = set()
        self._acking = False
        self.slots = SlotNumbers(self, run_state, loop.now, log.record, silence_s)
        self._tokens = itertools.count()
        self._answers = WeakValueDictionary[tuple[WorkerLink, int], asyncio.Future[bytes]]()

    def has(self, link: WorkerLink) -> bool:
        """False once it has left, even if that worker has since connected again."""
        return self.get(link.name) is link

    def send(self, worker: str, message: ToWorker) -> None:
        if link := self.get(worker):
            link.send(message)

    def add_traffic(self, sent: int, received: int, seconds: float = 0.0) -> None:
        so_far = self.other_traffic
        self.other_traffic = so_far[0] + sent, so_far[1] + received, so_far[2] + seconds

    async def tail(self, task_id: int, source: bytes, offset: int) -> bytes | None:
        """What a running task has written since `offset`; None if it is on no worker."""
        link = self.get(self._scheduler.worker_of(task_id) or "")
        if link is None:
            return None
        try:
            return await asyncio.wait_for(self.ask(link, lambda n: Tail(n, task_id, source, offset)), _TAIL_S)
        except asyncio.TimeoutError:
            return b""

    async def end_processes(self, session: int) -> bytes:
        """End those that ran a session's functions, so that their files are whole. Returns their output."""
        native = [link for link in self.values() if isinstance(link, NativeLink)]
        asked = {link: self.ask(link, lambda token: EndProcesses(token, session)) for link in native}
        for link, answer in asked.items():
            await link.while_open(answer)
        return b"".join(answer.result() for answer in asked.values() if answer.done())[-_PRINTED_BYTES:]

    def ask(self, link: WorkerLink, question: Callable[[int], ToWorker]) -> asyncio.Future[bytes]:
        token = next(self._tokens)
        answer = self._answers[link, token] = asyncio.get_running_loop().create_future()
        link.send(question(token))
        return answer

    def answered(self, link: WorkerLink, token: int, data: bytes) -> None:
        if (answer := self._answers.get((link, token))) and not answer.done():
            answer.set_result(data)

    def acknowledge(self, link: WorkerLink, results: list[Result]) -> None:
        """Let the worker drop these, once whatever came of them is safely on disk."""
        link.unacked += results
        self._to_ack.add(link)
        if not self._acking:
            self._acking = True
            self._loop.spawn(self._send_acks())

    async def _send_acks(self) -> None:
        while self._to_ack:
            await asyncio.sleep(_ACK_DELAY_S)
            acks = await self._loop.after_turn(self._take_acks)
            if self._journal and not await self._journal.sync():
                return
            for link, ack in acks.items():
                if self.has(link):
                    link.send(ack)
        self._acking = False

    def _take_acks(self) -> dict[WorkerLink, Ack]:
        acks = {}
        while self._to_ack:
            link = self._to_ack.pop()
            results, link.unacked = link.unacked, []
            acks[link] = Ack([result.id for result in results], [result.attempt for result in results])
        return acks
