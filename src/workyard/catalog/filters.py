"""Catalog filters: JX expressions whose bare names are a record's fields."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import compress, pairwise

from workyard import jx
from workyard.catalog.dialect import Record
from workyard.jx import nodes
from workyard.jx.parser import parse_tree
from workyard.model.errors import BadInput

_BATCH = 64


class Filter:
    def __init__(self, where: str) -> None:
        try:
            self._expression = jx.parse(where, limits=jx.FILTER)
        except jx.JxError as error:
            raise BadInput(f"bad filter: {error}") from None
        self.required_text = list(_required_text(parse_tree(jx.Source(where), jx.FILTER)))
        """Fields, each with the string that it must equal. Checking those first is ten times quicker."""

    def verdicts(self, records: Sequence[Record], *, odd: int, cpu_s: float = math.inf) -> list[bool]:
        """Whether each record matches.

        A record on which the filter passes JX's limit of work does not match, so that it cannot spoil the
        query. With more than `odd` such records the fault is the filter's, and it is refused.
        """
        deadline = time.process_time() + cpu_s
        verdicts: list[bool] = []
        while len(verdicts) < len(records):
            if time.process_time() > deadline:
                raise BadInput(f"the filter takes over {cpu_s:g} s of processor time")
            try:
                # What `extend` took before an error stays, so the length tells which record raised it.
                verdicts.extend(
                    map(self._expression.matches, records[len(verdicts) : len(verdicts) + _BATCH])
                )
            except jx.JxError as error:
                odd -= 1
                if odd < 0 or not isinstance(error, jx.LimitExceeded):
                    raise BadInput(f"bad filter: {error}") from None
                verdicts.append(False)
        return verdicts

    def select(self, records: list[Record]) -> list[Record]:
        return list(compress(records, self.verdicts(records, odd=len(records) // 2)))


def _required_text(node: nodes.Node) -> Iterator[tuple[str, str]]:
    """The terms `field == "text"` of a conjunction."""
    if not isinstance(node, nodes.Chain) or "or" in node.operators:
        return
    cuts = [
        0,
        *(at + 1 for at, operator in enumerate(node.operators) if operator == "and"),
        len(node.operands),
    ]
    for start, end in pairwise(cuts):
        if any(operand.prefixes for operand in node.operands[start:end]):
            continue
        match [operand.node for operand in node.operands[start:end]]:
            case [inner]:
                yield from _required_text(inner)
            case [nodes.Name(name=field), nodes.Constant(value=str(text))] if node.operators[start] == "==":
                yield field, text
