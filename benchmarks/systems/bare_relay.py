"""A call's way through Workyard's four processes, with no scheduling, journal or checks.

The program's connection has a reading thread. The manager and the worker each pass bytes on from an event
loop, with TLS between them. The slot unpickles the call and runs it.
"""

import asyncio
import collections
import multiprocessing
import os
import pickle
import socket
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import uvloop

from benchmarks.systems import Cluster
from workyard.auth.certificates import issue
from workyard.auth.keys import Credentials
from workyard.auth.peer import MANAGER_HOST, Peer


class _Forwarder(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.other.transport.write(data)


def _forward(plain, encrypted, tls):
    async def serve():
        loop, one, other = asyncio.get_running_loop(), _Forwarder(), _Forwarder()
        one.other, other.other = other, one
        if tls.get("server_hostname"):
            await loop.connect_accepted_socket(lambda: one, plain)
            await loop.create_connection(lambda: other, sock=encrypted, **tls)
        else:
            await loop.connect_accepted_socket(lambda: other, encrypted, **tls)
            await loop.connect_accepted_socket(lambda: one, plain)
        await loop.create_future()

    uvloop.run(serve())


def _messages(link):
    with open(link.fileno(), "rb", closefd=False) as stream:
        while stream.peek():
            yield pickle.load(stream)


def _run_calls(link):
    for function, args in _messages(link):
        link.sendall(pickle.dumps(function(*args)))


class Relay(Cluster):
    def __init__(self, link):
        self.link, self.futures = link, collections.deque()
        threading.Thread(target=self._receive, daemon=True).start()

    def _receive(self):
        for value in _messages(self.link):
            self.futures.popleft().set_result(value)

    def submit(self, function, *args):
        self.futures.append(future := Future())
        self.link.sendall(pickle.dumps((function, args)))
        return future

    def results(self, handles):
        return [handle.result() for handle in handles]


@contextmanager
def start(trial):
    key = os.urandom(32)
    manager_tls = {"ssl": Credentials(issue(key, Peer("manager"))).context(server=True)}
    worker_tls = {"ssl": Credentials(issue(key, Peer("worker"))).context(), "server_hostname": MANAGER_HOST}
    (program, from_program), (to_slot, slot) = socket.socketpair(), socket.socketpair()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        to_manager = socket.create_connection(listener.getsockname())
        from_worker, _ = listener.accept()
    process = multiprocessing.get_context("fork").Process
    processes = [
        process(target=_forward, args=(from_program, from_worker, manager_tls)),
        process(target=_forward, args=(to_slot, to_manager, worker_tls)),
        process(target=_run_calls, args=(slot,)),
    ]
    for each in processes:
        each.start()
    try:
        yield Relay(program)
    finally:
        for each in processes:
            each.kill()
            each.join()
