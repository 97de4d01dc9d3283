"""What Work Queue and TaskVine have in common: tasks go in, and come back through `wait`."""

import os

from benchmarks.systems import Cluster

PORT = 9123


class Waiting(Cluster):
    def __init__(self, manager):
        os.environ["CATALOG_HOST"] = "127.0.0.1:9"
        self.manager = manager

    def shell(self, line):
        return self.command(line)

    def enqueue(self, task):
        self.manager.submit(task)
        return task

    def results(self, handles):
        while not self.manager.empty():
            self.manager.wait(5)
        return [task.output for task in handles]


def worker_command(trial, program):
    return [trial.stock(program), "--cores", str(trial.cores), "127.0.0.1", str(PORT)]
