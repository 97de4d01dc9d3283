"""The face that the manager calls.

`now` is seconds since the epoch, and never goes backwards. Events change state and note actions; `step`
dispatches and hands the actions over. Events about unknown workers or stale attempts are ignored.
"""

from collections.abc import Iterable, Mapping

from workyard.model.offer import Offer
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.records import Departure, Sampled
from workyard.model.result import Outcome, Result
from workyard.model.status import RunInfo, Snapshot, TaskState, TaskStatus
from workyard.model.survey import Finding, Survey
from workyard.model.task import Resources, Spec, Task
from workyard.scheduler import breaker, endings, explain, grants, membership, quarantine, report, tasks
from workyard.scheduler.actions import Actions
from workyard.scheduler.dispatch import dispatch
from workyard.scheduler.job import HELD, Job
from workyard.scheduler.state import State


class Scheduler:
    def __init__(self, policy: Policy, *, name: str = "", seed: int = 0, silence_s: float = 30) -> None:
        self.state = State(policy, name, seed, silence_s)

    def _at(self, now: float) -> State:
        self.state.now = now
        return self.state

    def step(self, now: float) -> Actions:
        state = self.state
        state.now = now
        if state.timers.heap and state.timers.heap[0][0] <= now:
            state.timers.fire(now)
        if state.troubled or state.to_review or state.draining:
            self._review()
        if state.backlog.active or state.starving or state.backlog.newly_unfit:
            dispatch(state)
        state.flowing.clear()
        actions, state.actions = state.actions, Actions()
        if to_ask := state.pool.to_ask:
            actions.surveys, to_ask[:] = to_ask[:], ()
        if actions.held:
            actions.held = [i for i in actions.held if i in state.jobs and state.jobs[i].state is HELD]
        return actions

    def _review(self) -> None:
        state = self.state
        quarantine.review_due(state)
        for category in list(state.troubled):
            breaker.review(state, category)
            del state.troubled[category]
        for worker in [worker for worker in state.draining if not worker.grants]:
            del state.draining[worker]
            if worker.connected:
                membership.dismiss(state, worker, "released", "it was drained")

    def next_deadline(self) -> float | None:
        """When `step` must next be called, if no event comes first."""
        state = self.state
        if state.troubled or state.to_review:
            return state.now
        return state.timers.heap[0][0] if state.timers.heap else None

    # Tasks

    def submit(self, spec: Spec, batch: list[Task], now: float, /) -> None:
        """Tasks of one spec, in id order. A parent without a result must be unfinished here."""
        self.state.now = now
        breaker.submitted(self.state, spec)
        tasks.submit(self.state, spec, batch)

    def reused(self, category: str, count: int) -> None:
        counts = self.state.category(category).counts
        counts.submitted += count
        counts.succeeded += count
        counts.reused += count

    def restore(self, spec: Spec, task: Task, worker: str, now: float) -> None:
        """Submit a task that an earlier manager had started on `worker`, as `task.attempt`."""
        membership.restore(self._at(now), spec, task, worker)

    def recompute(self, spec: Spec, task: Task, now: float) -> None:
        """Run again a task that succeeded, because its temporary result is lost. It finishes once more."""
        counts = self.state.category(spec.category).counts
        if counts.succeeded > counts.reused:
            counts.submitted -= 1
            counts.succeeded -= 1
        tasks.submit(self._at(now), spec, [task])

    def await_parents(self, task_id: int, parent_ids: Iterable[int], now: float) -> None:
        """Block a task on parents that are being recomputed. Its attempt is killed, at no charge."""
        if job := self.state.jobs.get(task_id):
            tasks.await_parents(self._at(now), job, set(parent_ids))

    def cancel(self, ids: Iterable[int], now: float) -> int:
        state = self._at(now)
        jobs = {task_id: state.jobs[task_id] for task_id in ids if task_id in state.jobs}
        # All are withdrawn first, so that one whose parent is also cancelled counts as cancelled itself.
        for job in jobs.values():
            tasks.withdraw(state, job)
        for job in jobs.values():
            tasks.end(state, job, Outcome.CANCELLED, "the task was cancelled")
        return len(jobs)

    def cancel_category(self, category: str, now: float) -> int:
        return self.cancel([i for i, job in self.state.jobs.items() if job.spec.category == category], now)

    def fail_unfit(
        self, category: str, least: Resources, features: Iterable[str], message: str, now: float
    ) -> int:
        return tasks.fail_unfit(self._at(now), category, least, set(features), message)

    def find(self, task_id: int) -> tuple[Spec, Task] | None:
        job = self.state.jobs.get(task_id)
        return (job.spec, job.task) if job else None

    def worker_of(self, task_id: int) -> str | None:
        job = self.state.jobs.get(task_id)
        return job.grant.worker.name if job and job.grant else None

    def unfinished(self) -> int:
        return len(self.state.jobs)

    def has_unfit(self) -> bool:
        """Whether a task waits that no connected worker could take."""
        return any(shape.waiting_lanes() for shape in self.state.backlog.unfit)

    def unfinished_ids(self) -> Iterable[int]:
        return list(self.state.jobs)

    # Workers

    def worker_joined(self, offer: Offer, address: str, held: Mapping[int, int], now: float) -> list[int]:
        """The tasks of `held` whose attempts are still wanted."""
        return membership.join(self._at(now), offer, address, held)

    def worker_changed(self, offer: Offer, now: float) -> None:
        if worker := self.state.pool.workers.get(offer.worker):
            membership.change(self._at(now), worker, offer)

    def worker_surveyed(self, worker: str, survey: Survey, finding: Finding, now: float) -> None:
        if (found := self.state.pool.workers.get(worker)) and survey in found.findings:
            membership.surveyed(self._at(now), found, survey, finding)

    def findings(self, survey: Survey) -> list[Finding | None]:
        """Each worker's, or None if it has yet to answer. The next step asks those that have not been."""
        return [worker.finding(survey) for worker in self.state.pool.workers.values()]

    def worker_leaving(self, worker: str, why: Departure, now: float) -> None:
        if found := self.state.pool.workers.get(worker):
            found.leaving = why
            membership.withhold(self._at(now), found)

    def worker_left(self, worker: str, now: float) -> None:
        if found := self.state.pool.workers.get(worker):
            membership.leave(self._at(now), found, found.leaving or "lost")

    def is_busy(self, worker: str) -> bool:
        return bool((found := self.state.pool.workers.get(worker)) and found.grants)

    # Attempts

    def attempts_running(self, worker: str, elapsed_s: Mapping[int, float], now: float) -> None:
        if found := self.state.pool.workers.get(worker):
            endings.running(self._at(now), found, elapsed_s)

    def attempt_returning(self, worker: str, task_id: int, attempt: int, now: float) -> bool:
        """The attempt has ended, and its outputs are on their way. False if it is stale."""
        job = self._attempt(worker, task_id, attempt)
        if job and job.grant and not job.grant.returning:
            grants.single_out(self._at(now), job, job.grant, returning=True)
        return job is not None

    def attempts_unconfirmed(self, worker: str, results: list[Result], now: float) -> None:
        """The attempts have ended, and the worker keeps their results back for a moment."""
        if found := self.state.pool.workers.get(worker):
            endings.unconfirmed(self._at(now), found, results)

    def attempts_ended(self, worker: str, results: list[Result], now: float) -> None:
        state = self.state
        if found := state.pool.workers.get(worker):
            state.now = now
            endings.ended(state, found, results)

    def holds(self, worker: str, task_id: int, attempt: int) -> bool:
        return self._attempt(worker, task_id, attempt) is not None

    def _attempt(self, worker: str, task_id: int, attempt: int) -> Job | None:
        job = self.state.jobs.get(task_id)
        return (
            job
            if job and job.grant and job.grant.worker.name == worker and job.task.attempt == attempt
            else None
        )

    # Steering

    def set_policy(self, policy: Policy) -> None:
        state = self.state
        state.policy = policy
        for category in state.categories.values():
            state.reshape(category)
            if policy.on_failures == "continue":
                breaker.reopen(state, category)

    def set_category(self, name: str, policy: CategoryPolicy) -> None:
        category = self.state.category(name)
        category.policy = policy
        self.state.reshape(category)
        self.state.gate(category)

    def drain(self, worker_or_host: str, undo: bool = False) -> int:
        """Each worker finishes what it has started, and is then dismissed."""
        state = self.state
        workers = state.pool.named(worker_or_host)
        for worker in workers:
            worker.draining = not undo
            state.draining[worker] = None
            if undo:
                del state.draining[worker]
            membership.withhold(state, worker)
        return len(workers)

    def block(self, host_or_worker: str | None, seconds: float | None, undo: bool, now: float) -> None:
        state = self._at(now)
        worker = state.pool.workers.get(host_or_worker or "")
        host = worker.offer.host if worker else host_or_worker
        if undo:
            for blocked in list(state.pool.blocked) if host is None else [host]:
                state.pool.block_until(blocked, 0)
        elif host is not None:
            membership.block(state, host, seconds)

    def reopen(self, category: str, now: float) -> bool:
        found = self.state.categories.get(category)
        return found is not None and breaker.reopen(self._at(now), found)

    def dismiss_idle(self, limit: int | None = None) -> int:
        return membership.dismiss_idle(self.state, limit, "it was idle")

    # Looking

    def snapshot(self, run: RunInfo, now: float, workers: bool = True) -> Snapshot:
        return report.snapshot(self._at(now), run, workers)

    def sample(self, now: float) -> Sampled:
        return report.sample(self._at(now))

    def list_tasks(
        self, ids: Iterable[int] | None, state: TaskState | None, category: str | None, limit: int, now: float
    ) -> list[TaskStatus]:
        return explain.list_tasks(self._at(now), ids, state, category, limit)
