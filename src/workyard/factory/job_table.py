"""Where each job stands, pieced together from two witnesses. No I/O, and no clock.

The manager is asked often, and knows which jobs' workers are connected. The batch system is asked rarely,
and knows which jobs exist.

    QUEUED -> STARTING -> WORKING -> LEFT -> (missing from a good answer: ended)
                  ^---------------------'    still listed as running: it may come back
"""

import enum
import statistics
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from workyard.factory.backends.base import Status
from workyard.factory.sizes import JobShape
from workyard.factory.view import WorkerView

# A job is still listed for a moment after its worker has gone.
_LINGER_S = 10.0


class Phase(enum.Enum):
    QUEUED = enum.auto()
    STARTING = enum.auto()
    WORKING = enum.auto()
    LEFT = enum.auto()
    CANCELLED = enum.auto()


@dataclass
class Job:
    id: str
    request: JobShape | None  # None if adopted
    submitted_at: float
    since: float
    phase: Phase = Phase.QUEUED
    reason: str = ""
    worker: WorkerView | None = None  # as last seen
    worked: bool = False
    joined: int = 0  # the most workers that it has had at once
    listed: bool = False  # the batch system has said where it stands
    missing: bool = False  # its last answer left the job out
    surplus_since: float | None = None

    def enter(self, phase: Phase, now: float) -> None:
        if phase is not self.phase:
            self.phase, self.since = phase, now


class JobTable:
    def __init__(self) -> None:
        self.jobs: dict[str, Job] = {}
        self.unsure = False  # a submission failed, and may yet have made a job
        self._delays_s: deque[float] = deque(maxlen=25)

    def having(self, *phases: Phase) -> list[Job]:
        return [job for job in self.jobs.values() if job.phase in phases]

    def coming(self) -> list[Job]:
        """Those nearest to being workers first."""
        return self.having(Phase.STARTING) + self.having(Phase.QUEUED)

    def queue_delay_s(self) -> float:
        return statistics.median(self._delays_s) if self._delays_s else 0.0

    def add(self, ids: Iterable[str], request: JobShape | None, now: float) -> None:
        self.jobs.update({job: Job(job, request, now, now) for job in ids})

    def see_workers(self, workers: Mapping[str, WorkerView], now: float) -> list[Job]:
        """Take the manager's word, and return the jobs whose workers have just left."""
        self.add(workers.keys() - self.jobs.keys(), None, now)
        for name, worker in workers.items():
            job = self.jobs[name]
            if job.worker is None and job.request is not None:
                self._delays_s.append(now - job.submitted_at)
            job.worker, job.worked = worker, job.worked or bool(worker.running or worker.done)
            if job.phase is not Phase.CANCELLED:
                job.enter(Phase.WORKING, now)
        left = [job for job in self.having(Phase.WORKING) if job.id not in workers]
        for job in left:
            job.enter(Phase.LEFT, now)
        return left

    def lose_manager(self, now: float) -> None:
        """Workers wait for a manager that is away, so they must not be replaced the moment it is back."""
        for job in self.having(Phase.WORKING, Phase.STARTING):
            job.phase, job.since = Phase.STARTING, now

    def see_answer(self, answer: Mapping[str, Status], now: float) -> list[Job]:
        """Take the batch system's word, and return the jobs that have ended."""
        self.unsure = False
        self.add(sorted(answer.keys() - self.jobs.keys()), None, now)
        for name, status in answer.items():
            job = self.jobs[name]
            job.reason, job.listed, job.missing = status.reason, True, False
            settled = job.phase is Phase.LEFT and now - job.since > _LINGER_S
            if settled or job.phase in (Phase.QUEUED, Phase.STARTING):
                job.enter(Phase.QUEUED if status.state == "queued" else Phase.STARTING, now)
        for name in self.jobs.keys() - answer.keys():
            self.jobs[name].missing = True
        # A worker that is connected is alive, whatever the listing says.
        ended = [job for job in self.jobs.values() if job.id not in answer and job.phase is not Phase.WORKING]
        for job in ended:
            del self.jobs[job.id]
        return ended
