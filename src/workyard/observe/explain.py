"""Why a task waits, or how each of its attempts went."""

from collections.abc import Iterator

from msgspec import Struct

from workyard.display.text import indented
from workyard.display.view import one_line
from workyard.journal.checksums import Damaged
from workyard.journal.directory import RunDirectory
from workyard.model.data import Data
from workyard.model.errors import BadInput, printable
from workyard.model.result import Detail, Outcome
from workyard.model.status import TaskStatus
from workyard.model.task import show_id
from workyard.model.units import show_duration, show_size, show_time
from workyard.observe.runs import ObservedRun
from workyard.observe.task_history import (
    PastAttempt,
    RecordSource,
    TaskHistory,
    printed,
    show_task,
    state_of,
    task_histories,
)
from workyard.pickling.interpreter import log_records

_TAIL_BYTES = 4000


class AttemptReport(Struct, kw_only=True):
    outcome: str
    host: str
    worker: str
    sent_at: float
    ended_at: float | None
    run_s: float | None = None
    exit_code: int | None = None
    cpu_s: float | None = None
    memory_mb: float | None = None
    disk_mb: float | None = None
    given: str = ""
    message: str = ""
    stdout: str = ""
    stderr: str = ""
    """This and `stdout` hold only the end."""


class TaskReport(Struct, kw_only=True):
    id: str
    state: str
    category: str
    command: str = ""
    asks: str = ""
    submitted_at: float | None = None
    why: str = ""
    hosts: tuple[str, ...] = ()
    """While it runs on several nodes."""
    parent: str = ""
    """The task that submitted it, while it is unfinished."""
    note: str = ""
    attempts: list[AttemptReport] = []


def find_task(
    run: ObservedRun, task_id: int, source: RecordSource | None = None
) -> tuple[TaskHistory | None, TaskStatus | None]:
    """What the journal says, and what the manager says if the task is unfinished."""
    # Ask first: a task that ends in between is then found in the journal.
    live = run.tasks(ids=[task_id])
    task_history = task_histories(run.directory, {task_id}, source).get(task_id) if run.directory else None
    if task_history and task_history.id != task_id and not task_history.result:
        live = run.tasks(ids=[task_history.id])
    if not task_history and not live:
        known = "task" if run.directory else "journal that can be read here, and no unfinished task"
        raise BadInput(f"{run.name} has no {known} {show_id(task_id)}", f"workyard status {run.name} --tasks")
    return task_history, live[0] if live else None


def report_task(run: ObservedRun, task_id: int) -> TaskReport:
    return report_found(task_id, *find_task(run, task_id), run.directory)


def report_found(
    task_id: int,
    task_history: TaskHistory | None,
    live: TaskStatus | None,
    directory: RunDirectory | None = None,
) -> TaskReport:
    """Without the directory, it has none of the output."""
    if task_history:
        return _report_task_history(directory, task_history, task_id, live)
    assert live
    return TaskReport(
        id=show_id(task_id),
        state=live.state,
        category=live.category,
        command=live.command,
        why=live.why,
        hosts=live.hosts,
        parent=show_id(live.parent) if live.parent else "",
    )


def _report_task_history(
    directory: RunDirectory | None, task_history: TaskHistory, task_id: int, live: TaskStatus | None
) -> TaskReport:
    live = None if task_history.result else live
    report = TaskReport(
        id=show_id(task_id),
        state=live.state if live else state_of(task_history.result),
        category=task_history.spec.category,
        command=show_task(task_history.spec, task_history.task),
        asks=", ".join(
            [
                *[f"{task_history.spec.nodes:,} nodes"] * (task_history.spec.nodes > 1),
                *filter(None, [str(task_history.spec.request), "pinned CPUs" * task_history.spec.pin]),
                *task_history.spec.features,
            ]
        ),
        submitted_at=task_history.submitted_at,
        why=live.why if live else "",
        hosts=live.hosts if live else (),
        parent=show_id(live.parent) if live and live.parent else "",
        attempts=[_attempt(directory, attempt, live, task_history) for attempt in task_history.attempts],
    )
    if (
        task_history.result
        and task_history.result.detail
        and not any(it.result is task_history.result for it in task_history.attempts)
    ):
        report.why = task_history.result.detail.message
    if task_history.id != task_id:
        report.note = (
            f"A resume found this to be the same as task {show_id(task_history.id)}, which is shown here."
        )
    elif task_history.rerun_as is not None:
        report.note = f"A resume ran it again as task {show_id(task_history.rerun_as)}."
    return report


