"""Carrying out what a user asks of a run. `model.steering` says what each answer means."""

from workyard.model import steering
from workyard.scheduler import breaker, membership, tasks
from workyard.scheduler.state import State


def steer(state: State, request: steering.Steering) -> int | None:
    match request:
        case steering.CancelTasks(ids, name):
            named = [] if name is None else [i for i, job in state.jobs.items() if job.spec.category == name]
            return tasks.cancel(state, [*ids, *named])
        case steering.FailUnfit(name, least, features, message):
            return tasks.fail_unfit(state, name, least, set(features), message)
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
                state.reshape(category)
                if policy.on_failures == "continue":
                    breaker.reopen(state, category)
        case steering.SetCategory(name, category_policy):
            category = state.category(name)
            category.policy = category_policy
            state.reshape(category)
            state.gate(category)
    return None


def _block(state: State, host_or_worker: str | None, seconds: float | None, undo: bool) -> None:
    worker = state.pool.workers.get(host_or_worker or "")
    host = worker.offer.host if worker else host_or_worker
    if undo:
        for blocked in list(state.pool.blocked) if host is None else [host]:
            state.pool.block_until(blocked, 0)
    elif host is not None:
        membership.block(state, host, seconds)
