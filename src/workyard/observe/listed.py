"""A run as a catalog knows it."""

import asyncio
import contextlib
import time
from typing import Literal
from urllib.parse import quote

from workyard.catalog import client
from workyard.catalog.dialect import Record, key_of
from workyard.catalog.discovery import manager_records
from workyard.catalog.reading import Reading, is_overdue, snapshot_of
from workyard.model.errors import Unreachable
from workyard.model.records import Sampled
from workyard.model.status import RunInfo, Snapshot

_FRESH_S = 5.0
_TIMEOUT_S = 5.0


class ListedRun:
    """Follows the newest record that has the same values as this one under the keys in `identity`."""

    def __init__(self, hosts: list[client.CatalogHost], record: Record, identity: tuple[str, ...]) -> None:
        self._hosts, self._identity = hosts, identity
        self._take(record)
        self._fetched_at = time.monotonic()
        self.name = self._snapshot.run.name

    def _take(self, record: Record) -> None:
        self.record, self._snapshot, self._has_expired = record, snapshot_of(record), False

    def snapshot(self) -> Snapshot:
        if time.monotonic() - self._fetched_at >= _FRESH_S:
            # While the catalog is out of reach, the record grows old, and that is shown.
            with contextlib.suppress(Unreachable):
                self._fetch()
            self._fetched_at = time.monotonic()
        return self._snapshot

    def _fetch(self) -> None:
        named = asyncio.run(manager_records(self._hosts, self.record["project"], timeout_s=_TIMEOUT_S))
        if same := [it for it in named if all(it.get(key) == self.record.get(key) for key in self._identity)]:
            self._take(max(same, key=lambda record: snapshot_of(record).run.started_at))
        else:
            self._has_expired = True

    def samples(self) -> list[Sampled]:
        """Its history. Work Queue's own catalog gives none."""
        path = f"/samples/{quote(key_of(self.record), safe=':')}"
        with contextlib.suppress(Unreachable):
            rows = asyncio.run(client.get(self._hosts, path, _TIMEOUT_S))
            return [Sampled(*map(Reading(row).count, Sampled.__struct_fields__)) for row in rows]
        return []

    @property
    def state(self) -> Literal["listed", "overdue", "gone"]:
        return (
            "gone" if self._has_expired else "overdue" if is_overdue(self.record, time.time()) else "listed"
        )

    def is_or_precedes(self, other: RunInfo) -> bool:
        """Whether it is that manager, or an earlier one of that name in the same directory."""
        run = self._snapshot.run
        same = (run.name, run.owner, run.working_dir) == (other.name, other.owner, other.working_dir)
        return same and run.started_at <= other.started_at


def listed_runs(catalog: str | None, name: str | None) -> list[ListedRun]:
    """Every manager; or those called `name`, each of which is followed through its owner's later runs."""
    if not (hosts := client.catalog_hosts(catalog)):
        return []
    records = asyncio.run(manager_records(hosts, name or ".*", regex=not name))
    identity = ("owner",) if name else ("owner", "name", "port")
    return [ListedRun(hosts, record, identity) for record in records]
