"""A spec is journaled more than once, or one damaged record would cost every task that shares it."""

from collections import Counter


class SpecCopies(Counter[int]):
    """Counts the records that have held tasks of each spec."""

    def is_due(self, spec_id: int) -> bool:
        """Asked once for each such record. The first, second, fourth, eighth and so on carry the spec."""
        self[spec_id] += 1
        return self[spec_id].bit_count() == 1
