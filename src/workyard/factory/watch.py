"""Keep the job table true while asking the batch system little, and notice the jobs that come to nothing."""

import math
import textwrap
from collections.abc import Callable, Sequence

from workyard.factory.backends.base import BatchBackend, BatchError
from workyard.factory.backoff import Backoff
from workyard.factory.job_table import Job, JobTable, Phase
from workyard.factory.script import GAVE_UP
from workyard.model.units import show_duration

LEAST_POLL_S = 30.0
# A request that can never be met shows as a pending reason, so a factory's first jobs are looked at early.
_EARLY_LOOKS = 3
_EARLY_S = 5.0
# A job that has started but brought no worker is shown to the user, and later given up.
_SLOW_START_S = 15.0
_HOPELESS_START_S = 900.0
# Logs may be on a shared filesystem, so only a few are read, and not at every step.
_LOG_INTERVAL_S = 2.0
_LOGS_AT_ONCE = 5


class JobWatch:
    def __init__(
        self, backend: BatchBackend, job_table: JobTable, failed: Callable[[Job, str, float], None]
    ) -> None:
        self.backend = backend
        self.job_table = job_table
        self.failed = failed
        self.errors = Backoff(2 * backend.settings.poll if backend.shared else 1.0)
        self.answered = False
        self.slow_start = ""
        self._asked_at = -math.inf
        self._read_at = -math.inf
        self._early_looks = _EARLY_LOOKS

    def look(self, now: float) -> None:
        if now - self._read_at >= _LOG_INTERVAL_S:
            self._read_at = now
            self._read_logs(now)
        if self._is_due(now):
            self._ask(now)

    def cancel(self, jobs: Sequence[Job], now: float) -> None:
        """If this fails, the next answer lists the jobs still, and they are cancelled again."""
        for job in jobs:
            job.enter(Phase.CANCELLED, now)
        try:
            if jobs:
                self.backend.cancel([job.id for job in jobs])
        except BatchError as error:
            self.errors.fail(now, f"jobs could not be cancelled: {error}")

    def evidence(self, job: Job) -> str:
        return "\n".join(filter(None, [job.reason, self.backend.log(job.id)])) or self.backend.why_no_log()

    def _is_due(self, now: float) -> bool:
        if not self.errors.allows(now):
            return False
        if not self.answered or not self.backend.shared:
            return True
        unlisted = (job for job in self.job_table.having(Phase.QUEUED) if not job.listed)
        if self._early_looks and any(now - job.submitted_at >= _EARLY_S for job in unlisted):
            self._early_looks -= 1
            return True
        unexplained = any(job.phase is Phase.STARTING or not job.listed for job in self.job_table.coming())
        interval_s = LEAST_POLL_S if unexplained else self.backend.settings.poll
        return bool(self.job_table.jobs or self.job_table.unsure) and now - self._asked_at >= interval_s

    def _ask(self, now: float) -> None:
        self._asked_at = now
        try:
            answer = self.backend.query()
        except BatchError as error:
            self.errors.fail(now, f"the state of the jobs is unknown: {error}")
            return
        self.errors.clear()
        self.answered = True
        unwanted = [job for job in self.job_table.having(Phase.CANCELLED) if job.id in answer]
        for job in self.job_table.see_answer(answer, now):
            if job.worker is None and job.phase is not Phase.CANCELLED:
                job.reason = ""  # why it was queued is beside the point now
                self.failed(job, "ended before its worker connected", now)
            self.backend.forget(job.id)
        for job in list(self.job_table.jobs.values()):
            if job.id in answer and answer[job.id].state == "failed" and job.phase is not Phase.CANCELLED:
                if not job.worked:
                    self.failed(job, "failed", now)
                unwanted.append(job)
        self.cancel(unwanted, now)

    def _read_logs(self, now: float) -> None:
        unheard = [job for job in self.job_table.coming() if job.worker is None]
        started = self.backend.started() if unheard else set()
        for job in unheard:
            if job.id in started:
                job.enter(Phase.STARTING, now)
        self.slow_start = ""
        hopeless = []
        starting = [job for job in unheard if job.phase is Phase.STARTING]
        for job in sorted(starting, key=lambda job: job.since)[:_LOGS_AT_ONCE]:
            if job.id in started and GAVE_UP in self.backend.log(job.id):
                hopeless.append(job)
                self.failed(job, "could not start its worker", now)
            elif now - job.since > _HOPELESS_START_S:
                hopeless.append(job)
                self.failed(job, f"brought no worker in {show_duration(_HOPELESS_START_S)}", now)
            elif now - job.since > _SLOW_START_S and not self.slow_start:
                log = self.backend.log(job.id) if job.id in started else ""
                self.slow_start = with_log(f"job {job.id} has started, but its worker has not connected", log)
        self.cancel(hopeless, now)


def with_log(message: str, log: str) -> str:
    return f"{message}:\n{textwrap.indent(log, '  | ')}" if log else message
