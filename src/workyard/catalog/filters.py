"""Catalog filters: JX expressions whose bare names are a record's fields."""

import math
import time
from collections.abc import Iterable

from workyard import jx
from workyard.catalog.dialect import Record
from workyard.model.errors import BadInput


class Filter:
    def __init__(self, where: str) -> None:
        try:
            self._expression = jx.parse(where, limits=jx.FILTER)
        except jx.JxError as error:
            raise BadInput(f"bad filter: {error}") from None

    def verdicts(self, records: Iterable[Record], *, odd: int, cpu_s: float = math.inf) -> list[bool]:
        """Whether each record matches.

        A record on which the filter passes JX's limit of work does not match, so that it cannot spoil the
        query. With more than `odd` such records the fault is the filter's, and it is refused.
        """
        matches = self._expression.matches
        deadline = time.process_time() + cpu_s
        verdicts: list[bool] = []
        for record in records:
            try:
                verdicts.append(matches(record))
            except jx.JxError as error:
                odd -= 1
                if odd < 0 or not isinstance(error, jx.LimitExceeded):
                    raise BadInput(f"bad filter: {error}") from None
                verdicts.append(False)
            if not len(verdicts) % 16 and time.process_time() > deadline:
                raise BadInput(f"the filter takes over {cpu_s:g} s of processor time")
        return verdicts

    def select(self, records: list[Record]) -> list[Record]:
        verdicts = self.verdicts(records, odd=len(records) // 2)
        return [record for record, matched in zip(records, verdicts, strict=True) if matched]
