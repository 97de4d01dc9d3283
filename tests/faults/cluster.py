"""One named run with real workers, and the means to harm them."""

import contextlib
import os
import signal
from pathlib import Path

import psutil

from tests.faults.link import Link
from tests.harness import until
from workyard import Executor
from workyard.catalog import registry

NAME = "faults"
LISTEN = {"bind": "127.0.0.1", "advertise": "127.0.0.1"}


class Cluster:
    """Each worker's tasks see its number as $WORKER."""

    def __init__(self, processes):
        self.processes = processes
        self.workdir = Path("workers").absolute()
        self.workdir.mkdir()
        self.workers = []
        self._closing = contextlib.ExitStack()

    def executor(self, **options):
        yard = Executor(NAME, **LISTEN, **options)
        self._closing.callback(_abandon, yard)
        return yard

    def link(self):
        return self._closing.enter_context(contextlib.closing(Link(NAME)))

    def worker(self, *words, cores=1, through=None, **variables):
        variables = {"WORKER": len(self.workers)} | variables
        words += tuple(f"--env={name}={value}" for name, value in variables.items())
        target = through.address if through else NAME
        worker = self.processes.workyard(
            "worker", target, "--cores", cores, "--workdir", self.workdir, *words
        )
        self.workers.append(worker)
        return worker

    def signal_job(self, worker, number):
        """As a batch system does: the worker and all that it started."""
        family = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(recursive=True)]
        _signal(family, number)
        return family

    def freeze(self, worker):
        """As when its node hangs: the worker and all that it started. Gives the function that thaws them."""
        family = self.signal_job(worker, signal.SIGSTOP)
        self._closing.callback(_signal, family, signal.SIGCONT)
        return lambda: _signal(family, signal.SIGCONT)

    def close(self):
        self._closing.close()


def manager():
    return next((run for run in registry.managers() if run.name == NAME), None)


def wait_for_workers(yard, number):
    until(lambda: yard.status().pool.connected == number)


def lines(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def _signal(family, number):
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.send_signal(number)


def _abandon(yard):
    """Leave the block as Ctrl-C does, so that a failed test does not wait for its tasks."""
    yard.__exit__(KeyboardInterrupt, KeyboardInterrupt(), None)
