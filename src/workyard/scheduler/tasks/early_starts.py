"""Start a task while a parent's success is still *tentative*, so that a chain does not wait at each step.

A worker keeps a result back for a moment, in case its job is ending. A dependant that allows it starts
meanwhile, and *rests on* that parent. Its own result is tentative too, until it rests on nothing. If a
tentative attempt is evicted, lost or cancelled, all that was built on it is blocked again, to run anew.

For example, `a` ends at 0 ms and is confirmed at 250. Its dependant `b` runs from 0 to 1, and `c` from 1 to
2. All three are settled at 250, in that order. Had the worker been told to stop at 100, none would be.
"""

from workyard.model.result import Outcome, Result, failure
from workyard.model.task import Parent
from workyard.scheduler.state.entities import TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import BLOCKED, SETTLED
from workyard.scheduler.tasks import lifecycle, shipments

LONGEST_PARENT_S = 1.0
"""After a longer task the wait matters little, and a signal is likelier to have met it."""
_NO_VERDICT = (Outcome.RETURNED, Outcome.EVICTED, Outcome.LOST)
_TAKEN_BACK = "it was started on a parent's result that was then not confirmed"


def is_awaited(state: State, name: str, result: Result) -> bool:
    """Whether a dependant could start on this unconfirmed result."""
    return (
        result.run_s < LONGEST_PARENT_S
        and any(
            _may_start(state, dependant, parent) or result.id in state.rests_on.get(dependant.task.id, ())
            for dependant, parent in state.dependants.get(result.id, ())
        )
        and (record := state.attempt(name, result.id, result.attempt)) is not None
        and not _leaves_traces(record, result)
    )


def must_wait(state: State, result: Result) -> bool:
    """Whether this attempt's files may be put in place only once it rests on nothing."""
    record = state.records.get(result.id) if result.id in state.rests_on else None
    return record is not None and _leaves_traces(record, result)


def _leaves_traces(record: TaskRecord, result: Result) -> bool:
    """Whether it brings files that the next attempt might not replace: unlisted, or in a shared directory."""
    listed = (record.task.extra and record.task.extra.outputs) or ()
    sent = result.detail.outputs if result.detail else ()
    return any(sent[len(listed) :]) or any(output.shallow for output in listed)


def _may_start(state: State, record: TaskRecord, parent: Parent) -> bool:
    extra = record.task.extra
    if not (extra and extra.starts_early) or record.state is not BLOCKED or parent.uses_value:
        return False
    # A local rule is tied by a feature to a worker that stays. Another's loss must not make it run twice.
    features, other = record.spec.features, state.records.get(parent.id)
    return not features or (other is not None and other.spec.features == features)


def note_tentative(state: State, name: str, results: list[Result]) -> None:
    for result in results:
        if not result.outcome and (record := state.attempt(name, result.id, result.attempt)):
            _keep(state, record, None)
            _start_dependants(state, result.id)


def keep_resting(state: State, name: str, results: list[Result]) -> list[Result]:
    """These are confirmed by their worker. Gives those that can be followed up now."""
    final = []
    for result in results:
        record = state.attempt(name, result.id, result.attempt)
        if record and result.id in state.rests_on and result.outcome not in _NO_VERDICT:
            _keep(state, record, result)
            if not result.outcome:
                _start_dependants(state, result.id)
            continue
        if record and not result.outcome:
            state.tentative.pop(result.id, None)
        final.append(result)
    return final


def _keep(state: State, record: TaskRecord, confirmed: Result | None) -> None:
    shipment = record.shipment
    assert shipment
    if not shipment.returning:
        shipments.split_off(state, record, shipment, returning=True)
    state.tentative[record.task.id] = confirmed


def _start_dependants(state: State, task_id: int) -> None:
    for record, parent in state.dependants.get(task_id, ()):
        if _may_start(state, record, parent) and task_id not in state.rests_on.get(record.task.id, ()):
            state.rests_on.setdefault(record.task.id, set()).add(task_id)
            if lifecycle.unblocks(record):
                lifecycle.enqueue(state, record)


def take_back(state: State) -> None:
    """Block again what rests on a revoked task that has no success to show. Call this before any dispatch."""
    while state.revoked:
        if (task_id := state.revoked.pop()) in state.tentative:
            continue
        for record, _ in state.dependants.get(task_id, ()):
            if lifecycle.stop_resting(state, record, task_id) and record.state is not SETTLED:
                record.parents_left += 1
                if record.state is not BLOCKED:
                    _block_again(state, record)
                    # It may have changed its input, so the parent's attempt must not come back either.
                    if parent := state.records.get(task_id):
                        parent.ensure_history().last_worker = ""


def _block_again(state: State, record: TaskRecord) -> None:
    history, task = record.ensure_history(), record.task
    if record.shipment or history.last_worker:
        state.actions.retried.append(failure(task.id, task.attempt, Outcome.EVICTED, _TAKEN_BACK))
    history.last_worker = ""  # A worker that comes back must not bring this attempt with it.
    lifecycle.withdraw(state, record)
    lifecycle.block(record)
