"""Find the files that a call's arguments name, without visiting every string of a large table.

A path that exists begins with an entry of the working directory or of the root, or with `.`, `..` or `~`.
One pattern looks for all of those at the start of a pickled string. For a table of 5,000 rows that takes
0.2 ms, and visiting its strings takes 1.2 ms. A false match costs only that visit.
"""

import functools
import itertools
import os
import re
from collections.abc import Sequence
from typing import Any

from workyard.client.submission.named_files import named_files
from workyard.client.submission.strings import TooMany, strings_in
from workyard.pickling.packed_text import may_hide_text
from workyard.snapshot.arguments import PickledArguments

_FEW_OBJECTS = 256
_MOST_ENTRIES, _MOST_BYTES = 256, 32
"""They keep the pattern small. A longer name is known by its start."""
_STRING = rb"(?:[\x8cC].|[XB]..\0\0)"
"""The opcode and the length, of text or of bytes that are short enough to be a path."""
_END = rb"[/\x94]"
"""Of a path's first part. The opcode MEMOIZE follows each string."""


def files_among(values: Sequence[Any], pickled: PickledArguments) -> list[bytes]:
    if pickled.strings is not None:
        return named_files(pickled.strings)
    try:
        return named_files(strings_in(values, _FEW_OBJECTS))
    except TooMany:
        if any(map(may_hide_text, pickled.kinds)) or _may_hold_paths(pickled.streams or [[pickled.body]]):
            return named_files(strings_in(values))
        return []


def _may_hold_paths(streams: list[list[bytes]]) -> bool:
    """A pickler ends a chunk only between objects, or around text too long to be a path."""
    try:
        with os.scandir() as entries:
            names = frozenset(entry.name for entry in itertools.islice(entries, _MOST_ENTRIES))
        roots = frozenset(os.listdir("/"))
    except OSError:
        return True
    return len(names) == _MOST_ENTRIES or any(map(_pattern(names, roots).search, itertools.chain(*streams)))


@functools.lru_cache(1)
def _pattern(names: frozenset[str], roots: frozenset[str]) -> Any:
    import re2  # type: ignore[import-untyped]

    starts = {*names, ".", "..", "~", *(f"/{name}" for name in (*roots, "", ".", ".."))}
    spellings = {*map(os.fsencode, starts), *(start.encode(errors="surrogatepass") for start in starts)}
    choices = {re.escape(it[:_MOST_BYTES]) + (_END if len(it) < _MOST_BYTES else b"") for it in spellings}
    options = re2.Options()
    options.encoding, options.dot_nl, options.log_errors = re2.Options.Encoding.LATIN1, True, False
    return re2.compile(b"%b(?:%b)" % (_STRING, b"|".join(choices)), options)
