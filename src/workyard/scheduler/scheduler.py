"""The scheduler's face: events in, actions out, and questions that change nothing.

    scheduler.handle(WorkerJoined(offer), now)
    scheduler.handle(Submitted(spec, tasks), now)
    scheduler.step(now).assign      # [Assignment(offer.worker, spec, allocation, tasks)]

`handle` changes the state and notes actions. `step` fills free room, and hands over all that was noted since
the last step, so a burst of events shares one search and one message to each worker. `now` is seconds since
the epoch, and never goes backwards.
"""

from collections.abc import Iterable

from workyard.model.policy import Policy
from workyard.model.records import Sampled
from workyard.model.result import Result
from workyard.model.status import RunInfo, Snapshot, TaskCounts, TaskState, TaskStatus
from workyard.model.survey import Finding, Survey
from workyard.model.task import SESSION_SHIFT, Spec, Task
from workyard.scheduler import endings, events, membership
from workyard.scheduler.actions import Actions
from workyard.scheduler.health import breaker, quarantine
from workyard.scheduler.placement.dispatch import dispatch
from workyard.scheduler.state.state import State
from workyard.scheduler.state.task_states import HELD, RETURNING
from workyard.scheduler.steering import steer
from workyard.scheduler.tasks import early_starts, families, halting, lifecycle, retries
from workyard.scheduler.views import explain, snapshot


