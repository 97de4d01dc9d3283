"""Give up the attempts that an earlier manager started before their parents' results were confirmed."""

from workyard.journal.run_state import RunState
from workyard.manager.run.run_log import RunLog
from workyard.model.records import Retried
from workyard.model.result import Outcome, failure
from workyard.scheduler.tasks.early_starts import TAKEN_BACK


def give_up_early_attempts(run_state: RunState, log: RunLog, now: float) -> None:
    """The parent may run again, so no later manager may take one of these over."""
    unfinished = {key: entry for key, entry in run_state.entries.in_memory.items() if not entry.result}
    if results := [
        failure(key, entry.attempt, Outcome.EVICTED, TAKEN_BACK)
        for key, entry in unfinished.items()
        if entry.worker and (extra := entry.task.extra) and extra.starts_early
        if any(parent.id in unfinished for parent in extra.parents)
    ]:
        log.record(retried := Retried(now, results))
        run_state.update(retried)
