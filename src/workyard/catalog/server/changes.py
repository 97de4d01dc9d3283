"""History as the change log that `/updates` serves: one line for each thing that happened."""

import heapq
from collections.abc import Iterator
from urllib.parse import quote

from workyard.catalog.dialect import dumps
from workyard.catalog.server.entry import StoredRecord

_ALWAYS_CHANGING = {"lastheardfrom", "uptime"}


class ChangeLog:
    """Takes versions in order of time. A record that was live at `start` is created then."""

    def __init__(self, start: int) -> None:
        self._clock = start
        self._live: dict[str, StoredRecord] = {}
        self._endings: list[tuple[float, str]] = []

    def opening(self) -> str:
        return f"T {self._clock}\n"

    def version(self, since: float, entry: StoredRecord) -> Iterator[str]:
        yield from self.until(since)
        old = self._live.get(entry.key)
        self._live[entry.key] = entry
        heapq.heappush(self._endings, (entry.expires, entry.key))
        lines = list(_differences(old, entry)) if old else [f"C {_word(entry.key)} {entry.json.decode()}\n"]
        if lines:
            yield from self._advance(since)
            yield from lines

    def until(self, moment: float) -> Iterator[str]:
        """Delete what ended before `moment`. A version that was replaced ends as its successor begins."""
        while self._endings and self._endings[0][0] < moment:
            ended, key = heapq.heappop(self._endings)
            if key in self._live and self._live[key].expires == ended:
                del self._live[key]
                yield from self._advance(ended)
                yield f"D {_word(key)}\n"

    def _advance(self, moment: float) -> Iterator[str]:
        if int(moment) > self._clock:
            yield f"t {int(moment) - self._clock}\n"
            self._clock = int(moment)


def _differences(old: StoredRecord, new: StoredRecord) -> Iterator[str]:
    changed = {
        name: value
        for name, value in new.record.items()
        if name not in _ALWAYS_CHANGING
        and (name not in old.record or dumps(old.record[name]) != dumps(value))
    }
    if changed:
        yield f"M {_word(new.key)} {dumps(changed).decode()}\n"
    for name in old.record:
        if name not in new.record:
            yield f"R {_word(new.key)} {_word(name)}\n"


def _word(text: str) -> str:
    return quote(text, safe=":%")
