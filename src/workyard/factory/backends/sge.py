"""Grid Engine, in its Sun, Univa, Altair and Son of Grid Engine forms."""

import getpass
import math
import re
from collections.abc import Collection
from xml.etree import ElementTree

from workyard.factory.backends.base import BatchError, ScriptBackend, Status, clock, option, tail
from workyard.factory.sizes import JobShape


class Sge(ScriptBackend):
    programs = ("qsub", "qstat", "qdel")
    prefix = "#$"
    job_variable = "$JOB_ID"
    time_option = "h_rt="
    grant_option = "-pe "
    gpu_option = "gpu="
    id_pattern = r"^(\d+)$"

    def directives(self, request: JobShape) -> list[str | None]:
        size = request.size
        # Each site names its own parallel environments; "smp" is the custom.
        return [
            f"-pe smp {size.cores}" if size.cores > 1 and not self.user_sets(self.grant_option) else None,
            option("-l mem_free={}M", math.ceil(size.memory_mb / size.cores)),  # counted for each slot
            option("-l gpu={}", not self.user_sets(self.gpu_option) and size.gpus),
            option("-l h_rt={}", clock(request.time_s)),
            option("-l h=!({})", "|".join(self.blocked)),
            f"-S {self.shell}",
            "-r n",
            "-notify",  # without it, qdel sends SIGKILL with no warning
            "-V",
            option("-A {}", self.settings.account),
            option("-q {}", self.settings.partition),
        ]

    def command(self, request: JobShape, number: int) -> list[str]:
        return ["qsub", "-terse", "-b", "n", "-N", self.name, "-j", "y", "-o", f"{self.logs}/$JOB_ID.log"]

    def query(self) -> dict[str, Status]:
        answer = self.call(["qstat", "-xml", "-u", getpass.getuser()])
        try:
            listing = ElementTree.fromstring(answer)
        except ElementTree.ParseError:
            listing = None
        if listing is None or listing.tag != "job_info":
            raise BatchError(f"qstat did not print a list of jobs:\n{tail(answer)}")
        states = {
            job.findtext("JB_job_number", ""): state
            for job in listing.iter("job_list")
            if job.findtext("JB_name") == self.name and "d" not in (state := job.findtext("state", ""))
        }
        errors = self._errors([job for job, state in states.items() if "E" in state])
        return {job: _status(state, errors.get(job, "")) for job, state in states.items()}

    def _errors(self, jobs: list[str]) -> dict[str, str]:
        """Such a job has written no log, and the listing does not say what went wrong."""
        try:
            details = self.call(["qstat", "-j", ",".join(jobs)]) if jobs else ""
        except BatchError:
            return {}
        return dict(
            re.findall(r"^job_number: +(\d+)$(?s:.*?)^error reason +\d+: +(.*)", details, re.MULTILINE)
        )

    def cancel(self, jobs: Collection[str]) -> None:
        self.call(["qdel", *jobs], harmless="does not exist")


def _status(state: str, error: str) -> Status:
    if "E" in state:
        return Status("failed", f"Grid Engine put it in the error state {state}. {error}".strip())
    if "q" in state:
        return Status("queued", "held" if "h" in state else "")
    return Status("running")
