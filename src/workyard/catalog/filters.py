"""Catalog filters: JX expressions whose bare names are a record's fields."""

import math
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice, pairwise
from typing import Any

from workyard import jx
from workyard.catalog.dialect import Record
from workyard.jx import nodes
from workyard.jx.parser import parse_tree
from workyard.jx.patterns import quick_search
from workyard.model.errors import BadInput

_BATCH = 64
_MOST_SCREENS = 8
_SHORT_TEXT = 256
_COMPARISONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}

Screen = Callable[[Sequence[Record], Sequence[int]], list[int]]
"""Of the records at these places, those that may yet match."""


class RecordFilter:
    def __init__(self, where: str) -> None:
        try:
            self._expression = jx.parse(where, limits=jx.FILTER)
            self._screens = list(islice(_screens(parse_tree(jx.SourceText(where), jx.FILTER)), _MOST_SCREENS))
        except jx.JxError as error:
            raise BadInput(f"bad filter: {error}") from None

    def verdicts(self, records: Sequence[Record], *, odd: int, cpu_s: float = math.inf) -> list[bool]:
        """Whether each record matches.

        A record on which the filter passes JX's limit of work does not match, so that it cannot spoil the
        query. With more than `odd` such records the fault is the filter's, and it is refused.
        """
        verdicts = [False] * len(records)
        for at in self._hopeful(records, cpu_s):
            try:
                verdicts[at] = self._expression.matches(records[at])
            except jx.JxError as error:
                odd -= 1
                if odd < 0 or not isinstance(error, jx.LimitExceeded):
                    raise BadInput(f"bad filter: {error}") from None
        return verdicts

    def _hopeful(self, records: Sequence[Record], cpu_s: float) -> Iterator[int]:
        deadline = time.process_time() + cpu_s
        for start in range(0, len(records), _BATCH):
            places: Sequence[int] = range(start, min(start + _BATCH, len(records)))
            for screen in self._screens:
                places = screen(records, places)
            if time.process_time() > deadline:
                raise BadInput(f"the filter takes over {cpu_s:g} s of processor time")
            yield from places

    def select(self, records: list[Record]) -> list[Record]:
        return list(compress(records, self.verdicts(records, odd=len(records) // 2)))


def _screens(node: nodes.Node) -> Iterator[Screen]:
    """Quick tests for the simple terms of a conjunction. JX still judges every record that passes.

    A pattern over 10,000 records took 11 ms with these, and 59 ms without.
    """
    match node:
        case nodes.Call(
            function="like", arguments=[nodes.Name(name=field), nodes.Constant(value=str(pattern))]
        ):
            yield _like(field, pattern)
        case nodes.Chain(operands=operands, operators=operators) if "or" not in operators:
            cuts = [0, *(at + 1 for at, word in enumerate(operators) if word == "and"), len(operands)]
            for start, end in pairwise(cuts):
                if not any(operand.prefixes for operand in operands[start:end]):
                    yield from _term(
                        [operand.node for operand in operands[start:end]], operators[start : end - 1]
                    )


def _term(parts: list[nodes.Node], operators: list[str]) -> Iterator[Screen]:
    match parts, operators:
        case [inner], []:
            yield from _screens(inner)
        case [nodes.Name(name=field), nodes.Constant(value=str(text))], ["=="]:
            yield lambda records, places: [at for at in places if records[at].get(field) == text]
        case [nodes.Name(name=field), nodes.Constant(value=int(bound))], [symbol] if symbol in _COMPARISONS:
            yield _compared(field, _COMPARISONS[symbol], bound)


def _compared(field: str, holds: Callable[[Any, Any], bool], bound: int) -> Screen:
    return lambda records, places: [
        at for at in places if type(value := records[at].get(field)) is not int or holds(value, bound)
    ]


def _like(field: str, pattern: str) -> Screen:
    """A long text is left to JX, which counts the cost."""
    search = quick_search(pattern)
    return lambda records, places: [
        at
        for at in places
        if type(text := records[at].get(field)) is str
        and (len(text) > _SHORT_TEXT or search(text.encode(errors="replace")))
    ]
