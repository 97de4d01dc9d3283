from contextlib import contextmanager

from ndcctools import taskvine

from benchmarks.harness import background
from benchmarks.systems import apply
from benchmarks.systems.cctools import PORT, Waiting, worker_command


class TaskVine(Waiting):
    """Calls go to warm libraries, one for each core, which is TaskVine's fast path."""

    has_library = False

    def submit(self, function, *args):
        if not self.has_library:
            library = self.manager.create_library_from_functions(
                "bench", apply, add_env=False, exec_mode="direct"
            )
            library.set_cores(1)
            library.set_function_slots(1)
            self.manager.install_library(library)
            self.has_library = True
        return self.enqueue(taskvine.FunctionCall("bench", "apply", function, args))

    def command(self, line):
        task = taskvine.Task(line)
        task.set_cores(1)
        return self.enqueue(task)


@contextmanager
def start(trial):
    manager = taskvine.Manager(PORT)
    with background([*worker_command(trial, "vine_worker"), "--transfer-port", str(PORT + 1)]):
        yield TaskVine(manager)
