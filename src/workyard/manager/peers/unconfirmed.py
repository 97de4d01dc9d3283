"""One connection's results whose outputs are put in place before the worker confirms them.

`scheduler.tasks.early_starts` says why. The worker sends such a result twice. The first copy is the one that
counts, since storing its files may have changed it, and the second only confirms it.
"""

from workyard.model.reports import detail_of
from workyard.model.result import Result


class UnconfirmedResults:
    def __init__(self) -> None:
        self.by_id: dict[int, Result] = {}
        self._stored: set[int] = set()
        self.is_used = False
        """It stays set, since a first copy may still be on its way to the disk when it is revoked."""

    def add(self, results: list[Result]) -> None:
        self.is_used = True
        for result in results:
            self.by_id[result.id] = result
            self._stored.discard(result.id)

    def note_stored(self, results: list[Result]) -> tuple[list[Result], list[Result]]:
        """Their files are in place. Gives those that are still unconfirmed, and the rest."""
        unconfirmed = [one for one in results if one.detail and one.detail.unconfirmed]
        self._stored.update(one.id for one in unconfirmed if self.by_id.get(one.id) is one)
        return unconfirmed, [one for one in results if not (one.detail and one.detail.unconfirmed)]

    def confirm(self, results: list[Result]) -> tuple[list[Result], list[Result]]:
        """Gives the first copies that needed only this, and the results that are no second copy."""
        stored, new = [], []
        for result in results:
            first = self.by_id.get(result.id)
            if first is None or first.attempt != result.attempt:
                new.append(result)
                continue
            if result.outcome:
                new.append(result)
            else:
                detail_of(first).unconfirmed = False
                if result.id in self._stored:
                    stored.append(first)
            del self.by_id[result.id]
            self._stored.discard(result.id)
        return stored, new
