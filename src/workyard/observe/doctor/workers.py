"""Rules about the pool: workers that are missing, too small, lost or broken."""

from collections import Counter

from workyard.model.status import Demand, FactoryStatus, WorkerStatus
from workyard.model.task import show_id
from workyard.model.units import count, some_of
from workyard.observe.doctor.case import Case, Findings, finding, first_few, percent

_LOST_SHARE = 0.2
_LEAST_LOST = 2
_LEAST_FAILURES = 5
_CHANCE = 1e-4


def no_workers(case: Case) -> Findings:
    pool, waiting = case.run.pool, case.run.tasks.waiting
    if case.is_over or not waiting or case.record.number("workers_connected") != 0:
        return
    if case.run.factories:
        return
    start = "work_queue_worker -M NAME" if case.is_stock else case.command("worker")
    yield finding(
        "no-workers",
        "critical",
        f"No worker is connected, with {count(waiting, 'task')} waiting",
        [f"{count(pool.joined, 'worker')} came and went." if pool.joined else "None has joined so far."],
        f"Start one with `{start}`. If some are running, check that their nodes can reach port "
        f"{case.run.run.port}.",
    )


def no_usable_workers(case: Case) -> Findings:
    pool, waiting = case.run.pool, case.run.tasks.waiting
    if case.state == "running" and waiting and 0 < pool.connected == pool.unusable:
        yield finding(
            "no-usable-workers",
            "warning" if case.run.factories else "critical",
            f"No worker takes tasks, with {count(waiting, 'task')} waiting",
            ["Every connected worker is draining, blocked or quarantined."],
            f"Start another, or see which it is with: {case.command('status', '--workers')}",
        )


def unfit_tasks(case: Case) -> Findings:
    if case.is_over or not case.run.pool.connected:
        return
    if case.is_detailed:
        unfit = [
            (shape.waiting, f"{shape.category}: {shape.unfit}")
            for shape in case.run.demand
            if shape.unfit and shape.waiting and not any(_brings(each, shape) for each in case.run.factories)
        ]
    else:
        unfit = [
            (part.count("tasks_waiting"), f"{part.text('category') or 'The queue'}: workers_able is 0.")
            for part in case.record.categories or [case.record]
            if part.number("workers_able") == 0 and part.count("tasks_waiting")
        ]
    if unfit:
        yield finding(
            "unfit",
            "warning" if case.run.tasks.on_workers else "critical",
            f"No connected worker fits {count(sum(waiting for waiting, _ in unfit), 'waiting task')}",
            first_few([f"{waiting:,} of {why}" for waiting, why in sorted(unfit, reverse=True)]),
            "Start a worker that offers what they ask for, or cancel them and ask for less.",
        )


def _brings(factory: FactoryStatus, shape: Demand) -> bool:
    """Whether one of its pending jobs will fit these tasks."""
    return set(shape.features) <= set(factory.features) and any(
        (shape.least or shape.size).fits(size) for size, _ in factory.coming
    )


def lost_workers(case: Case) -> Findings:
    pool, tasks = case.run.pool, case.run.tasks
    if pool.lost < _LEAST_LOST or not pool.joined or pool.lost < _LOST_SHARE * pool.joined:
        return
    repeated = tasks.dispatched - (case.ended_tasks - tasks.reused) - tasks.on_workers - tasks.cancelled
    repeated -= tasks.with_children
    yield finding(
        "lost-workers",
        "warning",
        f"{pool.lost:,} of {count(pool.joined, 'worker')} were lost",
        [
            f"That is {percent(min(pool.lost, pool.joined), pool.joined)} of those that joined. They "
            "vanished, and were neither released nor idle.",
            f"{count(repeated, 'attempt')} did not count, and had to be made again." if repeated > 0 else "",
        ],
        "Ask the batch system why their jobs ended (sacct, condor_history): usually wall time, pre-emption "
        "or "
        "memory. Give workers a wall time several times that of a task.",
    )


def restarts_in_place(case: Case) -> Findings:
    if (restarts := case.run.restarts).tasks:
        yield finding(
            "restarts",
            "note",
            str(restarts).capitalize(),
            ["Each found the files of its earlier attempt, so what it appends to a file may be there twice."],
            f"`{case.command('explain', show_id(restarts.example))}` shows one. A task is safe to start "
            "again if it overwrites its files, or declares them as outputs.",
        )


