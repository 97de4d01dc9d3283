"""What the data cannot show, so that silence on a subject is not taken for good news."""

from collections.abc import Iterator

from workyard.observe.doctor.case import Case

_NEEDED = {
    "tasks_failed": "whether tasks fail",
    "time_workers_execute_good": "what failures cost",
    "workers_lost": "whether workers are being lost",
    "cores_inuse": "how much of a worker a task holds",
    "time_polling": "where the manager's time goes",
    "bytes_received": "how much data moves",
}


def unknowns(case: Case) -> Iterator[str]:
    tasks = case.run.tasks
    for key, subject in _NEEDED.items():
        if case.record.number(key) is None:
            yield f"The record has no {key}, so it cannot show {subject}."
    if not case.ended_tasks:
        yield "No task has finished, so nothing is known of whether they work."
    if tasks.reused:
        yield "The run was resumed. Failures, lost workers and core-hours from before that are not counted."
    if case.is_stock:
        yield (
            "Work Queue does not count a non-zero exit as a failure, so its successes may have gone wrong "
            "too."
        )
    if tasks.failed and not case.is_detailed:
        yield (
            "A record holds no task's output or host, so it cannot show why tasks failed, or on which "
            "workers."
        )
    if case.ended_tasks and not tasks.measured_core_s:
        yield "No processor use was measured, so it is not known how much of what tasks hold they use."
    if not case.is_detailed:
        yield (
            "A record is one moment's totals. It cannot show when things happened, or what has happened "
            "since."
        )
    if case.is_detailed and tasks.succeeded:
        yield "A success is a task that ended well and left its outputs. Whether they are right is not known."
