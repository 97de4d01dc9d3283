"""Rules that compare what tasks hold with what they need."""

import math

from workyard.model.units import count, show_size
from workyard.observe.doctor.case import Case, Findings, core_time, finding, percent

_WHOLE = 0.98
_WELL_USED = 0.5
_OVERUSED = 1.5
_LEAST_MEASURED_CORE_S = 2.0
_LEAST_TASK_S = 0.2
_LEAST_IDLE_CORE_S = 3600.0
_SPARE_MEMORY_FACTOR = 4
_LEAST_SPARE_MB = 4096


def _takes_all(case: Case, resource: str) -> bool:
    """Whether each task on a worker has all that the worker offers of this, without having asked for it."""
    record, pool = case.record, case.run.pool
    asked = [
        each.text(f"max_{resource}").isdecimal() for each in record.categories if each.count("tasks_running")
    ]
    if (
        not pool.connected
        or not pool.busy
        or case.run.tasks.on_workers != pool.busy
        or (asked and all(asked))
    ):
        return False
    offered = record.count(f"{resource}_total") / pool.connected
    return offered > 0 and record.count(f"{resource}_inuse") / pool.busy >= _WHOLE * offered


def whole_workers(case: Case) -> Findings:
    pool, tasks = case.run.pool, case.run.tasks
    well_used = tasks.measured_core_s and tasks.cpu_s >= _WELL_USED * tasks.measured_core_s
    if well_used or not _takes_all(case, "cores") or pool.in_use.cores < 2 * pool.busy:
        return
    cores = pool.in_use.cores / pool.busy
    memory = f" and {show_size(pool.in_use.memory_mb / pool.busy)}" if pool.in_use.memory_mb else ""
    yield finding(
        "whole-worker",
        "warning",
        "Every task takes a whole worker",
        [
            f"{count(tasks.on_workers, 'task')} on {count(pool.busy, 'worker')}, with {pool.in_use.cores:,} "
            f"cores held: {cores:.3g} cores{memory} each.",
            f"That is what a task gets when it states no needs. If one core would do, {cores:.3g} times as "
            "many could run.",
        ],
        "Measure one task, and state its cores and memory (CORES= and MEMORY= in a Makeflow, specify_cores "
        "in Python).",
    )


def all_gpus(case: Case) -> Findings:
    pool = case.run.pool
    if not _takes_all(case, "gpus") or pool.in_use.gpus < 2 * pool.busy:
        return
    gpus = pool.in_use.gpus / pool.busy
    few_cores = 0 < pool.in_use.cores < pool.in_use.gpus
    yield finding(
        "all-gpus",
        "warning",
        f"Each task holds all {gpus:.3g} GPUs of its worker",
        [
            f"{count(pool.busy, 'task')} with {pool.in_use.gpus:,} GPUs held. If a task uses one, "
            f"{pool.in_use.gpus - pool.busy:,} stand idle.",
            f"Workers offer only {pool.in_use.cores / pool.busy:.3g} of their cores, too few to run a task "
            "on each GPU."
            if few_cores
            else "",
        ],
        "Ask for one GPU and one core a task, and give each worker at least as many cores as it has GPUs.",
    )


def cores_held_and_used(case: Case) -> Findings:
    for category in case.run.categories:
        tasks = category.tasks
        too_little = tasks.measured_core_s < _LEAST_MEASURED_CORE_S or tasks.run_s < _LEAST_TASK_S * max(
            1, tasks.succeeded + tasks.failed
        )
        if too_little or category.first_allocation.gpus:
            continue
        share = tasks.cpu_s / tasks.measured_core_s
        held = tasks.core_s / tasks.run_s
        evidence = [
            f"Of {core_time(tasks.measured_core_s)} held, they used {core_time(tasks.cpu_s)} "
            f"({percent(tasks.cpu_s, tasks.measured_core_s)})."
        ]
        title = (
            f"Tasks of {category.name} hold {held:.3g} {'core' if round(held, 2) == 1 else 'cores'} and use "
            f"{held * share:.2f}"
        )
        advice = f"Ask for cores={max(1, math.ceil(held * share - 0.1))}"
        if share > _OVERUSED:
            yield finding("cores-overused", "warning", title, evidence, f"{advice}, or limit their threads.")
        elif share < _WELL_USED and held > 1.5:
            yield finding("cores-idle", "warning", title, evidence, f"{advice}, so that more run at once.")
        elif share < _WELL_USED and tasks.measured_core_s - tasks.cpu_s > _LEAST_IDLE_CORE_S:
            advice = (
                "They mostly wait, for a disk or the network. Start workers with more --cores than they have."
            )
            yield finding("cores-idle", "note", title, evidence, advice)


def memory_asked_and_used(case: Case) -> Findings:
    for category in case.run.categories:
        asked, peak = category.request.memory_mb, category.peak.memory_mb
        if (
            category.tasks.succeeded
            and peak
            and asked > max(_SPARE_MEMORY_FACTOR * peak, peak + _LEAST_SPARE_MB)
        ):
            yield finding(
                "memory-idle",
                "note",
                f"Tasks of {category.name} ask for {show_size(asked)} of memory and peak at "
                f"{show_size(peak)}",
                [f"That is the largest peak of {count(category.tasks.succeeded, 'finished task')}."],
                "Ask for less, or state none and let it be measured.",
            )


RULES = (whole_workers, all_gpus, cores_held_and_used, memory_asked_and_used)
