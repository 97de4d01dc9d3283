"""Carrying out what a user asks of a run. `model.steering` says what each answer means."""

from workyard.model import steering
from workyard.scheduler import membership
from workyard.scheduler.health import breaker
from workyard.scheduler.state.state import State
from workyard.scheduler.tasks import lifecycle


def steer(state: State, request: steering.Steering) -> int | None:
    match request:
        case steering.CancelTasks(ids, name, at_once):
            named = (
                []
                if name is None
                else [i for i, record in state.records.items() if record.spec.category == name]
            )
            return lifecycle.cancel(state, [*ids, *named], at_once)
        case steering.FailUnfit(name, least, features, message, nodes):
            return lifecycle.fail_unfit(state, name, least, set(features), nodes, message)
        case steering.Drain(name, undo):
            return membership.drain(state, name, undo)
        case steering.Reopen(name):
            return name in state.categories and breaker.reopen(state, state.categories[name])
        case steering.DismissIdle(limit):
            return membership.dismiss_idle(state, limit, "it was idle")
        case steering.Block(name, seconds, undo):
            _block(state, name, seconds, undo)
        case steering.SetPolicy(policy):
            state.policy = policy
            for category in state.categories.values():
                state.update_shapes(category)
                if policy.on_failures == "continue":
                    breaker.reopen(state, category)
        case steering.SetCategory(name, category_policy):
            category = state.category(name)
            category.policy = category_policy
            state.update_shapes(category)
            state.update_limit(category)
    return None


def _block(state: State, host_or_worker: str | None, seconds: float | None, undo: bool) -> None:
    worker = state.pool.workers.get(host_or_worker or "")
    host = worker.offer.host if worker else host_or_worker
    if undo:
        for blocked in list(state.pool.blocked) if host is None else [host]:
            state.pool.block_until(blocked, 0)
    elif host is not None:
        membership.block(state, host, seconds)
