"""Work Queue and TaskVine as movers: see `movers.py`."""

from contextlib import contextmanager

from benchmarks.harness import background
from benchmarks.systems.cctools import PORT, Waiting, worker_command


class WorkQueue(Waiting):
    def __init__(self, module, secure):
        super().__init__(module.WorkQueue(PORT, ssl=secure or None))
        self.module = module

    def run(self, jobs):
        tasks = [self.module.Task(line) for line, _, _ in jobs]
        for task, (_, given, made) in zip(tasks, jobs, strict=True):
            task.specify_input_file(given, "in")
            task.specify_output_file(made, "out")
            task.specify_cores(1)
        self.results(list(map(self.enqueue, tasks)))

    def call(self, function, value):
        return self.results([self.enqueue(self.module.PythonTask(function, value))])[0]


class TaskVine(WorkQueue):
    def __init__(self, module, secure):
        Waiting.__init__(self, module.Manager(PORT, ssl=secure or None))
        self.module = module

    def run(self, jobs):
        tasks = [self.module.Task(line) for line, _, _ in jobs]
        for task, (_, given, made) in zip(tasks, jobs, strict=True):
            task.add_input(self.manager.declare_file(given), "in")
            task.add_output(self.manager.declare_file(made), "out")
            task.set_cores(1)
        self.results(list(map(self.enqueue, tasks)))


@contextmanager
def start(trial, secure):
    from ndcctools import taskvine, work_queue

    if trial.system == "taskvine":
        mover, worker = TaskVine(taskvine, secure), worker_command(trial, "vine_worker")
        worker.insert(1, f"--transfer-port={PORT + 1}")
    else:
        mover, worker = WorkQueue(work_queue, secure), worker_command(trial, "work_queue_worker")
    with background([worker[0], *["--ssl"] * secure, *worker[1:]]):
        yield mover
