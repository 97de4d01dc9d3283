"""Go on with a journal's unfinished tasks, for a served manager, which does not wait for their clients."""

from msgspec.structs import replace

from workyard.journal.opening import damaged_arguments
from workyard.journal.run_state import RunState
from workyard.manager.files.tracking.named import NamedFiles
from workyard.manager.files.tracking.tracker import Tracker
from workyard.manager.resume.unclaimed import UnclaimedAttempts
from workyard.manager.run.loop import MainLoop
from workyard.manager.run.run_log import RunLog
from workyard.model.records import Finished
from workyard.model.result import Outcome, failure
from workyard.model.units import count, show_path
from workyard.scheduler import Scheduler, events


def requeue_unfinished(
    run_state: RunState,
    loop: MainLoop,
    scheduler: Scheduler,
    log: RunLog,
    unclaimed: UnclaimedAttempts,
    tracker: Tracker,
) -> None:
    unclaimed.drop(_fail_damaged(run_state, log, loop.now()))
    named = NamedFiles(run_state, tracker)
    for task_id, entry in sorted(run_state.entries.in_memory.items()):
        if entry.result:
            continue
        for parent in entry.task.extra.parents if entry.task.extra else ():
            if parent.result is None and scheduler.find(parent.id) is None:
                earlier = run_state.entries.get(parent.id)
                parent.result = (earlier and earlier.result) or failure(
                    parent.id, 0, Outcome.PARENT_FAILED, "it did not succeed before the restart"
                )
        if entry.spec.retry_on_loss and named.why_not(entry, entry.task):
            unclaimed.drop([task_id])
        if unclaimed.can_claim(task_id, same_program=True):
            unclaimed.claim(entry.spec, entry.task)
        else:
            loop.tell(events.Restored(entry.spec, replace(entry.task, attempt=entry.attempt)))


def _fail_damaged(run_state: RunState, log: RunLog, now: float) -> list[int]:
    """Fail the tasks whose stored arguments are damaged, since only their clients could give them anew."""
    if damaged := damaged_arguments(log.directory, run_state):
        why = "what was stored for it is damaged or gone"
        results = [
            failure(key, 0, Outcome.INPUT_MISSING, f"{why}: {show_path(path)}")
            for key, path in damaged.items()
        ]
        log.record(finished := Finished(now, results))
        run_state.update(finished)
        log.notice(
            f"{count(len(damaged), 'task')} cannot go on, since {show_path(min(damaged.values()))} "
            "is damaged or gone\n  next: run the program that submitted them again, with resume"
        )
    return list(damaged)
