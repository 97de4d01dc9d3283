"""Grouping like failures, and saying once what they have in common."""

from workyard.model.failure_kinds import group_key
from workyard.model.result import Result
from workyard.model.status import FailureGroup
from workyard.scheduler.state.entities import Category
from workyard.scheduler.state.state import State

SPEAK_AT = 3
MOST_LINES = 20


def note(state: State, category: Category, result: Result) -> None:
    detail = result.detail
    assert detail
    cause, groups = detail.outcome.name.lower(), category.groups
    key = group_key(groups, cause, detail.summary)
    if key not in groups:
        first = FailureGroup(
            category=category.name,
            cause=cause,
            summary=detail.summary,
            message=detail.message,
            example=result.id,
        )
        groups[key] = (first, set())
    group, hosts = groups[key]
    group.count += 1
    group.run_s += result.run_s
    if detail.host not in hosts:
        hosts.add(detail.host)
        group.host_count += 1
        if len(group.hosts) < 5:
            group.hosts.append(detail.host)
    if group.count == SPEAK_AT:
        what = f"{SPEAK_AT} attempts of {category.name}"
        heading = f"{what} have failed alike, on {group.host_names}: {group.summary}"
        state.say("kinds of failure", heading + _evidence(group) + state.hint(group.example))


def _evidence(group: FailureGroup) -> str:
    lines = [line[:300] for line in group.message.splitlines()]
    if lines and lines[0] == group.summary:
        del lines[0]
    if len(lines) > MOST_LINES:
        lines = [*lines[:4], "...", *lines[5 - MOST_LINES :]]
    return "".join(f"\n    {line}" for line in lines)