class Scheduler:
    def __init__(self, policy: Policy, *, name: str = "", seed: int = 0, silence_s: float = 30) -> None:
        self.state = State(policy, name, seed, silence_s)

    def handle(self, event: events.Event, now: float) -> int | None:
        """Only steering has an answer."""
        state = self.state
        state.now = now
        # The commonest come first, with patterns that cost no more than `isinstance`.
        match event:
            case events.AttemptsEnded():
                endings.ended(state, event.worker, event.results)
            case events.Submitted():
                breaker.submitted(state, event.spec)
                if event.spec.temporary:
                    state.temporaries.add(event.spec, event.tasks)
                lifecycle.submit(state, event.spec, event.tasks)
                if state.at_halt:
                    state.categories_to_review[state.category(event.spec.category)] = None
            case events.ChildrenSubmitted(parent, spec, tasks):
                breaker.submitted(state, spec)
                families.submit(state, parent, spec, tasks)
            case events.ParentWaits(parent):
                families.wait(state, parent)
            case events.FamilyStarted(parent):
                families.start(state, parent)
            case events.ParentResumes(parent):
                families.resume(state, parent)
            case events.Reused(category, number):
                lifecycle.count_reused(state, category, number)
            case events.AttemptsRunning(worker, elapsed_s):
                endings.running(state, worker, elapsed_s)
            case events.AttemptReturning(worker, task_id, attempt, outcome):
                endings.returning(state, worker, task_id, attempt, outcome)
            case events.AttemptsUnconfirmed(worker, results):
                endings.unconfirmed(state, worker, results)
            case events.AttemptsTentative(worker, results):
                early_starts.note_tentative(state, worker, results)
            case events.CheckpointAdvanced(task_id, attempt):
                retries.after_checkpoint(state, task_id, attempt)
            case events.Restored(spec, task, ""):
                breaker.submitted(state, spec)
                lifecycle.submit(state, spec, [task])
            case events.Restored(spec, task, worker):
                membership.restore(state, spec, task, worker)
            case events.Unclaimed(request, worker, news):
                membership.unclaimed(state, request, worker, news)
            case events.StillHeld(lingering):
                state.pool_resources.linger(lingering)
            case events.WorkerJoined(offer, address, attempts):
                membership.join(state, offer, address, attempts)
            case events.WorkerChanged(offer):
                membership.change(state, offer)
            case events.WorkerSurveyed(worker, survey, finding):
                membership.surveyed(state, worker, survey, finding)
            case events.SurveyWanted(survey):
                for each in state.pool.workers.values():
                    each.findings.inquire(survey)
            case events.WorkerAnswered(worker):
                endings.answered(state, worker)
            case events.WorkerLeaving(worker, why):
                membership.leaving(state, worker, why)
            case events.WorkerLeft(worker):
                membership.left(state, worker)
            case events.FactoriesChanged(largest):
                state.pool.obtainable = largest
            case events.TooManyConnections(worker):
                membership.evict_another(state, worker)
            case events.TemporaryPreserved(spec, task, result):
                state.temporaries.preserved(spec, task, result)
            case events.TemporaryCopied(copy):
                state.temporaries.copied(state.actions, copy)
            case events.TemporaryLost(task_id, attempt):
                lifecycle.temporary_lost(state, task_id, attempt)
            case events.TemporaryNeeded(task_id, user):
                lifecycle.temporary_needed(state, task_id, user)
            case events.TemporariesForgotten(ids):
                state.temporaries.forget(state.actions, ids)
            case events.SessionEnded(session):
                its_own = (key for key in state.temporaries.known if key >> SESSION_SHIFT == session)
                state.temporaries.forget(state.actions, its_own)
            case _:
                return steer(state, event)
        return None

    def step(self, now: float) -> Actions:
        state = self.state
        state.now = now
        if state.timers.heap and state.timers.heap[0][0] <= now:
            state.timers.fire(now)
        if state.categories_to_review or state.standings_to_review or state.draining:
            self._review()
        if state.revoked:
            early_starts.take_back(state)
        backlog = state.backlog
        if state.families or state.family_of:
            self._dispatch_among_families()
        elif (
            backlog.active
            or state.pool.starving
            or backlog.newly_unfit
            or state.gatherings
            or backlog.multinode_changed
        ):
            dispatch(state)
        state.to_top_up.clear()
        actions, state.actions = state.actions, Actions()
        if to_ask := state.pool.to_ask:
            actions.surveys[:], to_ask[:] = to_ask, ()
        if actions.held:
            actions.held[:] = [
                i for i in actions.held if i in state.records and state.records[i].state is HELD
            ]
        return actions

    def _dispatch_among_families(self) -> None:
        """Dispatch can settle a child, which gives a parent its cores back or stops other children."""
        state = self.state
        seen = families.follow(state, 0)
        dispatch(state)
        while seen < len(state.actions.finished):
            seen = families.follow(state, seen)
            self._review()
            dispatch(state)

    def _review(self) -> None:
        state = self.state
        quarantine.review_due(state)
        for category in list(state.categories_to_review):
            breaker.review(state, category)
            if halt := category.policy.halt:
                halting.review(state, category, halt)
            del state.categories_to_review[category]
        membership.dismiss_drained(state)

    def next_deadline(self) -> float | None:
        """When `step` must next be called, if no event comes first."""
        state = self.state
        if state.categories_to_review or state.standings_to_review:
            return state.now
        return state.timers.heap[0][0] if state.timers.heap else None

    def find(self, task_id: int) -> tuple[Spec, Task] | None:
        """None unless it is unfinished."""
        record = self.state.records.get(task_id)
        return (record.spec, record.task) if record else None

    def unreported_result(self, task_id: int) -> Result | None:
        """That of a task which has finished since the last step."""
        return next(
            (result for result in reversed(self.state.actions.finished) if result.id == task_id), None
        )

    def worker_of(self, task_id: int) -> str | None:
        record = self.state.records.get(task_id)
        return record.shipment.worker.name if record and record.shipment else None

    def holds(self, worker: str, task_id: int, attempt: int) -> bool:
        """Whether this is the task's current attempt, on this worker."""
        return self.state.attempt(worker, task_id, attempt) is not None

    def unended_on(self, name: str) -> list[int]:
        """The tasks that this worker runs, or has been sent."""
        worker = self.state.pool.workers.get(name)
        shipments = [*worker.shipments.values(), *worker.lending.values()] if worker else []
        return [
            key for it in shipments for key, record in it.records.items() if record.state is not RETURNING
        ]

    def has_family(self, task_id: int) -> bool:
        """False from the moment that its attempt is given up, even if its worker then brings that back."""
        return task_id in self.state.families

    def is_awaited(self, worker: str, result: Result) -> bool:
        """Whether a task could start on this unconfirmed result, once its outputs are in place."""
        return early_starts.is_awaited(self.state, worker, result)

    def unfinished(self) -> int:
        return len(self.state.records)

    def unfinished_ids(self) -> list[int]:
        return list(self.state.records)

    def has_unfit(self) -> bool:
        """Whether a task waits that no connected worker could take."""
        return any(shape.waiting_queues() for shape in self.state.backlog.unfit)

    def has_temporaries(self) -> bool:
        return bool(self.state.temporaries.known)

    def is_temporary(self, task_id: int) -> bool:
        return task_id in self.state.temporaries.known

    def temporary_result(self, task_id: int) -> Result | None:
        """The manager's copy, or else what a worker keeps. None while it is lost."""
        kept = self.state.temporaries.known.get(task_id)
        return (kept.copy or kept.result) if kept and kept.is_at_hand else None

    def findings(self, survey: Survey) -> list[Finding | None]:
        """Each worker's, or None if it has yet to answer."""
        return [worker.findings.get(survey) for worker in self.state.pool.workers.values()]

    def snapshot(self, run: RunInfo, now: float, workers: bool = True) -> Snapshot:
        return snapshot.snapshot(self.state, run, now, workers)

    def counts(self) -> TaskCounts:
        return snapshot.counts(self.state)

    def sample(self, now: float) -> Sampled:
        return snapshot.sample(self.state, now)

    def list_tasks(
        self, ids: Iterable[int] | None, state: TaskState | None, category: str | None, limit: int, now: float
    ) -> list[TaskStatus]:
        return explain.list_tasks(self.state, ids, state, category, limit, now)
