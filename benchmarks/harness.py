"""What a row is, and the tools for measuring one. Standard library only: every peer's Python imports it."""

import importlib
import os
import pkgutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

SUBJECT = "workyard"
WORKYARD = [sys.executable, "-m", "workyard"]


@dataclass(frozen=True)
class Trial:
    """One measurement of one system: a process of its own, in an empty directory, on a private network."""

    system: str
    quick: bool
    cores: int
    peers: Path
    batch_s: float = 3.0

    @property
    def seconds(self) -> float:
        """How long a timed batch should last."""
        return 0.5 if self.quick else self.batch_s

    def stock(self, program: str) -> str:
        return str(self.peers / "cctools" / "bin" / program)


Measure = Callable[[Trial], float]


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    systems: Mapping[str, Measure]
    """Workyard and its peers. The name of a system picks its interpreter: see `peers.py`."""
    references: Mapping[str, Measure] = field(default_factory=dict)
    """Shown, but not peers: a bare loop that marks the limit, say."""
    lower_is_better: bool = False
    required_ratio: float = 1.0
    """How many times better than the best peer Workyard must be."""
    required_value: float | None = None
    """For a row without peers: the worst figure that will do."""
    timeout_s: float = 180.0


def all_rows() -> dict[str, Row]:
    package = importlib.import_module("benchmarks.rows")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return {
        row.name: row for name in names for row in importlib.import_module(f"benchmarks.rows.{name}").ROWS
    }


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def warm_memory(size_mb: int) -> None:
    """A virtual machine may give idle pages back to its host, and whoever touches them next pays dearly."""
    with open("ballast", "wb") as file:
        file.writelines([bytes(1 << 20)] * size_mb)
    os.unlink("ballast")


def rate(
    trial: Trial, batch: Callable[[int], object], first: int = 8, most: int = 1_000_000, each_mb: int = 0
) -> float:
    """Items a second, where `batch(n)` does n items, each of which may need `each_mb` of fresh memory.

    After a warm-up, batches grow until one lasts `trial.seconds`. Some systems slow down with a long queue,
    so the figure is the best of the batches that lasted at least a quarter as long as the longest.
    """
    batch(first)
    count, samples = first, []
    while True:
        if each_mb:
            warm_memory(each_mb * count)
        elapsed = timed(lambda: batch(count))  # noqa: B023
        samples.append((elapsed, count / elapsed))
        if elapsed >= trial.seconds or count >= most:
            longest = max(samples)[0]
            return max(speed for lasted, speed in samples if lasted >= longest / 4)
        count = min(most, int(count * min(6.0, max(1.5, 1.2 * trial.seconds / elapsed))) + 1)


def median_s(trial: Trial, once: Callable[[], object]) -> float:
    """The median time of `once`, repeated for `trial.seconds` and at least five times, after a warm-up."""
    once()
    times: list[float] = []
    deadline = time.perf_counter() + trial.seconds
    while len(times) < 5 or time.perf_counter() < deadline:
        times.append(timed(once))
    return statistics.median(times)


def expect(found: object, wanted: object) -> None:
    """A fast wrong answer is no result."""
    if found != wanted:
        raise AssertionError(f"expected {str(wanted)[:200]}, got {str(found)[:200]}")


@contextmanager
def background(command: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for_port(port: int, timeout_s: float = 30.0) -> None:
    deadline = time.monotonic() + timeout_s
    while True:
        with socket.socket() as probe:
            if not (error := probe.connect_ex(("127.0.0.1", port))):
                return
        if time.monotonic() > deadline:
            raise OSError(error, os.strerror(error))
        time.sleep(0.02)
