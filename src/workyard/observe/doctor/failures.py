"""Rules about tasks that fail, and work that was left undone."""

from collections.abc import Iterable, Iterator

from workyard.display.progress import trouble
from workyard.model.task import show_id
from workyard.model.units import count, some_of
from workyard.observe.doctor.case import (
    Case,
    Findings,
    Severity,
    core_time,
    finding,
    percent,
    rough_time,
    roughly,
)

_SHOWN_GROUPS = 5
_FAST_FAILURE_FACTOR = 10
_EXHAUSTED_SHARE = 0.1
_RETRIED_SHARE = 0.2
_LEAST_RETRIED_S = 1.0


def failed_tasks(case: Case) -> Findings:
    tasks = case.run.tasks
    if not tasks.failed:
        return
    severity: Severity = "critical" if tasks.failed >= tasks.succeeded else "warning"
    title = f"{tasks.own_failures:,} of {count(tasks.done, 'finished task')} failed"
    title += f", and so {tasks.not_run:,} did not run" if tasks.not_run else ""
    if _returned_nothing(case):
        yield finding(
            "nothing-returned", severity, f"{title}, and no byte came back", _unreturned(case), _CHECK_OUTPUTS
        )
    else:
        yield finding(
            "failures", severity, title, [*_cost(case), *_timing(case), *_causes(case)], _next_step(case)
        )


_CHECK_OUTPUTS = (
    "Look for the outputs on the shared filesystem now. If they are absent, stop the run and try one task by "
    "hand on a worker node. If they are there, declare them by the path that the task writes, or not at all."
)


def _returned_nothing(case: Case) -> bool:
    """Stock calls a task failed when a declared output is not in its sandbox, wherever else it may be."""
    tasks = case.run.tasks
    all_failed = not tasks.succeeded and tasks.exhausted_attempts < tasks.failed
    return case.is_stock and all_failed and case.record.number("bytes_received") == 0


def _unreturned(case: Case) -> Iterator[str]:
    yield from _cost(case)
    yield from _timing(case)
    yield "bytes_received is 0: no output file ever reached the manager."
    yield (
        "Either all of that work was wasted, or the tasks wrote their outputs straight to a shared "
        "filesystem, "
        "which Work Queue also counts as failure (output missing). The counters are the same in both cases."
    )


def _cost(case: Case) -> Iterator[str]:
    tasks = case.run.tasks
    if not tasks.wasted_core_s or case.record.number("time_workers_execute_good") is None:
        return
    cost = (
        f"Failed attempts took about {core_time(tasks.wasted_core_s)}, "
        f"{percent(tasks.wasted_core_s, tasks.core_s or tasks.wasted_core_s)} of all the work"
    )
    cores = case.record.each_task_holds("cores")
    if not case.is_stock:
        yield f"{cost}."
    elif cores:
        yield (
            f"{cost} (their run time, at the {cores:.3g} {'core' if cores == 1 else 'cores'} that a task "
            "holds)."
        )
    else:
        yield f"{cost} (at one core each; the record does not say how many)."


def _mean_times(case: Case) -> tuple[float, float]:
    """The mean run time of a failure and of a success. Zero where it is not known."""
    tasks = case.run.tasks
    if case.record.number("time_workers_execute_good") is None:
        return 0.0, 0.0
    ran_well = tasks.succeeded - tasks.reused
    # Stock counts failed attempts. Workyard counts failed tasks, which may have been tried often or never.
    ran_badly = tasks.failed if case.is_stock else _fruitless_attempts(case)
    failure_s = max(0.0, tasks.run_s - tasks.good_run_s) / ran_badly if ran_badly else 0.0
    if groups := case.run.failures:
        # These leave out the attempts that were cancelled or lost.
        failure_s = sum(group.run_s for group in groups) / max(1, sum(group.count for group in groups))
    return failure_s, tasks.good_run_s / ran_well if ran_well > 0 else 0.0


def _fruitless_attempts(case: Case) -> int:
    tasks = case.run.tasks
    return max(0, tasks.dispatched - tasks.on_workers - (tasks.succeeded - tasks.reused))


def _fails_at_the_start(case: Case) -> bool:
    failure_s, success_s = _mean_times(case)
    return success_s >= 1 and 0 < failure_s * _FAST_FAILURE_FACTOR < success_s


