"""Grouping like failures, and saying once what they have in common."""

import re

from workyard.model.result import Result
from workyard.model.status import FailureGroup
from workyard.model.units import count
from workyard.scheduler.state.entities import Category
from workyard.scheduler.state.state import State

SPEAK_AT = 3
MOST_GROUPS = 50
"""For each category. Further kinds of failure share one group for each cause."""
MOST_LINES = 20

_PARTICULARS = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)|[^\s'"`]+""")
_VARIES = re.compile(r"""[\d/'"`]|\w\.\w""")
_EXIT = re.compile(r"(?:exit (?:code|status)|signal) \d+")
_ERROR_NAME = re.compile(r"[\w.]+(?=:)")


def likeness(summary: str) -> str:
    """The summary without its numbers, paths and quoted values, except the error's name and exit code."""
    summary = summary[:300]
    kept = _ERROR_NAME.match(summary) or _EXIT.search(summary)
    plain = _PARTICULARS.sub(lambda word: "" if _VARIES.search(word[0]) else word[0], summary)
    name = kept[0] if kept and (kept.re is _EXIT or kept[0].rpartition(".")[2][:1].isupper()) else ""
    return " ".join([name, *plain.split()])


def note(state: State, category: Category, result: Result) -> None:
    detail = result.detail
    assert detail
    cause, groups = detail.outcome.name.lower(), category.groups
    key = (cause, likeness(detail.summary))
    if key not in groups:
        key = _near(category, key) or (key if len(groups) < MOST_GROUPS else (cause, ""))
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
        where = group.hosts[0] if group.host_count == 1 else count(group.host_count, "host")
        heading = f"{SPEAK_AT} attempts of {category.name} have failed alike, on {where}: {group.summary}"
        state.say("kinds of failure", heading + _evidence(group) + state.hint(group.example))


def _near(category: Category, key: tuple[str, str]) -> tuple[str, str] | None:
    """A group whose words differ in one place after the first, as when a message quotes a bare argument."""
    words = key[1].split()
    for other in category.groups:
        theirs = other[1].split()
        comparable = other[0] == key[0] and len(theirs) == len(words) and theirs[:3] == words[:3]
        if comparable and sum(a != b for a, b in zip(words, theirs, strict=True)) == 1:
            return other
    return None


def _evidence(group: FailureGroup) -> str:
    lines = [line[:300] for line in group.message.splitlines()]
    if lines and lines[0] == group.summary:
        del lines[0]
    if len(lines) > MOST_LINES:
        lines = [*lines[:4], "...", *lines[5 - MOST_LINES :]]
    return "".join(f"\n    {line}" for line in lines)