def _attempt(
    directory: RunDirectory | None, attempt: PastAttempt, live: TaskStatus | None, task_history: TaskHistory
) -> AttemptReport:
    report = AttemptReport(
        outcome=live.state if live and live.worker and attempt is task_history.attempts[-1] else "no result",
        host=attempt.host,
        worker=attempt.worker,
        sent_at=attempt.sent_at,
        ended_at=attempt.ended_at,
        given=str(attempt.allocation) if attempt.allocation else "",
    )
    if result := attempt.result:
        detail = result.detail or Detail()
        report.outcome = "success" if result.outcome is Outcome.SUCCESS else result.outcome.name.lower()
        report.run_s, report.exit_code, report.message = result.run_s, detail.exit_code, detail.message
        if directory:
            report.stdout, report.stderr = _tail(directory, detail.stdout), _tail(directory, detail.stderr)
        if usage := detail.usage:
            report.cpu_s, report.memory_mb, report.disk_mb = usage.cpu_s, usage.memory_mb, usage.disk_mb
    return report


def _tail(directory: RunDirectory, data: Data) -> str:
    size = len(data) if isinstance(data, bytes) else data.size
    try:
        text = log_records.as_text(b"".join(printed(directory, data, -_TAIL_BYTES)).decode(errors="replace"))
    except FileNotFoundError:
        return f"[{size:,} bytes that were not kept]"
    except Damaged:
        return f"[{size:,} bytes that are damaged]"
    return f"[the last {_TAIL_BYTES:,} of {size:,} bytes]\n{text}" if size > _TAIL_BYTES else text


def report_facts(report: TaskReport) -> list[tuple[str, str]]:
    facts = {
        "Command": report.command,
        "Category": report.category,
        "Child of": report.parent,
        "Asks for": report.asks,
        "Submitted": show_time(report.submitted_at) if report.submitted_at else "",
        "Nodes": ", ".join(report.hosts),
        "Why": report.why,
        "Note": report.note,
    }
    return [(label, text) for label, text in facts.items() if text]


def report_text(report: TaskReport) -> str:
    lines = [f"Task {report.id}: {report.state.replace('_', ' ')}"]
    lines += [f"  {label:<10} {indented(text, 13).lstrip()}" for label, text in report_facts(report)]
    for number, attempt in enumerate(report.attempts, 1):
        lines += ["", *_attempt_lines(number, attempt)]
    return "\n".join(lines)


def attempt_summary(number: int, attempt: AttemptReport) -> Iterator[str]:
    outcome = attempt.outcome.replace("_", " ")
    if attempt.exit_code:
        code = f"exit {attempt.exit_code}" if attempt.exit_code > 0 else f"signal {-attempt.exit_code}"
        outcome = code if outcome == "exit" else f"{outcome}, {code}"
    took = "" if attempt.run_s is None else f", after {show_duration(attempt.run_s)}"
    yield one_line(f"Attempt {number} on {attempt.host}: {outcome}{took}")
    ended = f", ended {show_time(attempt.ended_at)}" if attempt.ended_at else ""
    yield "  " + one_line(f"Worker {attempt.worker}, sent {show_time(attempt.sent_at)}{ended}")
    used = [
        attempt.cpu_s is not None and f"{show_duration(attempt.cpu_s)} of CPU",
        attempt.memory_mb and f"{show_size(attempt.memory_mb)} of memory",
        attempt.disk_mb and f"{show_size(attempt.disk_mb)} of disk",
    ]
    if attempt.given:
        yield f"  Given {attempt.given}" + (
            "; used " + ", ".join(part for part in used if part) if any(used) else ""
        )


def _attempt_lines(number: int, attempt: AttemptReport) -> Iterator[str]:
    yield from attempt_summary(number, attempt)
    repeats = attempt.outcome == "exit" and attempt.stderr
    for label, text in (
        ("", "" if repeats else attempt.message),
        ("stdout", attempt.stdout),
        ("stderr", attempt.stderr),
    ):
        if text.strip():
            yield (f"  {label}:\n" if label else "") + indented(printable(text))
