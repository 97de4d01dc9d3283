"""Every version of every record, in SQLite. A version holds from `since` until it was replaced or expired."""

import asyncio
import sqlite3
import zlib
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from workyard.catalog.dialect import Record
from workyard.catalog.server.entry import StoredRecord
from workyard.model.errors import BadInput
from workyard.model.units import MB

FORMAT = 1
_APPLICATION_ID = 0x57594354
_PAGE_ROWS = 200
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE versions (id INTEGER PRIMARY KEY, key TEXT, since REAL, until REAL, record BLOB);
    CREATE INDEX by_time ON versions (until, since);
    CREATE INDEX by_key ON versions (key, until);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""


class CatalogHistory:
    def __init__(self, path: Path, keep_s: float, keep_mb: int) -> None:
        self.path = path
        self._keep_s = keep_s
        self._keep_bytes = keep_mb * MB
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._db = sqlite3.connect(path, timeout=1)
            self._prepare()
        except sqlite3.Error as error:
            raise BadInput(
                f"cannot use {path} for the catalog's history: {error}",
                hint="give it a directory that no other catalog has open, on a filesystem with working locks",
            ) from None

    def _prepare(self) -> None:
        # With an exclusive lock the write-ahead log needs no shared memory, which NFS lacks.
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")
        is_new = not self._pragma("schema_version")
        if not is_new and (self._pragma("application_id"), self._pragma("user_version")) != (
            _APPLICATION_ID,
            FORMAT,
        ):
            raise BadInput(f"{self.path} is not a catalog history of format {FORMAT}")
        if is_new:
            # Or the file would never shrink. Once its first page is written, this cannot be chosen.
            self._db.execute("PRAGMA auto_vacuum = FULL")
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        self._db.executescript(_SCHEMA if is_new else "BEGIN EXCLUSIVE; COMMIT;")

    def _pragma(self, name: str) -> int:
        return int(self._db.execute(f"PRAGMA {name}").fetchone()[0])

    def add(self, entry: StoredRecord, now: float) -> None:
        self._db.execute("UPDATE versions SET until = ? WHERE key = ? AND until > ?", (now, entry.key, now))
        self._db.execute(
            "INSERT INTO versions (key, since, until, record) VALUES (?, ?, ?, ?)",
            (entry.key, now, entry.expires, zlib.compress(entry.json, 1)),
        )

    def commit(self) -> None:
        self._db.commit()

    def trim(self, now: float) -> bool:
        """Forget some of what is past the limits, oldest first and never a live record. True if any went."""
        used = (self._pragma("page_count") - self._pragma("freelist_count")) * self._pragma("page_size")
        ended_by = now if used > self._keep_bytes else now - self._keep_s
        with self._db:
            removed = self._db.execute(
                "DELETE FROM versions WHERE id IN "
                "(SELECT id FROM versions WHERE until <= ? ORDER BY until LIMIT ?)",
                (ended_by, _PAGE_ROWS),
            )
        return removed.rowcount > 0

    async def between(self, start: float, end: float) -> AsyncIterator[list[tuple[float, StoredRecord]]]:
        """The versions that held at some time from `start` to `end`, each with its `since`, in order.

        They come in pages, and the server gets on with other work between two of them.
        """
        found = self._db.execute(
            "SELECT id FROM versions INDEXED BY by_time WHERE until > ? AND since <= ?", (start, end)
        )
        ids = sorted(row[0] for row in found)
        for at in range(0, len(ids), _PAGE_ROWS):
            page = ids[at : at + _PAGE_ROWS]
            rows = self._db.execute(
                "SELECT since, until, record FROM versions "
                f"WHERE id IN ({','.join('?' * len(page))}) ORDER BY id",
                page,
            )
            yield [(since, _entry(zlib.decompress(blob), until)) for since, until, blob in rows]
            await asyncio.sleep(0)

    async def at(self, moment: float) -> list[StoredRecord]:
        return [entry async for page in self.between(moment, moment) for _, entry in page]

    def latest(self, key: str, moment: float) -> StoredRecord | None:
        """One record as it last was at or before `moment`, even if it had expired by then."""
        row = self._db.execute(
            "SELECT record, until FROM versions WHERE key = ? AND since <= ? "
            "ORDER BY until DESC, id DESC LIMIT 1",
            (key, moment),
        ).fetchone()
        return _entry(zlib.decompress(row[0]), row[1]) if row else None

    async def versions(self, key: str, start: float, most: int) -> AsyncIterator[Record]:
        """Those of one record from `start` on, in order. Past `most` they are thinned, but for the last."""
        found = self._db.execute("SELECT id FROM versions WHERE key = ? AND until > ?", (key, start))
        ids = sorted(row[0] for row in found)
        for chosen in [*ids[: -1 : 1 + len(ids) // most], *ids[-1:]]:
            for (blob,) in self._db.execute("SELECT record FROM versions WHERE id = ?", (chosen,)).fetchall():
                yield msgspec.json.decode(zlib.decompress(blob))
            await asyncio.sleep(0)

    def close(self) -> None:
        self._db.commit()
        self._db.close()


def _entry(json: bytes, until: float) -> StoredRecord:
    return StoredRecord.of(msgspec.json.decode(json), json, until)
