"""What the rules are given, what they give back, and the wording that they share."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from workyard.catalog.reading import Reading
from workyard.display.progress import RunState
from workyard.model.status import Snapshot
from workyard.model.units import count, show_duration

Severity = Literal["critical", "warning", "note"]
SEVERITIES = ("critical", "warning", "note")
_FEW = 5


class DoctorFinding(Struct):
    severity: Severity
    title: str
    evidence: str
    """One fact to a line."""
    next_step: str
    rule: str = ""
    """A short name for the kind of finding, for scripts."""


class DoctorReport(Struct, kw_only=True):
    name: str
    summary: str
    findings: list[DoctorFinding]
    """The worst first."""
    unknowns: list[str]
    """What the data cannot show."""

    @property
    def healthy(self) -> bool:
        return all(finding.severity == "note" for finding in self.findings)


Findings = Iterator[DoctorFinding]


def finding(
    rule: str, severity: Severity, title: str, evidence: Iterable[str], next_step: str
) -> DoctorFinding:
    """Empty lines of evidence are left out, so that a rule can list those that may not apply."""
    return DoctorFinding(severity, title, "\n".join(filter(None, evidence)), next_step, rule)


@dataclass(frozen=True)
class Case:
    """One run, seen both ways. A record tells zero from unknown; a snapshot may have more detail."""

    run: Snapshot
    record: Reading
    is_detailed: bool
    state: RunState

    @property
    def is_stock(self) -> bool:
        return not self.record.is_native

    @property
    def is_over(self) -> bool:
        return self.state in ("finished", "stopped", "died", "gone")

    @property
    def ended_tasks(self) -> int:
        return self.run.tasks.succeeded + self.run.tasks.failed

    @property
    def is_mostly_failing(self) -> bool:
        return self.run.tasks.failed > self.run.tasks.succeeded

    @property
    def uptime_s(self) -> float:
        """By the manager's own accounts, which need no second clock."""
        times = self.run.times
        return times.busy_s + times.polling_s

    def command(self, verb: str, *words: str) -> str:
        return shlex.join(["workyard", verb, self.run.run.name or "NAME", *words])

    def summary(self) -> str:
        tasks, run = self.run.tasks, self.run.run
        product = f"{'Work Queue' if self.is_stock else 'Workyard'} {run.version}".strip()
        parts = [f"{tasks.succeeded:,} succeeded", f"{tasks.own_failures:,} failed"]
        parts += [f"{tasks.not_run:,} not run"] if tasks.not_run else []
        if self.record.number("tasks_failed") is None:
            parts = [f"{self.ended_tasks:,} ended"]
        if self.is_over:
            return f"{product}, ended; {', '.join(parts)}"
        waiting = tasks.waiting + tasks.blocked - tasks.with_children
        parts += [f"{tasks.on_workers:,} on workers", f"{waiting:,} waiting"]
        parts += [f"{tasks.with_children:,} waiting for children"] * bool(tasks.with_children)
        return f"{product}; {', '.join(parts)}; {count(self.run.pool.connected, 'worker')}"


def first_few(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _FEW + 1 else [*lines[:_FEW], f"And {len(lines) - _FEW:,} more."]


def rounded(value: float) -> float:
    return float(f"{value:.2g}")


def roughly(value: float) -> str:
    """Two significant figures: an estimate should not look exact."""
    return f"{rounded(value):,.0f}" if value >= 10 else f"{rounded(value):g}"


def rough_time(seconds: float) -> str:
    number, unit = show_duration(seconds).split()
    return f"{roughly(float(number))} {unit}"


def core_time(core_s: float) -> str:
    if core_s >= 3600:
        return f"{roughly(core_s / 3600)} core-hours"
    return f"{roughly(core_s)} core-seconds"


def percent(part: float, whole: float) -> str:
    """Never 100% or 0% unless it is exactly so."""
    share = part / whole
    if 0.995 <= share < 1:
        return "over 99%"
    return "under 1%" if 0 < share <= 0.005 else f"{share:.0%}"
