"""A slot's life: take an order, run its tasks in turn, say so."""

import contextlib
import mmap
import os
import sys
import time
from collections.abc import Callable
from typing import NoReturn

import msgspec

from workyard.model.errors import say
from workyard.model.reports import describe
from workyard.model.result import Result
from workyard.model.task import Spec, Task, leader_of
from workyard.worker.machine import process_tree
from workyard.worker.machine.workspace import Workspace
from workyard.worker.task import current
from workyard.worker.task.progress_file import (
    ENDED,
    HEADER_BYTES,
    MAPPED_BYTES,
    NUMBERS_BYTES,
    STARTED,
    STOPPED,
    Order,
)
from workyard.worker.task.runner import TaskRunner

_OUT_OF_MEMORY_FIRST = "500"
_decode = msgspec.msgpack.Decoder(Order).decode


def runner_class(functions: bool) -> type[TaskRunner]:
    """The fork server calls this before it forks, so that each import is paid once."""
    if functions:
        from workyard.worker.task.functions import FunctionRunner

        return FunctionRunner
    from workyard.worker.task.commands import CommandRunner

    return CommandRunner


def main(
    kind: Callable[..., TaskRunner], workspace: Workspace, number: int, orders: int, progress_fd: int
) -> NoReturn:
    exit_code = 1
    try:
        os.setsid()
        process_tree.adopt_orphans()
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write(_OUT_OF_MEMORY_FIRST)
        os.set_inheritable(orders, False)
        os.set_inheritable(progress_fd, False)
        _Slot(kind, workspace, number, orders, progress_fd).serve()
        exit_code = 0
    except OSError as error:
        say(f"a process that runs tasks cannot go on: {describe(error)}")
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(exit_code)


class _Slot:
    def __init__(
        self,
        kind: Callable[..., TaskRunner],
        workspace: Workspace,
        number: int,
        orders: int,
        progress_fd: int,
    ) -> None:
        self._orders, self._progress_fd = orders, progress_fd
        self._view = memoryview(mmap.mmap(progress_fd, MAPPED_BYTES))
        current.orders_fd = orders
        self._runner = kind(workspace, number, self._view[:NUMBERS_BYTES].cast("d"))
        self._specs: dict[int, Spec] = {}
        self._forked = False
        os.register_at_fork(after_in_child=self._disown)

    def serve(self) -> None:
        with contextlib.suppress(ConnectionError), open(self._orders, "rb", 1 << 16, closefd=False) as stream:
            while not self._runner.spent and (length := stream.read(4)):
                order = _decode(stream.read(int.from_bytes(length, "big")))
                self._work(self._begin(order), order.tasks)
                self._runner.review()
                if not self._runner.spent:
                    os.write(self._orders, b".")
                    self._runner.tidy()
        self._runner.end()

    def _begin(self, order: Order) -> Callable[[Task], Result]:
        if order.forget:
            self._specs.clear()
            self._runner.forget()
        if order.spec:
            self._specs[order.serial] = order.spec
        run = self._runner.begin(order, spec := self._specs[order.serial])
        if spec.made_in and any(map(leader_of, order.tasks)):
            from workyard.worker.task.chains import Chains

            return Chains(run, order.tasks).run
        return run

    def _work(self, run: Callable[[Task], Result], tasks: list[Task]) -> None:
        # This is paid for each call, so all that it uses is local.
        progress_fd, view, runner, began = self._progress_fd, self._view, self._runner, self._runner.began
        encode, advance, clock, step = msgspec.msgpack.encode, os.lseek, time.monotonic, STARTED + ENDED
        start = HEADER_BYTES
        began[0] = clock()
        position = advance(progress_fd, STARTED, os.SEEK_CUR)
        for task in tasks:
            if position >= STOPPED:
                return
            data = encode(run(task))
            if self._forked:
                os._exit(0)
            size = len(data)
            end = start + size
            if end > MAPPED_BYTES or runner.spent:
                os.pwrite(progress_fd, data, start)
                advance(progress_fd, ENDED + size, os.SEEK_CUR)
                return
            view[start:end] = data
            start = end
            began[0] = clock()
            position = advance(progress_fd, step + size, 1)

    def _disown(self) -> None:
        """A task forked. If the copy returns from the task, it must not go on to the next."""
        self._forked = True
