"""Rules about what sets the run's pace: the application, transfers, the manager or the number of workers."""

import math

from workyard.display.progress import forecast_words
from workyard.model.task import show_id
from workyard.model.units import MB, count, show_size, some_of
from workyard.observe.doctor.case import Case, Findings, finding, percent, rough_time, roughly

_LEAST_UPTIME_S = 30.0
_APPLICATION_SHARE = 0.3
_SENDING_SHARE = 0.3
_SATURATED = 0.85
_LEAST_TRANSFER_S = 2.0
_REAL_TRAFFIC_MB_S = 1.0
_LEAST_BACKLOG_S = 30.0


def time_in_application(case: Case) -> Findings:
    away_s = case.record.seconds("time_application")
    accounted = case.record.number("time_polling") is not None and case.uptime_s >= _LEAST_UPTIME_S
    if accounted and away_s >= _APPLICATION_SHARE * case.uptime_s:
        each = (
            f", about {rough_time(away_s / case.ended_tasks)} for each finished task"
            if case.ended_tasks
            else ""
        )
        yield finding(
            "application",
            "warning",
            f"{percent(away_s, case.uptime_s)} of the manager's time was spent in the application",
            [
                f"{rough_time(away_s)} of {rough_time(case.uptime_s)} passed outside wait(){each}.",
                "Meanwhile Work Queue sends no task and fetches no result.",
            ],
            "Profile the code between two calls of wait(). Under `workyard dropin` the manager works on "
            "meanwhile.",
        )


def _moved_mb(case: Case) -> float:
    return (case.run.bytes_sent + case.run.bytes_received) / MB


def _is_transfer_bound(case: Case) -> bool:
    """Stock moves files in the manager's own time, one at a time. Workyard times its transfers apart."""
    if not case.is_stock:
        # Transfers overlap each other and the tasks, so they hold the run up only if cores go unused too.
        offered_core_s = sum(
            each.offer.resources.cores * (case.run.at - each.joined_at) for each in case.run.workers
        )
        return (
            not 0 < _SATURATED * offered_core_s < case.run.tasks.core_s
            and case.run.transfer_s >= max(_LEAST_TRANSFER_S, case.run.tasks.run_s)
            and _moved_mb(case) >= 1
            and case.ended_tasks > 0
        )
    moving_s = case.run.times.send_s + case.run.times.receive_s
    return (
        case.uptime_s >= _LEAST_UPTIME_S
        and moving_s > case.uptime_s / 2
        and _moved_mb(case) >= _REAL_TRAFFIC_MB_S * moving_s
    )


def transfers(case: Case) -> Findings:
    if not _is_transfer_bound(case):
        return
    run = case.run
    moving_s = run.transfer_s or run.times.send_s + run.times.receive_s
    against = (
        f"the manager's {rough_time(case.uptime_s)}"
        if case.is_stock
        else f"{rough_time(run.tasks.run_s)} of running tasks"
    )
    yield finding(
        "transfers",
        "warning",
        "Transfers are the bottleneck",
        [
            f"Moving files took {rough_time(moving_s)} over all transfers, against {against}.",
            f"{show_size(run.bytes_sent / MB)} went out and {show_size(run.bytes_received / MB)} came back, "
            f"at {roughly(_moved_mb(case) / moving_s)} MB/s a transfer.",
        ],
        "Do more work for each file moved, keep shared inputs cached, or read them from a shared filesystem. "
        "More workers will not help.",
    )


def searching_for_workers(case: Case) -> Findings:
    send_s = case.run.times.send_s
    if not case.is_stock or case.uptime_s < _LEAST_UPTIME_S or case.record.number("bytes_sent") is None:
        return
    if (
        send_s >= _SENDING_SHARE * case.uptime_s
        and case.run.bytes_sent / MB < _REAL_TRAFFIC_MB_S * send_s / 100
    ):
        yield finding(
            "searching",
            "note",
            f"{percent(send_s, case.uptime_s)} of the manager's time counts as sending, but little was sent",
            [
                f"time_send is {rough_time(send_s)}, for {show_size(case.run.bytes_sent / MB)}.",
                "Work Queue counts its search for a free worker there, so the network is not the likely "
                "cause.",
            ],
            "Nothing, unless workers stand idle while tasks wait; then keep fewer tasks queued.",
        )


def more_workers(case: Case) -> Findings:
    """How many more workers the queue could feed, and the manager keep up with."""
    tasks, pool = case.run.tasks, case.run.pool
    waiting = (
        sum(shape.waiting for shape in case.run.demand if not shape.unfit)
        if case.is_detailed
        else tasks.waiting
    )
    ran = case.ended_tasks - tasks.reused
    if case.is_over or case.is_mostly_failing or _is_transfer_bound(case) or ran <= 0:
        return
    if not waiting or not tasks.running or not pool.busy or pool.busy < pool.connected - pool.quarantined:
        return
    task_s = tasks.run_s / ran
    backlog_s = waiting * task_s / tasks.running
    capacity = case.record.count("capacity_tasks") or math.inf
    room = (
        0
        if (case.record.number("manager_load") or 0) > _SATURATED and not case.is_stock
        else capacity - tasks.running
    )
    pace = ", ".join(forecast_words(case.run.forecast)) or f"about {rough_time(backlog_s)} of work"
    evidence = [
        f"Every worker is busy, with {count(waiting, 'task')} waiting: {pace}.",
        f"A task takes about {rough_time(task_s)}, so the manager can keep about {roughly(capacity)} running."
        if capacity < math.inf
        else "",
    ]
    if backlog_s < _LEAST_BACKLOG_S:
        return
    if room <= 0:
        advice = "Make tasks longer, by giving each several items."
        yield finding(
            "more-workers",
            "note",
            "More workers would not help: the manager is at its limit",
            evidence,
            advice,
        )
        return
    more = math.ceil(min(waiting, room) / (tasks.running / pool.busy))
    start = (
        "Raise the factory's maximum, or start more."
        if case.is_stock or case.run.factories
        else f"Start them, or: {case.command('factory', '--on', 'slurm')}"
    )
    yield finding(
        "more-workers", "note", f"Up to {count(more, 'more worker')} like these would help", evidence, start
    )


def waiting_parents(case: Case) -> Findings:
    tasks = case.run.tasks
    if tasks.with_children and tasks.waiting and not tasks.on_workers and not case.is_over:
        yield finding(
            "parents",
            "note",
            f"{count(tasks.with_children, 'task')} cannot go on until a child starts",
            [f"Nothing runs, and {tasks.waiting:,} wait. Each parent keeps its process and its memory."],
            f"`{case.command('status', '--tasks')}` says what each waits for.",
        )


def tasks_as_clients(case: Case) -> Findings:
    tasks, clients = case.run.tasks, case.run.tasks_as_clients
    if clients and not case.is_over:
        is_stuck = len(clients) >= tasks.on_workers and tasks.waiting > 0
        yield finding(
            "task-as-client",
            "critical" if is_stuck else "note",
            "Every running task is a client of this run, which may be deadlocked"
            if is_stuck
            else f"{count(len(clients), 'running task')} connected to this run as a program would",
            [
                f"Such a task keeps its cores while it waits: {some_of(map(show_id, clients))}.",
                f"{count(tasks.waiting, 'task')} cannot start until one of them ends." * is_stuck,
            ],
            "In a function, submit through workyard.current_executor(), which lends the task's cores.",
        )


RULES = (
    tasks_as_clients,
    waiting_parents,
    time_in_application,
    transfers,
    more_workers,
    searching_for_workers,
)
