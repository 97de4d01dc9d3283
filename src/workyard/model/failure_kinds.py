"""Which failures are alike."""

import re
from collections.abc import Collection

MOST_GROUPS = 50
"""For each category. Further kinds of failure share one group for each cause."""

GroupKey = tuple[str, str]
"""A cause and a likeness."""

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


def group_key(groups: Collection[GroupKey], cause: str, summary: str) -> GroupKey:
    """Which of a category's groups a failure joins, or begins."""
    key = (cause, likeness(summary))
    if key in groups:
        return key
    return _near(groups, key) or (key if len(groups) < MOST_GROUPS else (cause, ""))


def _near(groups: Collection[GroupKey], key: GroupKey) -> GroupKey | None:
    """A group whose words differ in one place after the first, as when a message quotes a bare argument."""
    words = key[1].split()
    for other in groups:
        theirs = other[1].split()
        comparable = other[0] == key[0] and len(theirs) == len(words) and theirs[:3] == words[:3]
        if comparable and sum(a != b for a, b in zip(words, theirs, strict=True)) == 1:
            return other
    return None
