"""Show a run's ended tasks, its progress and its summary."""

import os
import time

from workyard.client.session.handle import TaskHandle
from workyard.display.progress import forecast_words
from workyard.display.text import failure_texts
from workyard.display.view import one_line
from workyard.model.reports import say_kept_in
from workyard.model.result import Detail, Outcome
from workyard.model.status import Snapshot
from workyard.model.task import show_id
from workyard.model.units import count, show_duration, show_path
from workyard.observe.console import Console
from workyard.run.printing import Printer

_NAMED_FAILURES = 20
_REMEMBERED = 10_000
_NOTHING = Detail()


class RunReport:
    def __init__(self, console: Console, total: int | None, printer: Printer | None) -> None:
        """Without a `printer`, tasks' output goes elsewhere."""
        self.console, self.total, self.printer = console, total, printer
        self.succeeded = self.reused = self.failed = self.unfinished = 0
        self._began = time.monotonic()
        self._seen: set[int] = set()
        self._example = ""
        self._kept_in = b""

    @property
    def ended(self) -> int:
        return self.succeeded + self.failed + self.unfinished

    def take(self, handle: TaskHandle) -> None:
        assert handle.result
        detail = handle.result.detail or _NOTHING
        has_stderr_shown = self._print(handle, detail)
        if detail.outcome is Outcome.SUCCESS:
            self.succeeded += 1
            self.reused += detail.reused
        elif detail.outcome in (Outcome.CANCELLED, Outcome.HALTED):
            self.unfinished += 1
        else:
            self.failed += 1
            self._failure(handle, detail, has_stderr_shown)

    def _print(self, handle: TaskHandle, detail: Detail) -> bool:
        """Whether its stderr has been dealt with. That of a failure may be left out as a repeat."""
        if not (printer := self.printer):
            return False
        if detail.outcome in (Outcome.CANCELLED, Outcome.HALTED):
            return True
        printer.write(handle, detail.stdout)
        if whole := bool(detail.outcome is Outcome.SUCCESS or printer.tag or printer.follows):
            printer.write(handle, detail.stderr, to_stderr=True)
        return whole

    def _failure(self, handle: TaskHandle, detail: Detail, has_stderr_shown: bool) -> None:
        """A failure that repeats an earlier one to the letter is only counted."""
        assert handle.task
        self._kept_in = os.path.dirname(detail.kept_in) or self._kept_in
        if not isinstance(stderr := detail.stderr, bytes):
            from workyard.blobs.archive import describe_file

            stderr = describe_file(self.console.store.path(stderr)).digest
        kind = hash((detail.outcome, detail.exit_code, detail.summary, stderr))
        if kind in self._seen:
            return
        if len(self._seen) < _REMEMBERED:
            self._seen.add(kind)
        if not has_stderr_shown:
            self.console.write(detail.stderr, to_stderr=True)
        self._example = self._example or show_id(handle.id)
        if len(self._seen) <= _NAMED_FAILURES:
            exited = detail.outcome is Outcome.EXIT and (detail.exit_code or 0) > 0
            why = detail.summary.partition(": ")[0] if exited else detail.summary
            kept = f"\n  {say_kept_in(detail.kept_in)}" if detail.kept_in else ""
            command = one_line(os.fsdecode(handle.task.body))
            self.console.say(f"task {show_id(handle.id)} failed ({why}): {command}{kept}")

    def show_progress(self, snapshot: Snapshot) -> None:
        done = self.succeeded + self.failed
        words = [f"{done:,}{'' if self.total is None else f' of {self.total:,}'} ended"]
        words += [f"{self.failed:,} failed"] if self.failed else []
        words += forecast_words(snapshot.forecast)
        words += [f"{snapshot.tasks.running:,} running"] if snapshot.pool.connected else []
        self.console.progress(", ".join(words), done / self.total if self.total else None)

    def summarize(self, name: str, snapshot: Snapshot | None, not_submitted: int | None) -> None:
        """`not_submitted` is None if the input was left unread, and its length is unknown."""
        say = self.console.say
        if self.failed > 1 and snapshot:
            for text in failure_texts(snapshot, 5, messages=False):
                say(text)
        left = self.unfinished + (not_submitted or 0)
        parts = [f"{self.succeeded:,} succeeded{f' ({self.reused:,} reused)' if self.reused else ''}"]
        parts += [f"{self.failed:,} failed"] if self.failed else []
        parts += [f"{left:,} not finished"] if left else []
        parts += ["the rest of the input was not read"] if not_submitted is None else []
        took = show_duration(time.monotonic() - self._began)
        lines = [f"{count(self.succeeded + self.failed + left, 'task')} in {took}: {', '.join(parts)}"]
        if self.failed:
            lines.append(f"  why: workyard explain {name} {self._example}")
        if self.failed > 1 and self._kept_in:
            lines.append(f"  what they had written: {show_path(self._kept_in)}")
        if self.failed > 1:
            lines.append(f"  which: workyard status {name} --state failed")
        if self.failed or left or not_submitted is None:
            lines.append("  next: the same command with --resume runs only what has not succeeded")
        say("\n".join(lines))


class DryReport(RunReport):
    """Prints the commands that a resume would run."""

    def take(self, handle: TaskHandle) -> None:
        assert handle.result and handle.task
        if handle.result.outcome is not Outcome.SUCCESS:
            self.console.write(handle.task.body + b"\n")
        self.succeeded += 1

    def summarize(self, name: str, snapshot: Snapshot | None, not_submitted: int | None) -> None:
        self.console.flush()
