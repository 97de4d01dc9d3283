"""Write `{}` once for each value, in commands whose rows differ in length, as with `-n`, `-X` and `--colsep`.

What is repeated never opens or closes a quote by itself, so every copy is quoted as the first is.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workyard.run.fields import MARK
from workyard.run.quoting import Placeholder, Quoting
from workyard.shell.tree import RegionKind, Script, Word

_PLAIN_RUN = re.compile(f"(?:[\\w@%+=:,./-]|{MARK})+")


class Repeated(NamedTuple):
    """A stretch of the command that is written once for each value."""

    start: int
    end: int
    separator: str = " "


def repeats_in(script: Script, marks: dict[int, Placeholder], whole_words: bool) -> list[Repeated]:
    """Those around the marks, which are given by offset. They are in order, and do not overlap."""
    repeats: list[Repeated] = []
    found = (_around(script, at, placeholder, whole_words) for at, placeholder in marks.items())
    for repeat in sorted(found, key=lambda each: (each.start, -each.end)):
        if not repeats or repeat.start >= repeats[-1].end:
            repeats.append(repeat)
    return repeats


def _around(script: Script, at: int, placeholder: Placeholder, whole_words: bool) -> Repeated:
    holders = [pair for pair in _words(script) if pair[0].start <= at < pair[0].end]
    word, is_argument = max(holders, key=lambda pair: pair[0].start, default=(None, True))
    in_array = any(start <= at < end and kind is RegionKind.ARRAY for start, end, kind in script.regions)
    if not (is_argument or in_array):
        # A second word after `name=` would be run as a program.
        return Repeated(at, at + 1, "\\ " if placeholder.quoting in (Quoting.BARE, Quoting.TOUCHY) else " ")
    if not whole_words:
        return Repeated(at, at + 1)
    if word and is_argument and not re.search(r"\s", script.text[word.start : word.end]):
        return Repeated(word.start, word.end)
    return next(Repeated(*run.span()) for run in _PLAIN_RUN.finditer(script.text) if run.end() > at)


def _words(script: Script) -> Iterator[tuple[Word, bool]]:
    """Each, and whether it may become several."""
    for command in script.commands:
        yield from ((word, True) for word in command.words)
        yield from ((word, False) for word in command.assignments)
        yield from ((redirection.target, False) for redirection in command.redirections)


def layout(length: int, repeats: Sequence[Repeated], times: int) -> Iterator[tuple[int, int] | str]:
    """For each character of the whole command, its offset in the template and which copy it is part of.

    Separators come as text.
    """
    done = 0
    for start, end, separator in repeats:
        yield from ((at, 0) for at in range(done, start))
        for copy in range(max(1, times)):
            if copy:
                yield separator
            yield from ((at, copy) for at in range(start, end))
        done = end
    yield from ((at, 0) for at in range(done, length))
