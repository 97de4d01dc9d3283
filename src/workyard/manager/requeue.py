"""Go on with a journal's unfinished tasks, for a served manager, which does not wait for their clients."""

from msgspec.structs import replace

from workyard.journal.ledger import Ledger
from workyard.journal.opening import damaged_arguments
from workyard.manager.loop import MainLoop
from workyard.manager.orphans import Orphans
from workyard.manager.run_log import RunLog
from workyard.manager.tracking.named import NamedFiles
from workyard.manager.tracking.tracker import Tracker
from workyard.model.records import Finished
from workyard.model.result import Outcome, failure
from workyard.model.units import count, show_path
from workyard.scheduler import Scheduler, events


def requeue_unfinished(
    ledger: Ledger, loop: MainLoop, scheduler: Scheduler, log: RunLog, orphans: Orphans, tracker: Tracker
) -> None:
    orphans.drop(_fail_damaged(ledger, log, loop.now()))
    named = NamedFiles(ledger, tracker)
    for task_id, line in sorted(ledger.lines.at_hand.items()):
        if line.result:
            continue
        for parent in line.task.extra.parents if line.task.extra else ():
            if parent.result is None and scheduler.find(parent.id) is None:
                earlier = ledger.lines.get(parent.id)
                parent.result = (earlier and earlier.result) or failure(
                    parent.id, 0, Outcome.PARENT_FAILED, "it did not succeed before the restart"
                )
        if line.spec.retry_on_loss and named.why_not(line, line.task):
            orphans.drop([task_id])
        if orphans.can_claim(task_id, same_program=True):
            orphans.claim(line.spec, line.task)
        else:
            loop.tell(events.Restored(line.spec, replace(line.task, attempt=line.attempt)))


def _fail_damaged(ledger: Ledger, log: RunLog, now: float) -> list[int]:
    """Fail the tasks whose stored arguments are damaged, since only their clients could give them anew."""
    if damaged := damaged_arguments(log.directory, ledger):
        why = "what was stored for it is damaged or gone"
        results = [
            failure(key, 0, Outcome.INPUT_MISSING, f"{why}: {show_path(path)}")
            for key, path in damaged.items()
        ]
        log.record(finished := Finished(now, results))
        ledger.update(finished)
        log.notice(
            f"{count(len(damaged), 'task')} cannot go on, since {show_path(min(damaged.values()))} "
            "is damaged or gone\n  next: run the program that submitted them again, with resume"
        )
    return list(damaged)
