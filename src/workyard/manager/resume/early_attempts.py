"""Give up the attempts that an earlier manager started before their parents' results were confirmed."""

from workyard.journal.run_state import RunState
from workyard.manager.run.run_log import RunLog
from workyard.model.records import Retried
from workyard.model.result import Outcome, failure

_WHY = "the manager stopped before its result, or one that it was started on, was confirmed"


def give_up_early_attempts(run_state: RunState, log: RunLog, now: float) -> None:
    """No later manager may take one of these over, since its parent may run again.

    Nor may it take over that parent, whose output the attempt may have changed or deleted.
    """
    unfinished = {key: entry for key, entry in run_state.entries.in_memory.items() if not entry.result}
    given_up: set[int] = set()
    for key, entry in unfinished.items():
        extra = entry.task.extra
        if entry.worker and extra and extra.starts_early:
            parents = [parent.id for parent in extra.parents if parent.id in unfinished]
            given_up.update([key, *parents] if parents else ())
    if results := [
        failure(key, unfinished[key].attempt, Outcome.EVICTED, _WHY)
        for key in sorted(given_up)
        if unfinished[key].worker
    ]:
        log.record(retried := Retried(now, results))
        run_state.update(retried)
