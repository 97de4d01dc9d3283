"""Stock Makeflow's log: read to pick up a run that stock began, and written for tools that follow one.

    TIME RULE STATE JOB WAITING RUNNING COMPLETE FAILED ABORTED TOTAL
    # FILE TIME NAME STATE SIZE
    # STARTED TIME, and COMPLETED, FAILED or ABORTED

Times are microseconds. A log with our mark has been taken into the journal, which alone counts from then on.
"""

import functools
import os
import re
import time
from collections.abc import Iterable

from msgspec import Struct

from workyard.flow.graph import Graph
from workyard.flow.rules import file_name

_MARK = "# WORKYARD\n"
_RULE = re.compile(r"(\d+) (\d+) (\d) -?\d+ (\d+) (\d+) (\d+) (\d+) (\d+) (\d+)\n")
_FILE = re.compile(r"# FILE (\d+) ([^\0]+) (\d) (\d+)\n")
_PHASE = re.compile(r"# (STARTED|COMPLETED|FAILED|ABORTED) (\d+)\n")
_RUNNING, _COMPLETE, _FAILED = 1, 2, 3
_EXISTS, _UNNEEDED, _DELETED = 2, 3, 4
# A file server's clock stamps the files, and the submit machine's the log.
_CLOCK_SLACK_S = 1.0


class _Made(Struct, gc=False):
    started_at: float
    ended_at: float
    size: int = 0


class MakeflowLog:
    """What a log says. Lines that it cannot read, such as a torn last one, are passed over."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.phase = ""
        self.started_at = self.last_at = 0.0
        # Waiting, running, complete, failed, aborted and total.
        self.counts: tuple[int, ...] = (0,) * 6
        self.begun: set[str] = set()
        # Files that were deleted once no rule needed them.
        self.collected: set[str] = set()
        self._files: dict[str, _Made] = {}
        self._rules: dict[int, _Made] = {}
        self._unneeded: set[str] = set()
        self._starts: dict[int, float] = {}
        self._sizes: dict[str, int] = {}

    def read(self) -> "MakeflowLog":
        with open(self.path, encoding="utf-8", errors="replace") as file:
            for line in file:
                if found := _RULE.fullmatch(line):
                    self._rule(*map(int, found.groups()))
                elif found := _FILE.fullmatch(line):
                    self._file(file_name(found[2]), int(found[3]), int(found[4]))
                elif found := _PHASE.fullmatch(line):
                    self.phase, self.last_at = found[1].lower(), int(found[2]) / 1e6
                    self.started_at = self.last_at if self.phase == "started" else self.started_at
        return self

    def _file(self, name: str, state: int, size: int) -> None:
        self.begun.add(name)
        if state == _DELETED and name in self._unneeded:
            self.collected.add(name)
        else:
            self.collected.discard(name)
        (self._unneeded.add if state == _UNNEEDED else self._unneeded.discard)(name)
        if state != _UNNEEDED:
            self._files.pop(name, None)
        if state == _EXISTS:
            self._sizes[name] = size

    def _rule(self, microseconds: int, number: int, state: int, *counts: int) -> None:
        self.last_at, self.counts = microseconds / 1e6, counts
        self._rules.pop(number, None)
        if state == _RUNNING:
            self._starts[number] = self.last_at
        elif state == _COMPLETE:
            # A rule's files are logged just before the rule is, and count only if it succeeded.
            times = self._starts.get(number, self.last_at), self.last_at
            self._rules[number] = _Made(*times)
            self._files.update({name: _Made(*times, size) for name, size in self._sizes.items()})
        self._sizes.clear()

    def made_files(self) -> dict[str, str]:
        """Each file that a rule made, with what has happened to it since: "deleted", "modified" or ""."""
        fates = {}
        for name, made in self._files.items():
            is_newer = os.path.isfile(name) and os.path.getmtime(name) > made.ended_at
            fates[name] = "modified" if is_newer else "" if os.path.lexists(name) else "deleted"
        return fates

    def finished(self, graph: Graph) -> set[int]:
        """The rules that stock finished and whose files have not changed since, known by their outputs."""
        done: set[int] = set()
        for number in graph.order:
            rule = graph.rules[number]
            records = [self._intact(name) for name in rule.outputs]
            if not records:
                records = [self._rules.get(number) if self.counts[-1] == len(graph.rules) else None]
            if not records[0] or not all(records) or not done.issuperset(graph.parents[number]):
                continue
            if all(self._input_changed_at(name, graph) <= records[0].started_at for name in rule.inputs):
                done.add(number)
        return done

    def _input_changed_at(self, name: str, graph: Graph) -> float:
        if name in graph.sources:
            return _modified_at(name, graph)
        return made.ended_at if (made := self._files.get(name)) else 0.0

    def _intact(self, name: str) -> _Made | None:
        made = self._files.get(name)
        if made is None or not os.path.exists(name):
            return None
        if os.path.isdir(name):
            return made
        found = os.stat(name)
        is_intact = found.st_size == made.size and found.st_mtime <= made.ended_at + _CLOCK_SLACK_S
        return made if is_intact else None


@functools.cache
def _modified_at(source: str, graph: Graph) -> float:
    """Of a directory, the latest time among the files in it that no rule makes."""
    inside = (os.path.join(parent, name) for parent, _, files in os.walk(source) for name in files)
    names = [name for name in inside if graph.key(name) not in graph.maker] or [source]
    return max((os.path.getmtime(name) for name in names if os.path.exists(name)), default=0.0)


def is_taken(path: str) -> bool:
    with open(path, "rb") as file:
        return _MARK.encode() in file


def mark_taken(path: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        file.write(_MARK)


class LogWriter:
    def __init__(self, path: str, total: int, *, append: bool) -> None:
        # Always in append mode, since `mark_taken` may write in between.
        self._file = open(path, "a", encoding="utf-8", errors="surrogateescape")  # noqa: SIM115
        self._total = total
        self._complete = self._failed = 0
        self._running: set[int] = set()
        if not append:
            self._file.truncate(0)
            self._file.write(_MARK)
        self._phase("STARTED")

    def _phase(self, word: str) -> None:
        self._file.write(f"# {word} {time.time_ns() // 1000}\n")
        self._file.flush()

    def _file_state(self, name: str, state: int) -> None:
        if "\n" not in name:
            self._file.write(f"# FILE {time.time_ns() // 1000} {name} {state} 0\n")

    def _rule(self, number: int, state: int, files: Iterable[str] = ()) -> None:
        for name in files:
            self._file_state(name, _EXISTS)
        now = time.time_ns() // 1000
        counts = f"{len(self._running)} {self._complete} {self._failed}"
        waiting = self._total - len(self._running) - self._complete - self._failed
        self._file.write(f"{now} {number} {state} {number + 1} {waiting} {counts} 0 {self._total}\n")

    def running(self, number: int) -> None:
        self._running.add(number)
        self._rule(number, _RUNNING)

    def succeeded(self, number: int, outputs: Iterable[str]) -> None:
        self._running.discard(number)
        self._complete += 1
        self._rule(number, _COMPLETE, outputs)

    def failed(self, number: int) -> None:
        self._running.discard(number)
        self._failed += 1
        self._rule(number, _FAILED)

    def collected(self, name: str) -> None:
        self._file_state(name, _UNNEEDED)
        self._file_state(name, _DELETED)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        self._phase("COMPLETED" if self._complete == self._total else "FAILED" if self._failed else "ABORTED")
        self._file.close()
