"""Have the workers end the processes that ran a session's functions, so that their files are whole."""

import asyncio
import itertools
from collections.abc import Iterable

from workyard.manager.link import NativeLink, WorkerLink
from workyard.protocol.messages import EndProcesses, ProcessesEnded

_CHECK_S = 0.1
_PRINTED_BYTES = 1 << 20


class ProcessEnds:
    def __init__(self) -> None:
        self._tokens = itertools.count()
        self._answers: dict[tuple[WorkerLink, int], asyncio.Future[bytes]] = {}

    async def ask(self, links: Iterable[WorkerLink], session: int) -> bytes:
        """Waits until each worker has answered or gone. Returns what the processes printed as they ended."""
        token, loop = next(self._tokens), asyncio.get_running_loop()
        asked = {link: loop.create_future() for link in links if isinstance(link, NativeLink)}
        for link, answer in asked.items():
            self._answers[link, token] = answer
            link.send(EndProcesses(token, session))
        try:
            while awaited := [answer for link, answer in asked.items() if link.is_open and not answer.done()]:
                await asyncio.wait(awaited, timeout=_CHECK_S)
        finally:
            for link in asked:
                del self._answers[link, token]
        return b"".join(answer.result() for answer in asked.values() if answer.done())[-_PRINTED_BYTES:]

    def answered(self, link: WorkerLink, message: ProcessesEnded) -> None:
        if (answer := self._answers.get((link, message.token))) and not answer.done():
            answer.set_result(message.printed)
