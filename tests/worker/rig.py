"""A manager that does only what a test tells it to, so that the worker's conduct can be pinned down."""

import asyncio
import itertools
import os
import pickle
import socket
import threading
from pathlib import Path

import cloudpickle

from tests.harness import until
from workyard.auth import keys
from workyard.blobs.archive import digest_of
from workyard.blobs.bulk import Bulk
from workyard.blobs.writer import BlobUnavailable
from workyard.model.data import Blob
from workyard.model.resources import Allocation
from workyard.model.task import Batch, Extra, Spec, Task
from workyard.system.shared_directory import make_origin
from workyard.wire import messages as m
from workyard.wire.channel import Channel
from workyard.wire.lost_workers import LostList


class Rig:
    def __init__(self, processes, directory):
        self.results, self.running, self.joins, self.leaving, self.tails = {}, {}, [], [], {}
        self.fetched, self.ended = [], []
        self.silence_s, self.run_id, self.keep = 30.0, "run", None
        self.answers = self.acks = self.welcomes = True
        self.workdir, self._blobs = directory / "work", directory / "blobs"
        self._blobs.mkdir()
        self.origin = make_origin(os.getcwdb(), mark=False)
        self._processes, self._ids = processes, itertools.count(1)
        self._channel = self._bulk = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._greetings = []
        self._lost = LostList(directory / "alive")
        self.port = 0
        self.listen()

    def listen(self):
        context = keys.credentials("manager").context(server=True)
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self._server = self._wait(self._loop.create_server(self._accept, sock=listener, ssl=context))

    def start_worker(self, *flags, **options):
        joined = len(self.joins)
        words = ["worker", f"127.0.0.1:{self.port}", "--workdir", self.workdir, "--cores", 2, *flags]
        self.worker = self._processes.workyard(*words, **options)
        until(lambda: len(self.joins) > joined or self.worker.poll() is not None)
        return self.worker

    def send(self, message):
        self._loop.call_soon_threadsafe(lambda: self._channel.send(message))

    def cut(self, *, refuse=False):
        def cut():
            if refuse:
                self._server.close()
                self._lost.start()  # with no heartbeat beside it, as a dead manager leaves it
            if self._channel:
                self._channel.abort()

        self._loop.call_soon_threadsafe(cut)

    def spec(self, function=None, **fields):
        fields.setdefault("origin", self.origin)
        pickled = [cloudpickle.dumps(function)] if function else []
        return Spec(id=next(self._ids), category="test", function=pickled, **fields)

    def run(self, spec, bodies, allocation=None, extra=None):
        tasks = [Task(next(self._ids), spec.id, body, 1, 0.0, extra) for body in bodies]
        self.send(m.Run([Batch(spec.id, allocation or Allocation(), tasks)], [spec]))
        return [task.id for task in tasks]

    def again(self, spec, bodies):
        """More tasks of a spec that the worker has already timed, so that they share orders."""
        tasks = [Task(next(self._ids), spec.id, body, 1) for body in bodies]
        self.send(m.Run([Batch(spec.id, Allocation(), tasks)]))
        return [task.id for task in tasks]

    def start(self, command, allocation=None, inputs=None, outputs=None, **fields):
        extra = Extra(inputs=inputs, outputs=outputs) if (inputs, outputs) != (None, None) else None
        return self.run(self.spec(**fields), [os.fsencode(command)], allocation, extra)[0]

    def command(self, *arguments, **options):
        """The detail of a command's result."""
        return self.result(self.start(*arguments, **options)).detail

    def call(self, function, *args, allocation=None, **fields):
        return self.result(self.run(self.spec(function, **fields), [pickle.dumps(args)], allocation)[0])

    def result(self, task):
        return until(lambda: self.results.get(task))[-1]

    def blob(self, data):
        (self._blobs / digest_of(data).hex()).write_bytes(data)
        return Blob(digest_of(data), len(data))

    def read(self, data):
        if isinstance(data, bytes):
            return data
        self.send(m.OpenBulk())
        path = self._blobs / "fetched"
        self._wait(until(lambda: self._bulk).fetch(0, data, bytes(path)))
        content = path.read_bytes()
        path.unlink()
        return content

    def close(self):
        self.cut(refuse=True)
        for greeting in self._greetings:
            self._loop.call_soon_threadsafe(greeting.cancel)
        self._wait(asyncio.sleep(0.01))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _wait(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(60)

    def _accept(self):
        channel = Channel(m.Greeting)
        self._greetings.append(asyncio.ensure_future(self._greet(channel)))
        return channel

    async def _greet(self, channel):
        greeting = await channel.receive()
        if isinstance(greeting, m.JoinBulk):
            self._bulk = Bulk(channel, self._locate)
            return
        if isinstance(greeting, m.AskLease):
            channel.close()
            return
        while not self.welcomes:
            await asyncio.sleep(0.01)
        self._channel, self._unanswered = channel, 0
        keep = list(greeting.attempts) if self.keep is None else self.keep
        channel.send(m.Welcome("test", self.run_id, 1, self.silence_s, keep, self._lost.clues()))
        channel.serve(self._on_message, m.FromWorker)
        self.joins.append(greeting)

    async def _locate(self, want):
        self.fetched.append(want.digest)
        if not (path := self._blobs / want.digest.hex()).exists():
            raise BlobUnavailable("no such blob")
        return bytes(path)

    def _on_message(self, message):
        if isinstance(message, m.Done):
            for result in message.results:
                self.results.setdefault(result.id, []).append(result)
            if self.acks:
                results = message.results
                self._channel.send(m.Ack([r.id for r in results], [r.attempt for r in results]))
        elif isinstance(message, m.Running):
            self.running |= message.elapsed_s
        elif isinstance(message, m.Leaving):
            self.leaving.append(message.why)
        elif isinstance(message, m.Tailed):
            self.tails[message.token] = message.data
        elif isinstance(message, m.ProcessesEnded):
            self.ended.append(message.printed)
        elif isinstance(message, m.Beat):
            self._unanswered += 1
            while self.answers and self._unanswered:
                self._unanswered -= 1
                self._channel.send(message)


def pid_in(name):
    """The process id that a task writes to this file."""
    path = Path(name)
    return int(until(lambda: path.exists() and path.read_text().strip()))
