from contextlib import contextmanager

from ndcctools import work_queue

from benchmarks.harness import background
from benchmarks.systems.cctools import PORT, Waiting, worker_command


class WorkQueue(Waiting):
    def submit(self, function, *args):
        return self._on_one_core(work_queue.PythonTask(function, *args))

    def command(self, line):
        return self._on_one_core(work_queue.Task(line))

    def _on_one_core(self, task):
        task.specify_cores(1)
        return self.enqueue(task)


@contextmanager
def start(trial):
    manager = work_queue.WorkQueue(PORT)
    with background(worker_command(trial, "work_queue_worker")):
        yield WorkQueue(manager)
