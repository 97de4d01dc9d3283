"""The manager's real sessions and resume around the scheduler, with a make-believe loop, journal and files.

A simulation's `files` say what each path holds. An input is stamped when its task is sent, and a success's
value becomes the content of its outputs.
"""

import types
from collections import deque
from types import SimpleNamespace

import msgspec

from tests.scheduler.simulation import Simulation
from workyard.blobs.store import BlobStore
from workyard.journal.run_state import RunState
from workyard.manager.peers.session import ClientSession
from workyard.manager.peers.sessions import Sessions
from workyard.manager.resume.resumption import Resumption
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.model import records
from workyard.model.data import Stamp
from workyard.scheduler import Scheduler

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(records.Record).decode


class SimulatedLoop:
    """Stands in for `MainLoop`. A coroutine waits by yielding a function, which is told how to go on."""

    def __init__(self, sim):
        self.sim, self.tell = sim, sim.tell
        self.waiters = deque()

    def now(self):
        return self.sim.now

    def wake(self):
        self.sim.is_turn_due = True

    def after(self, delay_s, function):
        due = [function]
        self.sim.after(delay_s, lambda: due and self is self.sim.loop and function())
        return SimpleNamespace(cancel=due.clear)

    @types.coroutine
    def on_thread(self, function, *arguments):
        """Results can arrive both before and after it runs."""
        yield self._soon
        value = function(*arguments)
        yield self._soon
        return value

    @types.coroutine
    def after_turn(self, function):
        self.wake()
        yield self.waiters.append
        return function()

    def spawn(self, work):
        try:
            work.send(None)(lambda: self.spawn(work))
        except StopIteration:
            return

    def _soon(self, go_on):
        self.after(self.sim.random.choice([0, 0.001, 0.3]), go_on)


class SimulatedLog:
    """Stands in for `RunLog`. What has not been committed dies with the manager."""

    directory = SimpleNamespace(store=BlobStore())
    journal = True

    def __init__(self, written):
        self.listeners, self._written, self._unwritten = [], written, []

    def record(self, record):
        self._unwritten.append(_encode(record))
        for listener in self.listeners:
            listener(record)

    def commit(self, then=None):
        self._written += self._unwritten
        self._unwritten.clear()
        if then:
            then()


class GivenFiles(dict):
    """Contents by path. Stands in for `DigestCache`."""

    def stamp(self, path):
        return Stamp(path, self.get(path, b""))

    def matches(self, path, stamp, shallow):
        return self.get(path) == stamp.mark


class ManagedSimulation(Simulation):
    def __init__(self, policy=None, seed=0):
        super().__init__(policy, seed)
        self.files, self.written = GivenFiles(), []
        self.on_record = lambda record: None
        self.restart()

    def restart(self):
        """The manager is killed, and another reads its journal. No worker or program has joined it yet."""
        self.scheduler = Scheduler(self.scheduler.state.policy, name="sim", seed=self.random.randrange(1000))
        for worker in self.workers.values():
            worker.link = None
        self.loop, self.log = SimulatedLoop(self), SimulatedLog(self.written)
        self.log.listeners.append(lambda record: self.on_record(record))
        self.run_state = RunState().apply_all(map(_decode, self.written))
        self.sessions = Sessions(self.loop, self.scheduler, self.run_state.sessions)
        links = SimpleNamespace(get=self._link, send=self._send_kill)
        dispatcher = SimpleNamespace(expect=lambda task, line: None)
        receiver = SimpleNamespace(receive=super().receive, sweep_drafts=lambda task: None)
        self.unclaimed = UnclaimedAttempts(self.loop, links, dispatcher, receiver, self.run_state, 30)

    def _link(self, name):
        return self.workers[name] if self.workers[name].link else None

    def _send_kill(self, name, message):
        self.workers[name].tell(self.workers[name].kill, message.ids)

    async def open(self, channel, number=None):
        """Gives what a program submits to. `number` is that of a session that carries on."""
        number = self.sessions.next_number if number is None else number
        session = ClientSession(self.loop, self.scheduler, self.log, None, number, channel)
        self.sessions.add(session)
        parts = self.loop, self.scheduler, self.log, self.sessions, self.unclaimed, self.files, None
        settings = SimpleNamespace(dry_run=False, directory=b"")
        resumption = Resumption(*parts, settings, session, self.run_state, True)
        await resumption.load()
        self.log.record(records.SessionOpened(self.now, number))
        self.log.commit()
        session.opened = True
        return number, resumption

    def welcome(self, worker, held):
        return super().welcome(worker, held) + self.unclaimed.keep(worker.name, held)

    def receive(self, worker, results):
        if results := self.unclaimed.park(worker, results):
            super().receive(worker, results)

    def cut(self, worker):
        self.unclaimed.worker_left(worker.name)
        super().cut(worker)

    def carry_out(self, actions):
        stamps = {result.id: self._publish(result) for result in actions.finished if not result.outcome}
        super().carry_out(actions)
        if actions.retried:
            self.log.record(records.Retried(self.now, actions.retried))
        for assignment in actions.assign:
            self.log.record(self._started(assignment))
        for dismissal in actions.dismiss:
            self.unclaimed.worker_left(dismissal.worker)
        if results := actions.finished:
            self.log.record(records.Finished(self.now, results, stamps))
            self.sessions.deliver(results)

    def step(self):
        super().step()
        self.log.commit()
        while self.loop.waiters and not self.is_turn_due:
            self.loop.waiters.popleft()()

    def _started(self, assignment):
        tasks = assignment.tasks
        inputs = {
            task.id: [self.files.stamp(given.path) for given in task.extra.inputs or ()]
            for task in tasks
            if task.extra
        }
        ids, attempts = [task.id for task in tasks], [task.attempt for task in tasks]
        return records.Started(self.now, assignment.worker, assignment.allocation, ids, attempts, inputs)

    def _publish(self, result):
        _, task = self.journal[result.id]
        paths = [output.path for output in (task.extra and task.extra.outputs) or ()]
        self.files.update(dict.fromkeys(paths, result.value))
        return [self.files.stamp(path) for path in paths]
