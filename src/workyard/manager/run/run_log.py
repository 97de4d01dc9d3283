"""What happens in a run, as records. Each goes to the journal, if there is one, and to every listener."""

import os
from collections import deque
from collections.abc import Callable

from workyard.journal.opening import load
from workyard.journal.run_state import RunState
from workyard.journal.writer import Writer
from workyard.manager.files.local_disk import LocalDisk
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.open_run import OpenRun
from workyard.manager.run.storage_failures import next_step
from workyard.model.errors import SayOnce, WorkyardError
from workyard.model.records import Noted, Record
from workyard.model.units import show_path
from workyard.system import threads


class RunLog:
    def __init__(
        self, loop: MainLoop, run: OpenRun, disk: LocalDisk, without_secrets: Callable[[Record], Record]
    ) -> None:
        self.directory = run.directory
        self.listeners: list[Callable[[Record], None]] = []
        self.notices: deque[str] = deque(maxlen=100)
        self.notice_once = SayOnce(self.notice)
        self.journal: Writer | None = None
        if run.info.directory:
            at_once = disk.attempt if disk.holds(os.fsencode(run.directory.path)) else None
            self.journal = Writer(run.directory.journal, self._on_disk_error, at_once)
        self._loop, self._lost, self._without_secrets = loop, run.lost, without_secrets
        run.lost.add_done_callback(lambda lost: self._on_disk_error(lost.result()))

    @property
    def owns_directory(self) -> bool:
        return not self._lost.done()

    def record(self, record: Record) -> None:
        if self.journal:
            self.journal.append(self._without_secrets(record))
        for listener in self.listeners:
            listener(record)

    def notice(self, text: str) -> None:
        """Tell the user something."""
        self.notices.append(text)
        self.record(Noted(self._loop.now(), text))
        self._loop.wake()

    def commit(self, then: Callable[[], None] | None = None) -> None:
        """Write all that has been recorded, and call `then` once that is done."""
        if self.journal:
            self.journal.commit(then)
        elif then:
            then()

    async def read(self) -> RunState:
        """The state of every task, as of the moment that this returns."""
        if not self.journal:
            return RunState()
        size = self.journal.size
        meanwhile: list[Record] = []
        self.listeners.append(meanwhile.append)
        try:
            await self.journal.written()
            run_state = await threads.shared.run(load, self.directory, self.directory.path, size)
        finally:
            self.listeners.remove(meanwhile.append)
        return run_state.apply_all(meanwhile)

    def stop_for_disk(self, deed: str, error: OSError) -> None:
        """End the manager, because it cannot do the `deed`, which results depend on."""
        if isinstance(error, FileNotFoundError) and (self._lost.done() or not self.directory.path.exists()):
            cause = (
                f"the run's directory {self.directory.path} was deleted, moved or emptied, so results can no "
                "longer be kept"
            )
            hint = "put it back and resume the run, or else start the run again"
        else:
            path = error.filename2 or error.filename
            where = f" ({show_path(os.fsencode(path))})" if path and isinstance(path, str | bytes) else ""
            cause = (
                f"cannot {deed}: {error.strerror}{where}. Every result reported so far is in the journal, "
                "and workers keep theirs for 15 minutes."
            )
            hint = f"{next_step(error)}, then resume the run"
        self._loop.stop(WorkyardError(cause, hint=hint))

    def _on_disk_error(self, error: OSError) -> None:
        if isinstance(error, FileExistsError):  # A manager on another node has taken the directory over.
            self._loop.stop(WorkyardError(f"this run stood still for so long that {error.strerror}"))
        else:
            self.stop_for_disk(f"write the journal in {self.directory.path}", error)
