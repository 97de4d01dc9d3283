"""A random program that is killed, edited and resumed, several times over.

The truth is kept apart from the manager's books: `made_from` says what each attempt was really given. Every
result that the program gets is checked against it, in both directions.
"""

from collections import Counter
from dataclasses import dataclass, field
from random import Random

from tests.scheduler.simulated_manager import ManagedSimulation
from tests.scheduler.simulated_worker import Plan, value_of
from workyard.model import records
from workyard.model.result import Outcome
from workyard.model.task import SESSION_SHIFT, Extra, Input, Output, Parent, Spec, Task
from workyard.wire.messages import Results

SOURCES = [b"/a", b"/b", b"/c"]


@dataclass(eq=False)
class Call:
    """One of the tasks that the program submits each time that it runs."""

    body: bytes
    parents: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    output: bytes = b""
    is_once_only: bool = False
    finished: bytes = b""
    """The value of its latest task, if that succeeded."""


class Program:
    """One run of it. It is also its session's channel."""

    def __init__(self, run):
        self.run, self.sim = run, run.sim
        self.session, self.results = None, {}
        self.due = {}
        """The values that must be reused."""
        for call in run.calls:
            if call.finished and self._stands(call, call.finished, self.due):
                self.due[call] = call.finished

    def _stands(self, call, value, values):
        files = self.sim.files
        now = call.body, [files.get(path) for path in call.inputs], [values.get(p) for p in call.parents]
        return self.run.made_from[value] == now and (not call.output or files.get(call.output) == value)

    async def submit(self):
        """Everything that has no result, in a few batches."""
        self.session, resumption = await self.sim.open(self, self.session)
        calls, random = [call for call in self.run.calls if call not in self.results], self.run.random
        while calls:
            size = random.choice([1, 3, 20])
            await resumption.submit([self._task(call) for call in calls[:size]])
            del calls[:size]

    def _id(self, call):
        return self.session << SESSION_SHIFT | self.run.calls.index(call) + 1

    def _task(self, call):
        sim, random, key = self.sim, self.run.random, self._id(call)
        extra = Extra(
            parents=[Parent(self._id(parent), True, self.results.get(parent)) for parent in call.parents],
            inputs=[Input(path, path) for path in call.inputs],
            outputs=[Output(call.output, call.output)] if call.output else None,
        )
        spec_id = self.session << SESSION_SHIFT | 1 + call.is_once_only
        spec = Spec(id=spec_id, category="work", retry_on_loss=not call.is_once_only)
        task = Task(
            key, spec.id, call.body, extra=extra if call.parents or call.inputs or call.output else None
        )
        fails = Outcome.EXIT if random.random() < 0.08 else None
        sim.plans.setdefault(key, Plan(key, random.choice([0.01, 1, 3]), fails))
        sim.journal[key] = spec, task
        return spec, [task]

    def send_all(self, _, results):
        self.send(Results(results))
        return 1

    def send(self, message):
        for result in message.results if isinstance(message, Results) else ():
            call = self.run.call_of(result.id)
            assert result.id == self._id(call) and call not in self.results, f"{result.id} is not awaited"
            self._check(call, result)
            self.results[call] = result

    def _check(self, call, result):
        values = {other: earlier.value for other, earlier in self.results.items() if not earlier.outcome}
        if call in self.due:
            assert result.value == self.due[call], f"{call.body} had finished, and was not reused"
            self.run.seen["reused"] += 1
        if not result.outcome:
            assert self._stands(call, result.value, values), f"{call.body} has an outdated result"
            assert result.value not in values.values(), f"{call.body} has another task's result"
            call.finished = result.value


class ResumedRun:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.sim = sim = ManagedSimulation(seed=seed)
        sim.output_s, sim.turn_s = random.choice([0, 0.2]), random.choice([0, 0.003])
        sim.files.update(dict.fromkeys(SOURCES, b"0"))
        sim.on_record = self._on_record
        self.calls, self.made_from, self.unended, self.seen = [], {}, set(), Counter()
        for _ in range(6):
            self.add_call()

    def call_of(self, task_id):
        return self.calls[task_id % (1 << SESSION_SHIFT) - 1]

    def _on_record(self, record):
        if isinstance(record, records.Submitted):
            for task in record.tasks:
                self.call_of(task.id).finished = b""
            self.seen["run again"] += len(record.replaces)
        elif isinstance(record, records.Started):
            for task_id in record.ids:
                self._on_start(self.sim.scheduler.find(task_id)[1])
        elif isinstance(record, records.Finished):
            for result in record.results:
                self._on_end(self.sim.journal[result.id][1], result)

    def _on_start(self, task):
        call, parents = self.call_of(task.id), task.extra.parents if task.extra else ()
        contents = [self.sim.files.get(path) for path in call.inputs]
        values = [parent.result.value for parent in parents]
        self.made_from[value_of(task.id, task.attempt)] = task.body, contents, values
        if call.is_once_only:
            assert task.body not in self.unended, f"{task.body} was cut short, and starts again"
            self.unended.add(task.body)

    def _on_end(self, task, result):
        if result.outcome not in (Outcome.CANCELLED, Outcome.LOST, Outcome.EVICTED):
            self.unended.discard(task.body)
        if not result.outcome:
            self.call_of(task.id).finished = result.value
            self.seen["taken over"] += task.id >> SESSION_SHIFT < self.program.session

    def add_call(self):
        random, number = self.random, len(self.calls)
        if random.random() < 0.25:
            self.calls.append(Call(b"draw"))
            return
        parents = random.sample(self.calls, min(number, random.choice([0, 0, 1, 2])))
        inputs = random.sample(SOURCES, random.choice([0, 1])) + [one.output for one in parents if one.output]
        output = random.choice([b"", b"/out%d" % number])
        is_once_only = not parents and random.random() < 0.3
        self.calls.append(Call(b"call %d, version 0" % number, parents, inputs, output, is_once_only))

    def edit(self):
        """There are only two versions of everything, so edits are often undone."""
        pick, files = self.random.choice, self.sim.files
        call, version = pick(self.calls), pick([b"0", b"1"])
        what = pick(["source", "source", "body", "output", "program"])
        if what == "source":
            files[pick(SOURCES)] = version
        elif what == "body" and call.body != b"draw":
            call.body = call.body[:-1] + version
        elif what == "output" and call.output:
            files[call.output] = version
            if version == b"0":
                del files[call.output]
        elif what == "program":
            self.add_call()

    def start(self, is_new_program):
        """The manager is killed. Either its program starts another, or the user runs the program again."""
        sim, pick = self.sim, self.random.choice
        sim.restart()
        if is_new_program:
            self.program = Program(self)
        sim.loop.after(pick([0, 0.5]), lambda: sim.loop.spawn(self.program.submit()))
        for worker in sim.workers.values():
            sim.after(pick([0, 0, 1, 50]), sim.rejoin, worker)

    def run(self):
        sim, pick = self.sim, self.random.choice
        sim.add_workers(2, pick([1, 4]))
        self.start(True)
        for _ in range(4):
            sim.advance(pick([0.4, 1, 2, 4, 10]))
            what = pick(["worker", "manager", "program", "program", "program"])
            if what == "worker":
                sim.lose(pick(list(sim.workers.values())))
                sim.add_worker(2)
                continue
            for _ in range(pick([0, 1, 3]) if what == "program" else 0):
                self.edit()
            self.start(what == "program")
        sim.advance(200)
        assert len(self.program.results) == len(self.calls), "a task has no result"
        assert not sim.scheduler.unfinished()
        return self.seen
