"""A slot's end of its task's requests. Only a task that makes one imports this. See `wire.task_requests`."""

import os
import socket

import msgspec

from workyard.model.errors import WorkyardError
from workyard.model.task import Task
from workyard.wire.framing import frame
from workyard.wire.messages import Answer, FromTask
from workyard.wire.task_requests import TaskRequest

_idle: list[socket.socket] = []
"""A connection carries one request at a time, so that threads and signal handlers need no lock."""
os.register_at_fork(after_in_child=_idle.clear)


def send(orders_fd: int, task: Task, request: TaskRequest, *, wants_answer: bool) -> msgspec.Raw:
    try:
        connection = _idle.pop()
    except IndexError:
        connection = _connect(orders_fd)
    try:
        connection.sendall(frame(FromTask(task.id, task.attempt, request, int(wants_answer))))
        size = int.from_bytes(_receive(connection, 4), "big")
        answer = msgspec.msgpack.decode(_receive(connection, size), type=Answer)
    except BaseException:
        connection.close()
        raise
    _idle.append(connection)
    if answer.error:
        raise answer.error.error()
    return answer.value


def _connect(orders_fd: int) -> socket.socket:
    near, far = socket.socketpair()
    near.setblocking(True)
    with far, socket.socket(fileno=os.dup(orders_fd)) as orders:
        # A default time-out that the task has set would leave the slot's own descriptor non-blocking.
        orders.setblocking(True)
        socket.send_fds(orders, [b"+"], [far.fileno()])
    return near


def _receive(connection: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (piece := connection.recv(min(size - len(data), 1 << 20))):
            raise WorkyardError("the task's worker has gone")
        data += piece
    return data
