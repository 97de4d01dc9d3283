"""Keep programs' environments out of the journal, since they hold secrets and journals get passed around.

A task needs its environment after its program has gone: if it was detached, if its temporary result must be
made again, and for a replay. So the journaled spec names a file that is sealed under the user's key.
"""

import asyncio
import contextlib
import functools
import os
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from workyard.journal.directory import RunDirectory
from workyard.journal.environments import Environments, content_of
from workyard.model.records import Record, Submitted
from workyard.model.task import Origin, Spec
from workyard.system import threads


class EnvironmentStore:
    def __init__(
        self, directory: RunDirectory, earlier: Iterable[Spec], notice: Callable[[str], None]
    ) -> None:
        """The `earlier` specs get their environments back."""
        self._files, self._notice = Environments(directory), notice
        self._writes: dict[str, asyncio.Future[None]] = {}
        self._bereft: list[Spec] = []
        """Specs of temporary results, whose programs have left, and taken their directories' markers."""
        is_marked = functools.cache(_is_marked)
        for spec in earlier:
            is_whole = self._files.restore(spec)
            if spec.temporary and spec.origin and not (is_whole and is_marked(spec.origin)):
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
                    old.origin, old.program_env = spec.origin, old.program_env or spec.program_env
            self._bereft = [old for old in self._bereft if old.origin is not spec.origin]

    async def stored(self) -> None:
        """Wait until those so far are on the disk. Raises OSError."""
        for writing in list(self._writes.values()):
            await asyncio.shield(writing)

    async def settle(self) -> None:
        with contextlib.suppress(OSError):
            await self.stored()

    def _for_journal(self, spec: Spec) -> Spec:
        if not (spec.program_env or spec.inherited_env):
            return spec
        name = self._files.name_of(content := content_of(spec))
        if name not in self._writes:
            self._writes[name] = threads.shared.run(self._files.write, name, content)
            self._writes[name].add_done_callback(self._check)
        return replace(spec, program_env=b"", inherited_env={}, env_file=name)

    def _check(self, writing: "asyncio.Future[None]") -> None:
        if not writing.cancelled() and (error := writing.exception()):
            self._notice(f"cannot store the program's environment, which a restart would need: {error}")


def _is_marked(origin: Origin) -> bool:
    return bool(origin.marker) and os.path.exists(os.path.join(origin.path, origin.marker))
