"""Rules about numbers in a record that cannot be believed."""

from workyard.catalog.record import INT32_MAX
from workyard.model.resources import POSITIONAL
from workyard.observe.doctor.case import Case, Findings, finding, rough_time

_CLOCK_SLACK_S = 300.0
_ACCOUNTING_SLACK = 0.05


def overflowed_capacity(case: Case) -> Findings:
    record = case.record
    for resource in ("tasks", "weighted", "instantaneous", *POSITIONAL):
        key = f"capacity_{resource}"
        value = record.get(key)
        if not isinstance(value, int) or value >= -1:
            continue
        each, tasks = record.each_task_holds(resource) or 0, record.count("capacity_tasks")
        yield finding(
            "overflow",
            "note",
            f"{key} overflowed",
            [
                f"It reads {value}, and is kept in 32 bits, which end at {INT32_MAX:,}.",
                f"It should be about {each:,.0f} for each task times {tasks:,} tasks."
                if each * tasks > INT32_MAX
                else "",
            ],
            "Ignore that figure. It does the run no harm, but a factory cannot size the pool by it.",
        )


def disagreeing_clocks(case: Case) -> Findings:
    """`starttime` is by the manager's clock and `lastheardfrom` by the catalog's."""
    started, heard = case.record.number("starttime"), case.record.number("lastheardfrom")
    if not started or not heard:
        return
    behind_s = started + case.uptime_s - heard
    if behind_s < _CLOCK_SLACK_S + _ACCOUNTING_SLACK * case.uptime_s:
        return
    yield finding(
        "clocks",
        "note",
        f"The manager's and the catalog's clocks disagree by about {rough_time(behind_s)}",
        [
            f"The catalog last heard from the manager {rough_time(abs(heard - started))} "
            f"{'before' if heard < started else 'after'} it started.",
            f"By its own accounts the manager had run for {rough_time(case.uptime_s)}."
            if case.uptime_s
            else "",
        ],
        "Check the time and time zone on both hosts. Do not take a duration from these two stamps.",
    )


RULES = (overflowed_capacity, disagreeing_clocks)
