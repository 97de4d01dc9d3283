"""Sending a *chain* of short rules at once, so that no step waits for a trip through the manager.

A task's only dependant can go with it as its *follower*, and so on down the line. They are one shipment with
the room of one task. Each follower rests on its *leader*, the task before it, and so is taken back as any
early start is (`tasks.early_starts`). The worker hands back those that it cannot run straight after their
leaders (`worker.task.chains`), and they are then dispatched alone, when they are ready.
"""

from workyard.scheduler.placement import prefetch
from workyard.scheduler.state.entities import Shipment, TaskRecord
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import BLOCKED
from workyard.scheduler.tasks import lifecycle, shipments

_LENGTH_S = 0.2
_MOST_FOLLOWERS = 250


def add_followers(state: State, shipment: Shipment, leader: TaskRecord) -> list[TaskRecord]:
    """The shipment's one task has just been given room. Gives those that go with it."""
    followers: list[TaskRecord] = []
    worker, queue = shipment.worker, shipment.queue
    # A task that is waiting would have the better claim to the room.
    is_last = not queue.waiting and len(state.backlog.order) == 1
    if is_last and worker.offer.runs_chains and prefetch.may_send_ahead(state, worker, queue):
        most = min(_LENGTH_S / shipment.each_s, _MOST_FOLLOWERS, worker.window)
        while len(followers) + 1 <= most and (follower := _follower(state, leader)):
            state.rests_on.setdefault(follower.task.id, set()).add(leader.task.id)
            lifecycle.unblocks(follower)
            followers.append(leader := follower)
    if followers:
        shipments.make_chain(state, shipment, followers)
    return followers


def _follower(state: State, leader: TaskRecord) -> TaskRecord | None:
    if len(edges := state.dependants.get(leader.task.id, [])) != 1:
        return None
    record, parent = edges[0]
    extra, spec = record.task.extra, record.spec
    may_follow = extra and extra.starts_early and not (extra.names_unlisted or parent.uses_value)
    is_next = record.state is BLOCKED and record.parents_left == 1 and not record.task.attempt
    is_alike = spec is leader.spec and record.queue is leader.queue and not spec.checkpoint
    return record if may_follow and is_next and is_alike else None
