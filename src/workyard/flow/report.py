"""Tell the user how a workflow is going, and how it went."""

import os
import time
from collections import Counter
from dataclasses import dataclass, field

from workyard.display.progress import forecast_words
from workyard.display.text import indented
from workyard.flow.graph import Graph
from workyard.flow.makeflow_log import LogWriter, MakeflowLog
from workyard.flow.options import FlowOptions
from workyard.model.errors import printable
from workyard.model.reports import say_kept_in
from workyard.model.result import Detail, Outcome
from workyard.model.status import Forecast
from workyard.model.task import show_id
from workyard.model.units import count, show_duration, show_path
from workyard.observe.console import Console

_GROUPS_SHOWN = 10
_CATEGORIES_SHOWN = 6
_UNPLACED_SHOWN = 3


@dataclass
class _Group:
    """Rules that failed alike."""

    first: int
    task_id: int
    detail: Detail
    kept_at: str
    numbers: list[int] = field(default_factory=list)


class FlowReport:
    def __init__(self, graph: Graph, options: FlowOptions) -> None:
        self.console = Console(progress=not options.quiet and not options.dry_run and not options.depth)
        self.log: LogWriter | None = None
        self._rules, self._options = graph.rules, options
        self._totals = Counter(graph.rules[number].settings.category for number in graph.needed)
        self._done: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._reused = 0
        self._made_before: dict[str, str] = {}
        self._collected_before: set[str] = set()
        self._with_unplaced = 0
        self._unplaced_in = b""
        self._groups: dict[tuple[str, str], _Group] = {}
        self._began = time.monotonic()
        self.forecast = Forecast()

    def line(self, text: str) -> None:
        self.console.write(printable(text).encode() + b"\n")

    def open_log(self, earlier: MakeflowLog | None, *, append: bool) -> None:
        """Begin stock's log, with the lines that stock prints as it starts."""
        path = self._options.log_path
        if earlier:
            self.line(f"recovering from log file {path}...")
            self._made_before = earlier.made_files()
            self._collected_before = earlier.collected
        else:
            self.line(f"creating new log file {path}...")
        self.log = LogWriter(path, len(self._rules), append=append)
        for name in self._collected_before:
            self.log.collected(name)
        self.line("starting workflow....")

    def collected(self, name: str) -> None:
        self.line(f"deleted {name}")
        if self.log:
            self.log.collected(name)

    def succeeded(self, number: int, detail: Detail) -> None:
        rule = self._rules[number]
        self._done[rule.settings.category] += 1
        if detail.reused:
            self._reused += 1
        else:
            self._echo(number, detail)
            if detail.kept_in:
                self._with_unplaced += 1
                self._unplaced_in = os.path.dirname(detail.kept_in)
                if self._with_unplaced <= _UNPLACED_SHOWN:
                    self.console.say(f"rule {number} ({rule.title()}): {detail.message}")
        if self.log:
            gone = self._collected_before if detail.reused else ()
            self.log.succeeded(number, (name for name in rule.outputs if name not in gone))

    def failed(self, number: int, task_id: int, detail: Detail, kept_at: str) -> None:
        rule = self._rules[number]
        self._failed[rule.settings.category] += 1
        self._echo(number, detail)
        # Rules of one kind fail with their own files' names in the message.
        summary = detail.summary
        for name in sorted((*rule.inputs[:20], *rule.outputs[:20]), key=len, reverse=True):
            summary = summary.replace(name, "FILE") if len(name) > 1 else summary
        group = _Group(number, task_id, detail, kept_at)
        self._groups.setdefault((rule.settings.category, summary), group).numbers.append(number)
        if self.log:
            self.log.failed(number)

    def _echo(self, number: int, detail: Detail) -> None:
        if self._options.as_stock:
            for name in filter(self._made_before.__contains__, self._rules[number].outputs):
                if fate := self._made_before[name]:
                    self.line(
                        f"warning: {name} was previously created by makeflow, but someone else {fate} it!"
                    )
                if fate != "modified":
                    self.line(f"deleted {name}")
            self.line(f"submitting job: {self._rules[number].command}\nsubmitted job {number + 1}")
        if detail.stdout:
            self.console.write(detail.stdout)
        if detail.stderr:
            self.console.write(detail.stderr, to_stderr=True)
        if self._options.as_stock:
            self.line(f"job {number + 1} completed")

    def show_progress(self) -> None:
        self.console.flush()
        if self.log:
            self.log.flush()
        if self.console.due_in_s:
            return
        ended = self._done.total() + self._failed.total()
        unfinished = [name for name, total in self._totals.items() if self._done[name] < total]
        parts = [self._category(name) for name in unfinished[:_CATEGORIES_SHOWN]]
        words = forecast_words(self.forecast)
        self.console.progress(", ".join([*parts, *words]), ended / max(1, self._totals.total()))

    def _category(self, name: str) -> str:
        failed = f" ({self._failed[name]:,} failed)" if self._failed[name] else ""
        return f"{name} {self._done[name]:,}/{self._totals[name]:,}{failed}"

    def finish(self, run_name: str) -> bool:
        """Whether every rule succeeded."""
        say, total = self.console.say, self._totals.total()
        done, failed = self._done.total(), self._failed.total()
        groups = sorted(self._groups.values(), key=lambda group: -len(group.numbers))
        for group in groups[:_GROUPS_SHOWN]:
            say(self._describe(group, run_name))
        if rest := groups[_GROUPS_SHOWN:]:
            others = count(sum(len(group.numbers) for group in rest), "rule")
            say(f"{others} failed in {count(len(rest), 'other way')}")
        if self._with_unplaced > _UNPLACED_SHOWN:
            rules, where = count(self._with_unplaced, "rule"), show_path(self._unplaced_in)
            say(f"{rules} wrote unlisted files whose places were not free. Those are in {where}")
        if done < total or not (self._options.quiet or self._options.depth):
            tally = {"ran": done - self._reused, "up to date": self._reused, "failed": failed}
            tally["not run"] = total - done - failed
            parts = (
                ", ".join(f"{number:,} {what}" for what, number in tally.items() if number) or "nothing to do"
            )
            say(f"{count(total, 'rule')}: {parts}, in {show_duration(time.monotonic() - self._began)}")
            if len(self._totals) > 1:
                say(", ".join(map(self._category, list(self._totals)[: 5 * _CATEGORIES_SHOWN])))
        self.console.flush()
        return done == total

    def _describe(self, group: _Group, run_name: str) -> str:
        rule = self._rules[group.first]
        how_many = f"{count(len(group.numbers), 'rule')} of {rule.settings.category} failed"
        lines = [
            f"{how_many}{', such as' if len(group.numbers) > 1 else ':'} rule {group.first}: {rule.title()}"
        ]
        message = group.detail.message.replace(f"\n{say_kept_in(group.detail.kept_in)}", "")
        lines.append(indented(message or group.detail.summary))
        if group.kept_at and group.detail.outcome is not Outcome.UNFIT:
            lines.append(f"  anything that it wrote is in {group.kept_at}/")
        return "\n".join([*lines, f"  next: workyard explain {run_name} {show_id(group.task_id)}"])
