"""The least that can keep a stock worker busy, to mark what that worker allows any manager.

It has the methods of `cctools_movers.WorkQueue`. It schedules nothing, survives no fault, and writes outputs
straight to their places. It also queues tasks at the worker, from where no manager could take them back.
"""

import itertools
import os
import socket
from dataclasses import dataclass

from benchmarks.systems.cctools import PORT

_AHEAD = 4
"""Tasks at the worker for each core. Sixteen gained nothing more."""
_PIECE_BYTES = 1 << 18


@dataclass
class Task:
    line: str
    given: bytes | str | None = None
    """The content of `in`, or its path."""
    made: str | None = None
    """Where `out` goes."""
    output: str = ""

    def specify_buffer(self, text, _name):
        self.given = text.encode()

    def specify_cores(self, _cores):
        """Every task has one."""


class BareManager:
    def __init__(self, cores):
        self.module, self.Task, self._window = self, Task, _AHEAD * cores
        self._listener, self._numbers = socket.create_server(("127.0.0.1", PORT)), itertools.count(1)
        self._socket, self._is_told, self._buffer = None, False, memoryview(bytearray(_PIECE_BYTES))

    def enqueue(self, task):
        return task

    def run(self, jobs):
        self.results([Task(*job) for job in jobs])

    def results(self, tasks):
        if not self._socket:
            self._socket = self._listener.accept()[0]
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._reader, self._writer = (self._socket.makefile(mode, 1 << 16) for mode in ("rb", "wb"))
        waiting, sent = iter(tasks), {}
        while True:
            for task in itertools.islice(waiting, self._window - len(sent)):
                sent[self._start(task)] = task
            if not sent:
                return [task.output for task in tasks]
            self._collect(sent)

    def _start(self, task):
        number, files = next(self._numbers), b""
        if task.given is not None:
            self._put(b"in%d" % number, task.given)
            files += b"infile in%d in 0\n" % number
        if task.made:
            files += b"outfile out%d out 0\n" % number
        line = task.line.encode()
        self._writer.write(b"task %d\ncmd %d\n%scores 1\n%send\n" % (number, len(line), line, files))
        return number

    def _put(self, name, given):
        if isinstance(given, bytes):
            self._writer.write(b"put %s %d 0644\n%s" % (name, len(given), given))
        elif os.path.isdir(given):
            self._writer.write(b"dir %s\n" % name)
            for entry in os.scandir(given):
                with open(entry, "rb", buffering=0) as file:
                    self._put(entry.name.encode(), file.read())
            self._writer.write(b"end\n")
        else:
            self._writer.write(b"put %s %d 0644\n" % (name, os.path.getsize(given)))
            # With sendfile, the worker took longer to receive it.
            with open(given, "rb", buffering=0) as file:
                while size := file.readinto(self._buffer):
                    self._writer.write(self._buffer[:size])

    def _collect(self, sent):
        """Take the next batch of results, and their outputs."""
        self._writer.flush()
        while not self._is_told:
            self._line()
        self._is_told, ended = False, {}
        for _, _, _, size, _, number in self._ask(b"send_results -1\n", (b"result",)):
            task = ended[int(number)] = sent.pop(int(number))
            task.output = self._reader.read(int(size)).decode()
        for number, task in ended.items():
            if task.made:
                self._get(b"out%d" % number, os.fsencode(task.made))
            self._writer.write(b"kill %d\n" % number)
            # Directories stay, as under a stock manager. Deleting many files slows the making of more.
            if not (task.made and os.path.isdir(task.made)):
                self._writer.write(b"unlink out%d\n" % number * bool(task.made))
                self._writer.write(b"unlink in%d\n" % number * (task.given is not None))

    def _get(self, name, destination):
        for kind, path, size in self._ask(b"get %s 1\n" % name, (b"dir", b"file")):
            path = destination + path.removeprefix(name)
            if kind == b"dir":
                os.mkdir(path)
                continue
            file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            for left in range(int(size), 0, -_PIECE_BYTES):
                piece = self._buffer[: min(left, _PIECE_BYTES)]
                self._reader.readinto(piece)
                os.write(file, piece)
            os.close(file)

    def _ask(self, order, kinds):
        self._writer.write(order)
        self._writer.flush()
        return (words for words in iter(self._line, [b"end"]) if words[0] in kinds)

    def _line(self):
        if not (words := self._reader.readline().split()):
            raise EOFError("the worker has gone")
        self._is_told |= words == [b"available_results"]
        return words
