"""Keep programs' environments out of the journal, since they hold secrets and journals get passed around.

A program submits its tasks again after a restart, with its environment. Two kinds of task run without it:
those left with a served pool, and those that make a lost temporary result again. For these, the journaled
spec names a file that only the user can read.
"""

import asyncio
import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from workyard.model.task import Spec
from workyard.protocol import threads
from workyard.protocol.drafts import write_whole

_Stored = tuple[bytes, dict[bytes, bytes]]
"""`Spec.program_env` and `Spec.inherited_env`."""
_NAMES_KEPT = 256


class Environments:
    def __init__(self, run_directory: Path, earlier: Iterable[Spec], notice: Callable[[str], None]) -> None:
        """The `earlier` specs, from the journal, are given their environments back."""
        self._directory, self._notice = run_directory / "environments", notice
        self._names: dict[bytes, str] = {}
        self._bereft: list[Spec] = []
        """Specs of temporary results, whose files went when their run ended."""
        stored: dict[str, _Stored | None] = {}
        for spec in earlier:
            if name := spec.env_file:
                if name not in stored:
                    stored[name] = self._read(name)
                if found := stored[name]:
                    spec.program_env, spec.inherited_env = found
                elif spec.temporary:
                    self._bereft.append(spec)

    def for_journal(self, spec: Spec, *, outlives_program: bool) -> Spec:
        if not (spec.program_env or spec.inherited_env):
            return spec
        name = self._store(spec) if outlives_program or spec.temporary else ""
        return replace(spec, program_env=b"", inherited_env={}, env_file=name)

    def see(self, spec: Spec) -> None:
        """A program that resumes a run stands in for the one that made its temporary results."""
        if self._bereft and spec.origin:
            for old in self._bereft:
                if old.origin and old.origin.path == spec.origin.path:
                    old.origin, old.program_env = spec.origin, spec.program_env
            self._bereft = [old for old in self._bereft if old.origin is not spec.origin]

    def remove(self) -> None:
        """Blocks on the disk."""
        shutil.rmtree(self._directory, ignore_errors=True)

    def _read(self, name: str) -> _Stored | None:
        with contextlib.suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode((self._directory / name).read_bytes(), type=_Stored)
        return None

    def _store(self, spec: Spec) -> str:
        content = msgspec.msgpack.encode((spec.program_env, spec.inherited_env))
        if content not in self._names:
            if len(self._names) >= _NAMES_KEPT:
                self._names.clear()
            name = self._names[content] = secrets.token_hex(8)
            writing = threads.shared.run(self._write, name, content)
            writing.add_done_callback(self._check)
        return self._names[content]

    def _write(self, name: str, content: bytes) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._directory, 0o700)
        write_whole(self._directory / name, content, 0o600)

    def _check(self, writing: "asyncio.Future[None]") -> None:
        if not writing.cancelled() and (error := writing.exception()):
            self._notice(f"cannot store the program's environment, which a restart would need: {error}")
