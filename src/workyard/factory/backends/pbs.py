"""OpenPBS and PBS Professional."""

import getpass
import re
from collections.abc import Collection

from workyard.factory.backends.base import ScriptBackend, Status, clock, option
from workyard.factory.sizes import JobShape

_CHUNK_RESOURCE = re.compile(r"(?:ngpus|mpiprocs|ompthreads|vmem|host|vnode|arch|accelerator\w*)=[^,\s]+")
_LISTS = re.compile(r"(?<!\S)-l ?(\S+)")


class Pbs(ScriptBackend):
    programs = ("qsub", "qstat", "qdel")
    prefix = "#PBS"
    # The number alone, because qstat cuts the server's name short.
    job_variable = "${PBS_JOBID%%.*}"
    time_option = "walltime="
    # PBS refuses a job that has both a select statement and one of the older, job-wide requests.
    grant_option = "(select|nodes|ncpus|mem)="
    gpu_option = "(select|nodes|ncpus|mem|ngpus)="
    several_nodes_option = r"(select|nodes)=([2-9]|\d\d|\S*\+)"
    id_pattern = r"^(\d+)(?:\.\S+)?$"
    spools_output = True
    unwanted_variables = "PBS_DPREFIX"  # with it, qsub would pass over our directives

    def environment(self) -> dict[str, str]:
        """A queue may be another server's, where our job numbers mean other jobs than here."""
        server = (self.settings.partition or "").partition("@")[2]
        return super().environment() | ({"PBS_DEFAULT": server} if server else {})

    def user_directives(self, request: JobShape) -> list[str]:
        """PBS refuses a chunk's resource outside our select statement, so `directives` moves it in."""

        def rest(found: re.Match[str]) -> str:
            kept = [each for each in found[1].split(",") if not _CHUNK_RESOURCE.fullmatch(each)]
            return option("-l {}", ",".join(kept)) or ""

        lines = super().user_directives(request)
        return (
            lines if self.user_sets(self.grant_option) else [_LISTS.sub(rest, line).strip() for line in lines]
        )

    def directives(self, request: JobShape) -> list[str | None]:
        size = request.size
        gpus = not self.user_sets("ngpus=") and size.gpus
        chunk = [f"ncpus={size.cores}", option("mem={}mb", size.memory_mb), option("ngpus={}", gpus)]
        lists = _LISTS.findall(" ".join(super().user_directives(request)))
        chunk += [each for each in ",".join(lists).split(",") if _CHUNK_RESOURCE.fullmatch(each)]
        return [
            None if self.user_sets(self.grant_option) else f"-l select=1:{':'.join(filter(None, chunk))}",
            option("-l walltime={}", clock(request.time_s)),
            f"-S {self.shell}",
            "-r n",
            "-m n",
            "-V",
            option("-A {}", self.settings.account),
        ]

    def command(self, request: JobShape, number: int) -> list[str]:
        queue = ["-q", self.settings.partition] if self.settings.partition else []
        # Without -f, qsub leaves a process behind to talk to the server for later calls.
        return ["qsub", "-f", "-N", self.name, "-j", "oe", "-o", "/dev/null", *queue]

    def query(self) -> dict[str, Status]:
        """A row has id, user, queue, name, five more columns, state and time. Its comment is below it."""
        answer = self.call(["qstat", "-w", "-s", "-u", getpass.getuser()])
        row = rf"^(\d+)\S* +\S+ +\S+ +{self.name} .* ([A-Z]) +\S+ *$(?:\n +(.*))?"
        return {
            job: _status(state, comment.strip(" -"))
            for job, state, comment in re.findall(row, answer, re.MULTILINE)
            if state not in "EFX"
        }

    def cancel(self, jobs: Collection[str]) -> None:
        self.call(["qdel", *jobs], harmless="Unknown Job Id|Job has finished")


def _status(state: str, comment: str) -> Status:
    if state not in "QHWT":
        return Status("running")
    if re.match("Can Never Run|job held, too many failed attempts", comment):
        return Status("failed", f"PBS would keep it queued for ever: {comment}")
    return Status("queued", comment)
