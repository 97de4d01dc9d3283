"""One factory's jobs: each step takes a view of the manager, plans, and has the back end carry it out.

Time is an argument, so the simulation drives this same class.
"""

import math
import re
from collections import Counter
from collections.abc import Callable

from workyard.factory.backends.base import BatchBackend, BatchError
from workyard.factory.backoff import Backoff
from workyard.factory.job_table import Job, JobTable, Phase
from workyard.factory.pace import ClearingTime
from workyard.factory.planner import LAST_PART, JobPlan, Planner, Supply
from workyard.factory.script import NO_PYTHON, Launch
from workyard.factory.settings import FactorySettings
from workyard.factory.sizes import JobShape
from workyard.factory.view import ManagerView, WorkerView
from workyard.factory.watch import JobWatch, with_log
from workyard.model.errors import SayOnce, WorkyardError
from workyard.model.resources import Resources
from workyard.model.status import FactoryStatus
from workyard.model.units import count, show_duration

# A place in the queue is worth keeping through a short pause between two rounds of tasks.
_SURPLUS_S = 30.0
_SUBMIT_INTERVAL_S = 5.0
# Failures in a row before stopping: few while the set-up is unproven, and enough to outlast an outage after.
_TRIES_AT_FIRST = 3
_TRIES_ONCE_PROVEN = 12
_TRIES_OVERRUN = 2
# How long after a job's first worker the others are still expected.
_JOIN_S = 120.0
_QUEUED, _STARTING = "queued", "starting"
_ALIVE = (Phase.QUEUED, Phase.STARTING, Phase.WORKING)


class FactoryFailed(WorkyardError):
    """The factory cannot get workers, and has stopped trying."""


