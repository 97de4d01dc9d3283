"""Each task's latest checkpoint, folded from a journal's records."""

from workyard.model.records import Checkpointed, Finished, Record
from workyard.model.result import Outcome


class CheckpointTable(dict[int, Checkpointed]):
    """By task id. That of a task which failed or was cancelled stays, for a resume."""

    def see(self, record: Record) -> list[Checkpointed]:
        """Gives those whose files are no longer needed."""
        if type(record) is Checkpointed:
            old = self.pop(record.id, None)
            if record.taken_from is not None:
                self.pop(record.taken_from, None)
            if record.blob:
                self[record.id] = record
            return [old] if old and old.blob != record.blob else []
        if self and type(record) is Finished:
            succeeded = (result.id for result in record.results if result.outcome is Outcome.SUCCESS)
            return [self.pop(task_id) for task_id in succeeded if task_id in self]
        return []
