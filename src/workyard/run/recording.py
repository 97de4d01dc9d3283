"""Pass each ended task to the files that `--joblog` and `--results` ask for."""

import contextlib
from dataclasses import dataclass

from workyard.blobs.store import BlobStore
from workyard.client.session.handle import TaskHandle
from workyard.model.result import Outcome
from workyard.model.task import SLOT_MARK
from workyard.run.fields import shown
from workyard.run.joblog import JobLog, entry_for, size_of
from workyard.run.plan import RunPlan
from workyard.run.saved_output import TABLES, ResultFiles, ResultTable


@dataclass
class Recorder:
    """Its files are closed with `stack`."""

    plan: RunPlan
    resumes: bool
    stack: contextlib.ExitStack

    def __post_init__(self) -> None:
        wanted, columns = self.plan.flags, self.plan.source.columns
        self._files: list[JobLog | ResultFiles | ResultTable] = []
        if wanted.results and wanted.results.endswith(TABLES) and "{" not in wanted.results:
            self._keep(ResultTable(wanted.results, columns))
        elif wanted.results:
            self._keep(
                ResultFiles(
                    wanted.results, self.plan.fields, () if wanted.colsep and not wanted.header else columns
                )
            )
        if wanted.joblog:
            appends = wanted.joblog.startswith("+") or wanted.retry_failed
            self._keep(JobLog(wanted.joblog.removeprefix("+"), appends, self.resumes))

    def add(self, handles: list[TaskHandle], store: BlobStore) -> None:
        for handle in handles:
            result = handle.result
            assert handle.task and result
            if result.detail and result.outcome not in (Outcome.CANCELLED, Outcome.HALTED):
                row, number = handle.tag
                command = self.plan.bare_command(row, number)
                slot = result.detail.slot
                command = command.replace(SLOT_MARK, b"%d" % slot) if slot else shown(command)
                sent = sum(map(size_of, handle.task.extra.parts)) if handle.task.extra else 0
                if self.plan.flags.retry_failed:
                    row, number = row[:1], int(row[1])
                entry = entry_for(result, number, command, sent)
                for file in self._files:
                    file.add(entry, row, result, store)
        for file in self._files:
            file.flush()

    def _keep(self, file: JobLog | ResultFiles | ResultTable) -> None:
        self._files.append(file)
        self.stack.callback(file.close)
