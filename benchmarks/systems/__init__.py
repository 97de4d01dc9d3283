"""Workyard and each peer behind one small interface, so that a workload is written once.

Workyard runs as users get it: named, journaled, over TLS, with a separate worker. Each peer gets the
settings that made it fastest, and no encryption or journal.
"""

import importlib
import shlex
import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from benchmarks.harness import Measure, Trial

EVERY = ("workyard", "work_queue", "taskvine", "dask", "ray", "parsl")
WITH_FUTURES = ("workyard", "dask", "ray", "parsl")


class Cluster:
    def submit(self, function: Callable[..., Any], *args: Any) -> Any:
        """Start one call. In the systems `WITH_FUTURES`, a handle as an argument is a dependency."""
        raise NotImplementedError

    def submit_once(self, function: Callable[..., Any], *args: Any) -> Any:
        """Start the only call of a function. A system that registers each function passes this as data."""
        return self.submit(function, *args)

    def results(self, handles: Sequence[Any]) -> list[Any]:
        return [handle.result() for handle in handles]

    def map(self, function: Callable[..., Any], items: Iterable[Any]) -> list[Any]:
        return self.results([self.submit(function, item) for item in items])

    def share(self, value: Any) -> Any:
        """What to pass in place of a large argument that many calls use."""
        return value

    def command(self, line: str) -> Any:
        """Start one command, which needs no shell."""
        return self.submit(output_of, line)

    def shell(self, line: str) -> Any:
        """Start a line for the shell. A system that takes such lines as they are has no need of this one."""
        return self.command(shlex.join(["sh", "-c", line]))

    def outputs(self, handles: Sequence[Any]) -> list[str]:
        return self.results(handles)


def apply(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    return function(*args)


def output_of(line: str) -> str:
    return subprocess.run(shlex.split(line), capture_output=True, text=True, check=True).stdout


def start(trial: Trial) -> AbstractContextManager[Cluster]:
    return importlib.import_module(f"benchmarks.systems.{trial.system}").start(trial)


def on_each(systems: Iterable[str], workload: Callable[[Cluster, Trial], float]) -> dict[str, Measure]:
    """A row's `systems`, for a workload that needs only this interface."""

    def measure(trial: Trial) -> float:
        with start(trial) as cluster:
            return workload(cluster, trial)

    return dict.fromkeys(systems, measure)
