from contextlib import contextmanager

import workyard
from benchmarks.harness import WORKYARD, background
from benchmarks.systems import Cluster


class Workyard(Cluster):
    def __init__(self, executor):
        self.executor = executor
        self.submit = executor.submit
        self.command = self.shell = executor.command

    def map(self, function, items):
        return list(self.executor.map(function, items))

    def outputs(self, handles):
        return [handle.result().stdout for handle in handles]


@contextmanager
def start(trial):
    worker = [*WORKYARD, "worker", "bench", "--cores", str(trial.cores)]
    with background(worker), workyard.Executor(name="bench") as executor:
        executor.submit(int).result()
        yield Workyard(executor)
