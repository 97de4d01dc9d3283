"""Managers to test against: Workyard's with chosen admission, stock's, and a scripted stand-in."""

import contextlib
import os
import socket
from pathlib import Path

from tests.harness import until
from workyard.client.session.connection import Connection
from workyard.client.session.session import Session
from workyard.model.resources import Request
from workyard.model.settings import ManagerSettings
from workyard.model.status import Snapshot
from workyard.model.task import STOCK_OPTIONS, Extra, Place, Spec
from workyard.wire.requests import Admit, GetStatus


class Queue:
    """A Workyard manager whose tasks follow Work Queue's conventions."""

    def __init__(self, name="", **admission):
        self.notices = []
        settings = ManagerSettings(name=name, bind="127.0.0.1", admit=False)
        self.session = Session(settings, local_cores=None, on_notice=self.notices.append)
        self.session.set(Admit(**admission))
        self.port = self.session.run.port

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.close()

    def status(self):
        return self.session.ask(GetStatus(), Snapshot)

    def told(self, text):
        return until(lambda: [notice for notice in self.notices if text in notice])

    def submit(self, command, inputs=(), outputs=(), **spec):
        usual = {"request": Request(cores=1), "place": Place.SANDBOX, "enforce": False, **STOCK_OPTIONS}
        spec = self.session.spec(Spec(id=0, category="default", **usual | spec))
        extra = Extra(inputs=list(inputs), outputs=list(outputs))
        return self.session.submit(spec, os.fsencode(command), None, 0.0, extra)

    def result(self, job):
        until(lambda: self.session.results(0.02) is not None and job.result)
        return job.result

    def run(self, *task, **spec):
        return self.result(self.submit(*task, **spec))


def workers_of(name):
    with Connection(name) as connection:
        return connection.ask(GetStatus(), Snapshot).workers


def here(name):
    return os.fsencode(Path(name).absolute())


def stock_program(processes, cctools, script, *words):
    """Start a program on stock's own Python. Returns it and its manager's port, which it writes to `port`."""
    process = processes.start(cctools / "bin/python", Path(__file__).with_name(script), *words)
    return process, read_port("port")


def read_port(path):
    return int(until(lambda: Path(path).exists() and Path(path).read_text().strip()))


class Wire:
    """One end of a connection, driven line by line."""

    def __init__(self, connection):
        connection.settimeout(60)
        self.connection, self._file = connection, connection.makefile("rb")

    @classmethod
    def dial(cls, port):
        return cls(socket.create_connection(("127.0.0.1", port)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.connection.close()

    def send(self, data):
        with contextlib.suppress(ConnectionError):
            self.connection.sendall(data)

    def expect(self, start):
        """Skip to the line that starts so, and return its words."""
        while not (line := self._file.readline()).startswith(start):
            assert line, f"the connection ended before {start}"
        return line.split()

    def read(self, size):
        return self._file.read(size)

    def rest(self):
        """All that comes until the other end closes."""
        with contextlib.suppress(ConnectionError):
            return self._file.read()
        return b""

    def finish(self):
        """Say no more, and wait until the other end has taken that in."""
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)
        self.rest()