def _timing(case: Case) -> Iterator[str]:
    failure_s, success_s = _mean_times(case)
    if failure_s and success_s:
        yield (
            f"A failure takes about {rough_time(failure_s)}, where a success takes about "
            f"{rough_time(success_s)}."
        )
    elif failure_s:
        yield f"A failure takes about {rough_time(failure_s)}."
    if _fails_at_the_start(case):
        yield (
            f"They end {roughly(success_s / failure_s)} times sooner, so they die as they start: a missing "
            "module, file or device, or a bad argument."
        )


def _causes(case: Case) -> Iterator[str]:
    groups = sorted(case.run.failures, key=lambda group: -group.count)
    for group in groups[:_SHOWN_GROUPS]:
        hosts = f" on {group.host_names}" if group.host_count else ""
        yield (
            f"{count(group.count, 'attempt')} of {group.category}{hosts}, such as task "
            f"{show_id(group.example)}: {group.summary or group.cause}"
        )
    if len(groups) > _SHOWN_GROUPS:
        yield f"And {count(len(groups) - _SHOWN_GROUPS, 'rarer kind')} of failure."
    if causes := case.run.tasks.failed_by_cause.items():
        yield f"By cause: {_most_first((cause.replace('_', ' '), number) for cause, number in causes)}."
    categories = case.run.categories
    failing = [(each.name, each.tasks.own_failures) for each in categories if each.tasks.own_failures]
    if failing and len(categories) > 1:
        yield f"By category: {_most_first(failing)}."


def _most_first(counts: Iterable[tuple[str, int]]) -> str:
    ordered = sorted(counts, key=lambda pair: -pair[1])
    return some_of(f"{name} ({count(number, 'task')})" for name, number in ordered)


def _next_step(case: Case) -> str:
    if case.run.failures:
        # What failed only on bad hosts has since run elsewhere, and may well have succeeded.
        bad = case.run.bad_hosts.keys()
        example = max(case.run.failures, key=lambda group: (not bad >= set(group.hosts), group.count)).example
        return f"Read one of them: {case.command('explain', show_id(example))}"
    if not case.is_stock:
        return f"The run's owner can see the messages with: {case.command('doctor')}"
    advice = (
        "Print the result code and output of one failed task, and run its command by hand on a worker node."
    )
    if _fails_at_the_start(case):
        advice += (
            " Note their hosts too: a few broken workers fail so fast that they can eat the whole queue."
        )
    return advice


def repeated_attempts(case: Case) -> Findings:
    """Retries can hide, behind a run with no failed task, that much of its work is done twice."""
    tasks = case.run.tasks
    retried = sum(group.run_s for group in case.run.failures) - tasks.exhausted_run_s
    if not tasks.failed and retried >= max(_LEAST_RETRIED_S, _RETRIED_SHARE * tasks.run_s):
        yield finding(
            "retries",
            "warning",
            f"No task has failed, but {percent(retried, max(retried, tasks.run_s))} of the run time went to "
            "attempts that did",
            _causes(case),
            _next_step(case),
        )


def stopped_categories(case: Case) -> Findings:
    for category in case.run.categories:
        if category.state != "open":
            state = "halted" if category.state == "halted" else "down to trial tasks"
            yield finding(
                "halted",
                "critical",
                f"Category {category.name} is {state} after a streak of failures",
                [
                    f"{category.tasks.succeeded:,} succeeded, {category.tasks.own_failures:,} failed and "
                    f"{category.tasks.waiting:,} wait."
                ],
                "Mend the cause, then "
                f"{'resume the run' if case.is_over else case.command('reopen', category.name)}",
            )


def outgrown_allocations(case: Case) -> Findings:
    tasks = case.run.tasks
    if tasks.exhausted_attempts and tasks.exhausted_run_s > _EXHAUSTED_SHARE * tasks.run_s > 0:
        yield finding(
            "exhaustion",
            "warning",
            f"{count(tasks.exhausted_attempts, 'attempt')} outgrew the memory or disk given",
            [f"They took {percent(tasks.exhausted_run_s, tasks.run_s)} of all run time."],
            "State the memory and disk that these tasks need, so that the first attempt is large enough.",
        )


def run_state(case: Case) -> Findings:
    if found := trouble(case.run, case.state):
        is_stopped = case.state == "stopped"
        rule = "unfinished" if is_stopped else case.state
        yield finding(
            rule, "warning" if is_stopped else "critical", found.title, [found.evidence], found.next_step
        )


RULES = (run_state, failed_tasks, repeated_attempts, stopped_categories, outgrown_allocations)
