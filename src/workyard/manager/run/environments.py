"""Keep programs' environments out of the journal, since they hold secrets and journals get passed around.

A program submits its tasks again after a restart, with its environment. Two kinds of task run without it:
those left with a served pool, and those that make a lost temporary result again. For these, the journaled
spec names a file that only the user can read.
"""

import asyncio
import contextlib
import functools
import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from workyard.journal.checksums import Damaged, encode_note, read_note
from workyard.model.records import Record, Submitted
from workyard.model.task import SESSION_SHIFT, Spec
from workyard.system import threads
from workyard.system.atomic_write import write_whole

_Stored = tuple[bytes, dict[bytes, bytes]]
"""`Spec.program_env` and `Spec.inherited_env`."""
_SWEEP_S = 2.0


class EnvironmentStore:
    def __init__(
        self,
        directory: Path,
        earlier: Iterable[Spec],
        is_needed: Callable[[int], bool],
        notice: Callable[[str], None],
    ) -> None:
        """The `earlier` specs get their environments back. A session's files stay while it `is_needed`."""
        self._directory, self._is_needed, self._notice = directory, is_needed, notice
        self.owner: int | None = None
        """The session of the program that started this manager, and that it ends with."""
        self._names: dict[int, dict[bytes, str]] = {}
        """By session, then by content."""
        self._sweeper: asyncio.TimerHandle | None = None
        self._bereft: list[Spec] = []
        """Specs of temporary results, whose files went when their run ended."""
        read = functools.cache(self._read)
        for spec in earlier:
            if spec.env_file and (content := read(spec.env_file)):
                spec.program_env, spec.inherited_env = content
                self._note(spec, spec.env_file)
            elif spec.env_file and spec.temporary:
                self._bereft.append(spec)

    def without_secrets(self, record: Record) -> Record:
        """Every record passes through here on its way to the journal."""
        if type(record) is Submitted and record.specs:
            return replace(record, specs=[self._for_journal(spec) for spec in record.specs])
        return record

    def see(self, spec: Spec) -> None:
        """A program that resumes a run stands in for the one that made its temporary results."""
        if self._bereft and spec.origin:
            for old in self._bereft:
                if old.origin and old.origin.path == spec.origin.path:
                    old.origin, old.program_env = spec.origin, spec.program_env
            self._bereft = [old for old in self._bereft if old.origin is not spec.origin]

    def forget(self, session: int) -> None:
        for name in self._names.pop(session, {}).values():
            threads.shared.run(self._unlink, name)

    def remove(self) -> None:
        """Blocks on the disk."""
        shutil.rmtree(self._directory, ignore_errors=True)

    def _for_journal(self, spec: Spec) -> Spec:
        if not (spec.program_env or spec.inherited_env):
            return spec
        name = self._store(spec) if spec.temporary or spec.id >> SESSION_SHIFT != self.owner else ""
        return replace(spec, program_env=b"", inherited_env={}, env_file=name)

    def _note(self, spec: Spec, name: str) -> None:
        self._names.setdefault(spec.id >> SESSION_SHIFT, {})[_content_of(spec)] = name
        self._sweeper = self._sweeper or asyncio.get_running_loop().call_later(_SWEEP_S, self._sweep)

    def _sweep(self) -> None:
        for session in [session for session in self._names if not self._is_needed(session)]:
            self.forget(session)
        self._sweeper = asyncio.get_running_loop().call_later(_SWEEP_S, self._sweep) if self._names else None

    def _read(self, name: str) -> _Stored | None:
        with contextlib.suppress(OSError, Damaged):
            return read_note(os.fsencode(self._directory / name), tuple[bytes, dict[bytes, bytes]])
        return None

    def _store(self, spec: Spec) -> str:
        content = _content_of(spec)
        if not (name := self._names.get(spec.id >> SESSION_SHIFT, {}).get(content)):
            self._note(spec, name := secrets.token_hex(8))
            threads.shared.run(self._write, name, content).add_done_callback(self._check)
        return name

    def _write(self, name: str, content: bytes) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._directory, 0o700)
        write_whole(self._directory / name, content, 0o600)

    def _unlink(self, name: str) -> None:
        with contextlib.suppress(OSError):
            (self._directory / name).unlink()

    def _check(self, writing: "asyncio.Future[None]") -> None:
        if not writing.cancelled() and (error := writing.exception()):
            self._notice(f"cannot store the program's environment, which a restart would need: {error}")


def _content_of(spec: Spec) -> bytes:
    return encode_note((spec.program_env, spec.inherited_env))
