"""Work Queue's coprocesses: long-lived programs at the worker that run functions by name.

Each says its name and a loopback port on stdout. For a task, the worker connects and sends
`<function> <task number> <length>` and the arguments; the program changes into `t.<number>` under its
starting directory, and answers. Both of its messages are a decimal length, a newline and that many bytes.
"""

import asyncio
import contextlib
import functools
import os
import shutil
import signal
import subprocess
import time
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from workyard.model.errors import BadInput, WorkyardError
from workyard.model.reports import TAIL_BYTES, ending, last_words
from workyard.model.task import Task
from workyard.worker.lifecycle import WorkerProcess
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import MARK
from workyard.workqueue.wire.orders import COPROCESS
from workyard.workqueue.worker.coprocess_tasks import run_in_coprocess

_START_S = 600.0
_LISTEN_S = 60.0
_ANSWER_LIMIT = 1 << 30
_BROKEN = (OSError, ValueError, EOFError, msgspec.DecodeError, asyncio.TimeoutError)


class _Greeting(msgspec.Struct):
    name: str
    port: int


class _Copy:
    """One running process."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.greeting: _Greeting
        self._printed = b""
        self._draining: asyncio.Task[None] | None = None

    async def greet(self) -> None:
        assert self.process.stdout
        self.greeting = msgspec.json.decode(await _frame(self.process.stdout), type=_Greeting)
        self._draining = asyncio.ensure_future(self._drain(self.process.stdout))

    async def call(self, request: bytes) -> bytes:
        reader, writer = await self._connect()
        try:
            writer.write(request)
            return await _frame(reader)
        finally:
            writer.close()

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    async def fate(self, error: Exception) -> str:
        with contextlib.suppress(asyncio.TimeoutError):
            code = await asyncio.wait_for(self.process.wait(), 1.0)
            return f"ended with {ending(code)}\n{last_words(self._printed)}".strip()
        return f"broke its protocol: {str(error) or 'it did not answer'}"

    async def _connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A coprocess may announce its port before it listens."""
        deadline = time.monotonic() + _LISTEN_S
        while True:
            try:
                return await asyncio.open_connection("127.0.0.1", self.greeting.port)
            except ConnectionRefusedError:
                if self.process.returncode is not None or time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.01)

    async def _drain(self, stdout: asyncio.StreamReader) -> None:
        while data := await stdout.read(1 << 16):
            self._printed = (self._printed + data)[-TAIL_BYTES:]


class Coprocesses:
    """Copies of one program. One that dies, or whose task is stopped, is replaced when next needed."""

    def __init__(self, program: str, count: int, workspace: bytes) -> None:
        found = shutil.which(program) or shutil.which(os.path.join(".", program))
        if not found:
            raise BadInput(f"the coprocess {program!r} is not an executable file here or on PATH")
        self._program, self._count, self._workspace = os.path.abspath(found), count, workspace
        self._turns = asyncio.Semaphore(count)
        self._idle: list[_Copy] = []
        self._copies: set[_Copy] = set()

    async def start(self) -> str:
        """Returns the name that the program gives itself."""
        self._idle = [await self._spawn()]
        self._idle += await asyncio.gather(*(self._spawn() for _ in range(self._count - 1)))
        return self._idle[0].greeting.name

    async def call(self, task: Task, sandbox: bytes) -> bytes:
        arguments = Path(os.fsdecode(sandbox), "infile").read_bytes()
        number = os.path.basename(sandbox).removeprefix(b"t.")
        if len(task.body.split()) != 1:
            raise WorkyardError(f"{task.body[:80]!r} cannot name a function of a coprocess")
        async with self._turns:
            copy = await self._take()
            try:
                answer = await copy.call(
                    b"%s %s %d\n%s" % (task.body.strip(), number, len(arguments), arguments)
                )
            except _BROKEN as error:
                raise WorkyardError(f"the coprocess {await copy.fate(error)}") from None
            else:
                self._idle.append(copy)
            finally:
                if copy not in self._idle:
                    self._end(copy)
        return answer

    def close(self) -> None:
        for copy in list(self._copies):
            self._end(copy)

    async def _take(self) -> _Copy:
        while self._idle:
            if (copy := self._idle.pop()).process.returncode is None:
                return copy
            self._end(copy)
        return await self._spawn()

    def _end(self, copy: _Copy) -> None:
        self._copies.discard(copy)
        copy.kill()

    async def _spawn(self) -> _Copy:
        process = await asyncio.create_subprocess_exec(
            self._program,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            cwd=self._workspace,
            env={**os.environb, MARK: self._workspace, b"WORK_QUEUE_SANDBOX": self._workspace},
            start_new_session=True,
            preexec_fn=process_tree.die_with_parent,
        )
        self._copies.add(copy := _Copy(process))
        try:
            await asyncio.wait_for(copy.greet(), _START_S)
        except _BROKEN as error:
            raise WorkyardError(f"the coprocess {self._program} {await copy.fate(error)}") from None
        finally:
            if not hasattr(copy, "greeting"):
                self._end(copy)
        return copy


@contextlib.asynccontextmanager
async def serving(worker: WorkerProcess) -> AsyncIterator[None]:
    """Run the worker's coprocess, and offer it as a feature."""
    options = worker.options
    copies = Coprocesses(
        options.coprocess, options.coprocesses or int(worker.capacity.resources.cores), worker.workspace.root
    )
    try:
        name = await copies.start()
        worker.core.coprocesses[name] = functools.partial(run_in_coprocess, copies.call, worker.workspace)
        options.features.append(COPROCESS + name)
        yield
    finally:
        copies.close()


async def _frame(reader: asyncio.StreamReader) -> bytes:
    header = await reader.readline()
    if not header.strip().isdigit() or int(header) > _ANSWER_LIMIT:
        raise ValueError(f"expected a length of up to {_ANSWER_LIMIT:,}, and got {header[:80]!r}")
    return await reader.readexactly(int(header))
