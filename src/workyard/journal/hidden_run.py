"""Find the run that a forgotten `--resume` has hidden.

Starting afresh sets the earlier run aside. If that was a slip, the new run is soon stopped, and the next
resume should go back. It does so if the new run has never been resumed, and an unfinished run beside it
did the same work and has more successes. A run that was already complete stays where it is, since
doing all of it again is more likely meant than a slip.
"""

import contextlib
import time
from collections.abc import Iterable
from typing import NamedTuple

from workyard.journal.directory import RunDirectory
from workyard.journal.run_state import RunState
from workyard.model.errors import BadInput
from workyard.model.result import Outcome


class _Progress(NamedTuple):
    successes: int
    tasks: set[int]
    started: set[int]
    """Or all of them, if none was."""
    was_resumed: bool
    is_workflow: bool
    """A workflow resumes unless it is told `--fresh`, which is no slip."""


def longer_run(latest: RunDirectory, others: Iterable[RunDirectory]) -> RunDirectory | None:
    """The one of `others` with the most successes at the same work as `latest`, if that has fewer."""
    others = [other for other in others if not other.in_use()]
    latest_at = latest.journal.stat().st_mtime if latest.journal.exists() else time.time()
    over = [other for other in others if other.is_complete() and other.journal.stat().st_mtime <= latest_at]
    if others == over or (short := _progress(latest)).was_resumed:
        return None
    best, most = None, short.successes
    # Of two that are equal, the newer wins.
    for other in sorted(others, key=lambda other: -other.journal.stat().st_mtime):
        with contextlib.suppress(BadInput):
            long = _progress(other)
            is_same_work = 2 * len(short.started & long.tasks) >= len(short.started)
            if is_same_work and long.successes > most and not long.is_workflow:
                best, most = other, long.successes
    return None if best in over else best


def _progress(directory: RunDirectory) -> _Progress:
    run_state = RunState().apply_journal(directory.reader())
    successes, tasks, started = 0, set(), set()
    for entry in run_state.entries:
        tasks.add(work := hash((entry.spec.code, entry.task.body)))
        if entry.attempt:
            started.add(work)
        successes += bool(entry.result and entry.result.outcome is Outcome.SUCCESS)
    is_workflow = any(spec.made_in for spec in run_state.specs.values())
    return _Progress(
        successes, tasks, started or tasks, len(run_state.afresh) < run_state.sessions, is_workflow
    )
