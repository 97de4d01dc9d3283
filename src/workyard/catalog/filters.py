"""Catalog filters: JX expressions whose bare names are a record's fields."""

import math
import time
from collections.abc import Sequence
from itertools import compress

from workyard import jx
from workyard.catalog.dialect import Record
from workyard.model.errors import BadInput

_BATCH = 64


class Filter:
    def __init__(self, where: str) -> None:
        try:
            self._expression = jx.parse(where, limits=jx.FILTER)
        except jx.JxError as error:
            raise BadInput(f"bad filter: {error}") from None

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
