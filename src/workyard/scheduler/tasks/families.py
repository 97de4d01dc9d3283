"""Tasks that submit tasks. A *family* is the unfinished children of one attempt, and ends with it.

A parent *lends* its cores from when it first waits until it has no unfinished child. It keeps all else that
it holds. For example, on one core: the parent waits, child 1 and then child 2 run, and the parent has its
core again before any other task can be given it.

A `Parent` among a task's `Extra.parents` is another thing: a task whose result it needs.
"""

from workyard.model.result import Outcome, Result
from workyard.model.task import Spec, Task
from workyard.scheduler.state.entities import Family
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import RUNNING, SENT_AHEAD
from workyard.scheduler.tasks import lifecycle, recall, shipments


def start(state: State, parent_id: int) -> None:
    """It replaces any family that the attempt had."""
    record = state.records[parent_id]
    shipment, category, depth = record.shipment, record.category, record.spec.depth
    assert shipment
    if shipment.lent_at is not None:
        shipments.take_back(state, shipment)
    state.end_family(parent_id)
    state.families[parent_id] = Family(record)
    if depth not in category.depths_with_children:
        # Tasks that wait in turn behind each other would be started breadth first, each in a process.
        category.depths_with_children.add(depth)
        state.update_shapes(category)
        for worker in category.standings:
            recall.ask_back(state, worker)


def submit(state: State, parent_id: int, spec: Spec, tasks: list[Task]) -> None:
    family = state.families[parent_id]
    for task in tasks:
        family.unfinished.add(task.id)
        state.family_of[task.id] = family
    lifecycle.submit(state, spec, tasks)


def wait(state: State, parent_id: int) -> None:
    """In a relay, the children are the business of the manager above, and `resume` ends the loan."""
    record, family = state.records[parent_id], state.families.get(parent_id)
    shipment = record.shipment
    if family and not family.unfinished:
        return  # The last was refused at once.
    if shipment and shipment.lent_at is None and not shipment.returning:
        if record.state is SENT_AHEAD:
            record.move(RUNNING)
        if len(shipment.records) > 1 or shipment.each_s or shipment.recallable or not shipment.with_room:
            shipment = shipments.split_off(state, record, shipment, returning=False)
        shipments.lend(state, shipment)


def resume(state: State, parent_id: int) -> None:
    shipment = state.records[parent_id].shipment
    if shipment and shipment.lent_at is not None:
        shipments.take_back(state, shipment)


def follow(state: State, seen: int) -> int:
    """Take note of the tasks that this step has settled, from that place on. Gives the next place."""
    finished = state.actions.finished
    while seen < len(finished) or state.orphans:
        for result in finished[seen:]:
            _settled(state, result)
        seen, orphans, state.orphans = len(finished), state.orphans, []
        records = [state.records[task_id] for task_id in orphans if task_id in state.records]
        for record in records:
            lifecycle.withdraw(state, record, with_grace=True)
        lifecycle.end_all(state, records, Outcome.CANCELLED, "the task that submitted it has stopped")
    return seen


def _settled(state: State, result: Result) -> None:
    state.end_family(result.id)
    family = state.family_of.pop(result.id, None)
    if family is None or state.families.get(family.parent.task.id) is not family:
        return
    family.unfinished.remove(result.id)
    if not family.unfinished:
        resume(state, family.parent.task.id)
    if result.outcome:
        family.has_failure |= result.outcome is not Outcome.CANCELLED
        return
    while family and not family.has_success:
        family.has_success = True
        family = state.family_of.get(family.parent.task.id)
