"""Everything that a run's journal says about some of its tasks."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from workyard.journal.checksums import check
from workyard.journal.directory import RunDirectory
from workyard.journal.search import Sieve, mentioning, of_kind
from workyard.model.data import Data
from workyard.model.errors import say
from workyard.model.records import Finished, Record, Retried, Reused, Started, Submitted, WorkerJoined
from workyard.model.resources import Allocation
from workyard.model.result import Outcome, Result
from workyard.model.task import Spec, Task, show_id
from workyard.observe.arguments import show_arguments

_CHUNK_BYTES = 1 << 20
ENDINGS = {
    Outcome.SUCCESS: "succeeded",
    Outcome.CANCELLED: "cancelled",
    Outcome.HALTED: "not_run",
    Outcome.PARENT_FAILED: "not_run",
}

RecordSource = Callable[[Collection[int]], Iterable[Record]]
"""Gives at least the records about these tasks, their specs and their workers."""


@dataclass
class PastAttempt:
    worker: str
    host: str
    allocation: Allocation | None
    sent_at: float
    ended_at: float | None = None
    result: Result | None = None


@dataclass
class TaskHistory:
    id: int
    spec: Spec
    task: Task
    submitted_at: float
    attempts: list[PastAttempt] = field(default_factory=list)
    result: Result | None = None
    """What settled the task."""
    rerun_as: int | None = None


def state_of(result: Result | None) -> str:
    return "unfinished" if result is None else ENDINGS.get(result.outcome, "failed")


def show_task(spec: Spec, task: Task) -> str:
    """A command, or a call with its arguments."""
    if not spec.function:
        return task.body.decode(errors="replace")
    arguments = show_arguments(task.body, task.extra.parts if task.extra else ())
    return ("" if spec.category_is_chosen else spec.category) + arguments


def task_histories(
    directory: RunDirectory, ids: Collection[int], source: RecordSource | None = None
) -> dict[int, TaskHistory]:
    """By the id asked for. One that reused an earlier result gets that task's story."""
    # Only specs have a category, and only a worker that joins has an offer.
    source = source or (lambda ids: _read(directory, mentioning([*ids, "category", "offer"])))
    found, aliases = _scan(source, ids)
    if aliases:
        earlier, _ = _scan(source, set(aliases.values()))
        found |= {asked: earlier[other] for asked, other in aliases.items() if other in earlier}
    return found


def _read(directory: RunDirectory, sieve: Sieve) -> Iterator[Record]:
    reader = directory.reader()
    yield from reader.read(sieve=sieve)
    if reader.damage:
        say(reader.describe_damage())


def _scan(source: RecordSource, ids: Collection[int]) -> tuple[dict[int, TaskHistory], dict[int, int]]:
    found: dict[int, TaskHistory] = {}
    aliases: dict[int, int] = {}
    specs: dict[int, Spec] = {}
    hosts: dict[str, str] = {}
    for record in source(ids):
        if isinstance(record, Submitted):
            specs.update((spec.id, spec) for spec in record.specs)
            for task in record.tasks:
                if task.id in ids and task.spec in specs:
                    found[task.id] = TaskHistory(task.id, specs[task.spec], task, record.at)
            for new, first in record.replaces.items():
                if first in found:
                    found[first].rerun_as = new
                elif first in ids:
                    aliases[first] = new  # compaction has dropped the first one's own records
        elif isinstance(record, WorkerJoined):
            hosts[record.offer.worker] = record.offer.host
        elif isinstance(record, Reused):
            aliases |= {new: earlier for new, earlier in record.earlier.items() if new in ids}
        elif isinstance(record, Started):
            for task_id in found.keys() & record.ids:
                host = hosts.get(record.worker, record.worker)
                found[task_id].attempts.append(PastAttempt(record.worker, host, record.allocation, record.at))
        elif isinstance(record, Retried | Finished):
            for result in record.results:
                if result.id in found:
                    _ended(found[result.id], result, record)
    return found, aliases


def _ended(task_history: TaskHistory, result: Result, record: Retried | Finished) -> None:
    if isinstance(record, Finished):
        task_history.result = result
    # What a cancelled attempt printed comes after the task's result.
    is_late = isinstance(record, Retried) and result.outcome is Outcome.CANCELLED
    if task_history.attempts and (is_late or task_history.attempts[-1].result is None):
        task_history.attempts[-1].result, task_history.attempts[-1].ended_at = result, record.at
        if result.outcome is Outcome.RETURNED:
            task_history.attempts.pop()


def printed(directory: RunDirectory, data: Data, offset: int = 0) -> Iterator[bytes]:
    """What a task printed, from `offset` on. A negative one counts from the end."""
    if isinstance(data, bytes):
        yield data[offset:]
        return
    with directory.store.open(data) as file:
        check(directory.store, [data])
        file.seek(offset if offset >= 0 else max(0, data.size + offset))
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def every_task(directory: RunDirectory, *, unfinished: bool) -> Iterator[dict[str, object]]:
    """A row for each task as it ended, then for the `unfinished`. Those that were run again are left out."""
    latest: dict[int, int] = {}
    for record in directory.reader().read(sieve=mentioning(["replaces"])):
        if isinstance(record, Submitted):
            latest |= {first: new for new, first in record.replaces.items()}
    specs: dict[int, Spec] = {}
    pending: dict[int, Task] = {}
    workers: dict[int, str] = {}
    for record in _read(directory, of_kind(Submitted, Started, Finished)):
        if isinstance(record, Submitted):
            specs.update((spec.id, spec) for spec in record.specs)
            for task in record.tasks:
                if (
                    latest.get(record.replaces.get(task.id, task.id), task.id) == task.id
                    and task.spec in specs
                ):
                    pending[task.id] = task
        elif isinstance(record, Started):
            workers |= dict.fromkeys(record.ids, record.worker)
        elif isinstance(record, Finished):
            for result in record.results:
                worker = workers.pop(result.id, "")
                if ended := pending.pop(result.id, None):
                    yield _row(specs[ended.spec], ended, worker, result)
    for task in pending.values() if unfinished else ():
        yield _row(specs[task.spec], task, workers.get(task.id, ""), None)


def _row(spec: Spec, task: Task, worker: str, result: Result | None) -> dict[str, object]:
    return {
        "id": show_id(task.id),
        "state": state_of(result),
        "category": spec.category,
        "command": show_task(spec, task),
        "worker": worker,
        "run_s": result.run_s if result else 0.0,
        "why": result.detail.summary if result and result.detail else "",
        "report": "",
    }
