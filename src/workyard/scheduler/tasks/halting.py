"""A halt that the user asked for, after so many of a category's tasks have failed, succeeded or ended.

An attempt leaves its room before its result is final. So that no task starts there in the meantime, the
category pauses whenever results that are still on their way could complete the count.
"""

from workyard.model.policy import Halt
from workyard.model.result import Outcome
from workyard.model.units import count
from workyard.scheduler.state.entities import Category, TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import RETURNING
from workyard.scheduler.tasks import lifecycle

_VERBS = {"fail": "failed", "success": "succeeded", "done": "ended"}


def note_returning(state: State, record: TaskRecord, outcome: Outcome) -> None:
    halt = record.category.policy.halt
    if halt and halt.on in ("done", "fail" if outcome else "success"):
        state.may_halt.setdefault(record.category, set()).add(record)


def review(state: State, category: Category, halt: Halt) -> None:
    ended = category.counts.failed * (halt.on != "success") + category.successes * (halt.on != "fail")
    if returning := {record for record in state.may_halt.pop(category, ()) if record.state is RETURNING}:
        state.may_halt[category] = returning
    if (ended + len(returning) >= halt.tasks) != (category in state.at_halt):
        state.at_halt ^= {category}
        state.update_limit(category)
    if ended < halt.tasks:
        return
    message = f"the run is halted, as asked, after {count(halt.tasks, 'task')} {_VERBS[halt.on]}"
    for record in [record for record in state.records.values() if record.category is category]:
        if record.shipment is None or (halt.kills and record.state is not RETURNING):
            lifecycle.end(state, record, Outcome.HALTED, message)