class JobPool:
    def __init__(self, backend: BatchBackend, say: Callable[[str], None]) -> None:
        self.backend = backend
        self.planner = Planner(backend.settings, backend.site(), backend.can_enlarge())
        for warning in self.planner.site.warnings:
            say(warning)
        self.job_table = JobTable()
        self.pace = ClearingTime()
        self.watch = JobWatch(backend, self.job_table, self._job_failed)
        self.refusals = Backoff(2.0)
        self.failures = Backoff(2.0)
        self.overruns = Backoff(2.0)
        self.needed = self.submitted = 0
        """The jobs that the last plan called for, and all that were ever submitted."""
        self._say = SayOnce(say)
        self._notes: list[str] = []
        self._proven = False
        self._batch: float = math.inf
        self._submitted_at = -math.inf
        self._view: ManagerView | None = None
        self._ship = backend.settings.ship or (
            backend.ships == "always" and not backend.settings.worker_binary
        )

    def observe(self, view: ManagerView | None, now: float) -> None:
        """Take in the manager's view, or None if it is away. Raises FactoryFailed."""
        before, self._view = self._view, view
        if view is None:
            self.job_table.lose_manager(now)
        else:
            self.backend.block(view.blocked)
            self.pace.see(view, now)
            self._see_workers(view, before, now)
        self.watch.look(now)
        self._tell_problems()
        self._stop_if_hopeless()

    def plan(self, view: ManagerView | None, now: float) -> JobPlan:
        """Cancel what has been surplus for a while, and return the rest of the plan."""
        delay_s = self.job_table.queue_delay_s()
        within_s = self.pace.clear_within_s(delay_s, now)
        plan = self.planner.plan(
            view.workloads if view else (),
            self._supplies(view, now),
            delay_s,
            within_s,
            view.startable if view else None,
        )
        self.needed = plan.needed
        self._notes = [f"no job is submitted for {workload}: {why}" for workload, why in plan.unfit.items()]
        surplus = set(plan.surplus) if view else {job.id for job in self.job_table.having(Phase.QUEUED)}
        overdue = []
        for job in self.job_table.coming():
            if job.id not in surplus or job.worker:
                job.surplus_since = None
            elif job.surplus_since is None:
                job.surplus_since = now
            elif now - job.surplus_since >= _SURPLUS_S:
                overdue.append(job)
        self.watch.cancel(overdue, now)
        allowed = self._allowance(now) if view else 0
        for request, number in plan.submit.items():
            plan.submit[request] = int(min(number, allowed))
            allowed -= plan.submit[request]
        plan.submit = +plan.submit
        return plan

    def submit(self, jobs: Counter[JobShape], launch: Launch, now: float) -> None:
        if self._ship and not self.backend.worker_file:
            from workyard.factory.bundle import build_worker

            self.backend.worker_file = build_worker(self.backend.directory.parent / "workers")
        if self.backend.settings.carried and self._submitted_at == -math.inf:
            self.backend.stage_inputs()
        self._submitted_at = now
        for request, number in jobs.items():
            try:
                for done in range(0, number, self.backend.most_at_once):
                    ids = self.backend.submit(request, min(number - done, self.backend.most_at_once), launch)
                    self.job_table.add(ids, request, now)
                    self.submitted += len(ids)
            except BatchError as error:
                # The site may limit how many jobs one user queues. Feel for that limit from below.
                self._batch, self.job_table.unsure = 1, True
                self.refusals.fail(now, f"a job ({request}) was refused: {error}")
                return
            self.refusals.clear()
            self._batch *= 2
        if self.backend.shared:
            largest = max(jobs, key=lambda request: (request.nodes, request.size))
            sizes = f"{'up to ' * (len(jobs) > 1)}{largest}"
            self._say_once(f"submitted {count(jobs.total(), 'job')} ({sizes}) as {self.backend.name}")

    def report(self) -> FactoryStatus:
        coming = self.job_table.coming()
        standard = self.planner.standard_request()
        sizes = Counter((job.request or standard).size for job in coming)
        troubles = (self.refusals, self.failures, self.overruns, self.watch.errors)
        errors = [*(trouble.message for trouble in troubles), self.watch.slow_start, *self._notes]
        return FactoryStatus(
            name=self.backend.name,
            system=self.backend.settings.on,
            worker=standard.size,
            max_workers=self.planner.max_workers,
            pending=len(coming),
            running=len(self.job_table.having(Phase.WORKING)),
            coming=list(sizes.items()),
            features=self.backend.settings.features,
            pending_reasons=dict(Counter(map(_why_pending, coming))),
            errors=list(filter(None, errors)),
            largest=self.planner.largest(),
        )

    def change(self, settings: FactorySettings) -> None:
        """Jobs that exist stay as they are."""
        self.backend.settings = self.planner.settings = settings

    def close(self) -> None:
        if self.job_table.jobs or self.job_table.unsure:
            self.backend.cancel_all(list(self.job_table.jobs))

    def _allowance(self, now: float) -> float:
        """How many jobs may go in now."""
        # Until the batch system has answered once, jobs that an earlier factory left may exist unseen.
        if not self.watch.answered or not all(trouble.allows(now) for trouble, _ in self._troubles()):
            return 0
        if self.backend.shared and now - self._submitted_at < _SUBMIT_INTERVAL_S:
            return 0
        if self.overruns.streak >= _TRIES_OVERRUN:
            return 0
        for trouble in (self.failures, self.overruns):
            if trouble.streak:
                # One at a time, until one of them works.
                alive = self.job_table.having(*_ALIVE)
                return 0 if any(job.submitted_at >= trouble.failed_at for job in alive) else 1
        return self._batch

    def _supplies(self, view: ManagerView | None, now: float) -> list[Supply]:
        name, kind = self.backend.name, self.backend.settings.on
        others = [report for report in (view.factories if view else ()) if report.name != name]
        rivals = {report.name for report in others if report.system == kind}
        supplies = [
            Supply(
                each.size,
                each.free if each.usable else Resources(),
                each.features,
                each.left_s,
                job=each.job if each.factory == name else None,
                rival=each.factory in rivals,
                python=each.python,
                group=each.group,
            )
            for each in (view.workers if view else ())
        ]
        for report in others:
            features, rival = frozenset(report.features), report.name in rivals
            sizes = [size for size, number in report.coming for _ in range(number)]
            supplies += [Supply(size, size, features, queued=True, rival=rival) for size in sizes]
        joining = [job for job in self.job_table.having(Phase.WORKING) if now - job.since < _JOIN_S]
        for job in (*self.job_table.coming(), *joining):
            size, time_s, nodes = job.request or (None, math.inf, 1)
            group = job.worker.group if job.worker else job.id
            if self.planner.site.one_group:
                group = next((each.group for each in supplies if each.job), name)
            supplies += [
                Supply(size, size, self.planner.features, time_s, job.id, queued=True, group=group)
                for _ in range(nodes - job.joined * (job.phase is Phase.WORKING))
            ]
        if not self.backend.shared:
            # Its host is taken until its process has gone, which is known at once.
            supplies += [
                Supply(Resources(), Resources(), job=job.id) for job in self.job_table.having(Phase.LEFT)
            ]
        return supplies

    def _see_workers(self, view: ManagerView, before: ManagerView | None, now: float) -> None:
        workers = [each for each in view.workers if each.factory == self.backend.name and each.job]
        # The busiest of a job's workers stands for it.
        ours = {each.job: each for each in sorted(workers, key=lambda each: (each.running, each.done))}
        numbers = Counter(each.job for each in workers)
        for job in self.job_table.see_workers(ours, now):
            self._judge_departure(job, before or ManagerView(), now)
        for job in self.job_table.having(Phase.WORKING):
            job.joined = max(job.joined, numbers[job.id])
            self._proven |= job.worked
            if job.worked and job.submitted_at >= self.failures.failed_at:
                self.failures.clear()
            self._judge_length(job, ours[job.id], now)

    def _judge_length(self, job: Job, worker: WorkerView, now: float) -> None:
        """Judged before the job's end, because its replacement is submitted before then."""
        if worker.done:
            self.overruns.clear()
        elif job.request and worker.running and worker.left_s < job.request.time_s * LAST_PART < math.inf:
            time_s = job.request.time_s
            if not self.planner.lengthen(time_s) and job.submitted_at >= self.overruns.failed_at:
                self.overruns.fail(now, f"no task ends within a job of {show_duration(time_s)}: raise --time")

    def _judge_departure(self, job: Job, before: ManagerView, now: float) -> None:
        if job.request and job.worker and job.worker.usable and not job.worked:
            asked_for = Supply(job.request.size, None, self.planner.features)
            if any(asked_for.suits(each) for each in before.workloads if each.nodes <= job.request.nodes):
                self._job_failed(job, "ran none of the tasks that were waiting for it", now)

    def _job_failed(self, job: Job, what: str, now: float) -> None:
        if self._view is None or job.request is None:
            return  # it had no manager to reach, or was submitted for an earlier one
        evidence = self.watch.evidence(job)
        if NO_PYTHON in evidence and self.backend.ships != "never":
            self._say_once("the nodes cannot run this Python, so the worker will travel with its own")
            self._ship = True
            return
        message = with_log(f"job {job.id} {what}", evidence)
        # Jobs that went in together fail together, and that is one try.
        if job.submitted_at >= self.failures.failed_at or not self.failures.streak:
            self.failures.fail(now, message)

    def _tell_problems(self) -> None:
        report = self.report()
        for problem in report.errors:
            self._say_once(problem)
        if not report.running:
            for reason, number in report.pending_reasons.items():
                if reason not in (_QUEUED, _STARTING):
                    self._say_once(f"{count(number, 'job')} pending: {reason}")

    def _say_once(self, message: str) -> None:
        """Messages that differ only in ids and counts are the same news."""
        self._say(message, re.sub(r"job \S+|up to |[\d,]+( jobs?| tasks?| cores?)?", "", message))

    def _troubles(self) -> list[tuple[Backoff, int]]:
        """Each with the number of failures in a row that ends the factory."""
        tries = _TRIES_ONCE_PROVEN if self._proven else _TRIES_AT_FIRST
        return [(self.refusals, tries), (self.failures, tries), (self.overruns, _TRIES_OVERRUN)]

    def _stop_if_hopeless(self) -> None:
        if not self.watch.answered and self.watch.errors.streak >= _TRIES_AT_FIRST:
            raise FactoryFailed(self.watch.errors.message)
        for trouble, most in self._troubles():
            if trouble.streak >= most and not self.job_table.having(*_ALIVE):
                raise FactoryFailed(
                    f"the factory stopped after {trouble.streak} failed tries. The last: {trouble.message}",
                    hint="`workyard factory` with --dry-run prints the job script",
                )


def _why_pending(job: Job) -> str:
    return _STARTING if job.phase is Phase.STARTING else job.reason or _QUEUED