def bad_hosts(case: Case) -> Findings:
    """Hosts whose workers the scheduler convicted, and those that fail far more than the rest can explain."""
    sound = _sound_hosts(case)
    reasons = _unlikely_hosts(case.run.workers) | {
        host: reason for host, reason in case.run.bad_hosts.items() if host not in sound
    }
    if reasons:
        yield finding(
            "bad-hosts",
            "warning",
            f"Tasks fail on {count(len(reasons), 'bad host')}: {some_of(reasons)}",
            first_few([f"{host}: {reason}" for host, reason in reasons.items()]),
            "Tell the cluster's administrators, and exclude them from your jobs."
            + ("" if case.is_over else f" For now: {case.command('block', next(iter(reasons)))}"),
        )


def _sound_hosts(case: Case) -> set[str]:
    return {
        each.offer.host for each in case.run.workers if each.succeeded and each.state in ("active", "gone")
    }


def _unlikely_hosts(workers: list[WorkerStatus]) -> dict[str, str]:
    failed: Counter[str] = Counter()
    for worker in workers:
        failed[worker.offer.host] += worker.failed
    working = {worker.offer.host for worker in workers if worker.succeeded}
    failures, successes = failed.total(), sum(worker.succeeded for worker in workers)

    def is_unlikely(here: int) -> bool:
        rate_elsewhere = (failures - here + 1) / (failures - here + successes + 2)
        return here >= _LEAST_FAILURES and rate_elsewhere < 0.5 and rate_elsewhere**here < _CHANCE

    return {
        host: f"all {here:,} of its attempts failed, while most succeed elsewhere"
        for host, here in failed.items()
        if host not in working and is_unlikely(here)
    }


def bad_workers(case: Case) -> Findings:
    """Convicted workers whose host is not to blame, or, in a record, is not known."""
    sound = _sound_hosts(case)
    odd = [
        worker for worker in case.run.workers if worker.state == "quarantined" and worker.offer.host in sound
    ]
    if odd:
        yield finding(
            "bad-workers",
            "warning",
            f"Tasks fail on {count(len(odd), 'worker')}, though not on others of the same host",
            first_few([f"{worker.offer.worker}: {worker.reason}" for worker in odd]),
            "Compare how they were started: the environment, the modules loaded, the GPU granted.",
        )
    elif case.run.pool.quarantined and not case.run.workers:
        yield finding(
            "bad-workers",
            "warning",
            f"{count(case.run.pool.quarantined, 'worker')} {'ended ' if case.is_over else ''}in quarantine",
            ["Tasks failed on them that succeed on other workers."],
            f"The run's owner can see which with: {case.command('status')}",
        )


def blocked_hosts(case: Case) -> Findings:
    if hosts := case.run.blocked_hosts:
        yield finding(
            "blocked-hosts",
            "note",
            f"{count(len(hosts), 'host')} blocked from taking tasks",
            [some_of(hosts)],
            "A factory keeps its new jobs off them where it can. Exclude them from your own jobs too.",
        )


def troubled_factories(case: Case) -> Findings:
    """Where a factory is at work, its news explains an empty pool better than `no_workers` can."""
    waiting = case.run.tasks.waiting
    starved = (
        ""
        if case.run.pool.connected or not waiting
        else f"No worker is connected, with {count(waiting, 'task')} waiting."
    )
    for factory in case.run.factories:
        awaited = any(shape.unfit and shape.waiting and _brings(factory, shape) for shape in case.run.demand)
        if factory.errors:
            yield finding(
                "factory",
                "critical" if factory.stopped or starved else "warning",
                f"Factory {factory.name} {'has stopped after' if factory.stopped else 'reports'} errors "
                f"from {factory.system}",
                [*factory.errors[-3:], starved],
                "Mend the job's options, and start the factory again.",
            )
        elif factory.pending and not case.is_over and (starved or awaited or not factory.running):
            reasons = [f"{count(jobs, 'job')}: {why}" for why, jobs in factory.pending_reasons.items()]
            yield finding(
                "factory",
                "warning" if starved or awaited else "note",
                f"Factory {factory.name} has {count(factory.pending, 'job')} pending in {factory.system}",
                [*(reasons or [f"{factory.system} gives no reason."]), starved],
                "Wait, or ask for smaller or shorter jobs, which usually start sooner.",
            )
        elif starved and not case.is_over:
            yield finding(
                "factory",
                "warning",
                f"Factory {factory.name} has no job in {factory.system} yet",
                [starved],
                f"It submits within seconds, up to its maximum of {count(factory.max_workers, 'worker')}.",
            )


RULES = (
    troubled_factories,
    no_workers,
    no_usable_workers,
    unfit_tasks,
    bad_hosts,
    bad_workers,
    lost_workers,
    restarts_in_place,
    blocked_hosts,
)
