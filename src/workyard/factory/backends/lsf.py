"""IBM Spectrum LSF 10."""

import math
import re
from collections.abc import Collection

from workyard.factory.backends.base import ScriptBackend, Status, option
from workyard.factory.sizes import JobShape
from workyard.system.batch_job import short_name

_WAITING = ("PEND", "PSUSP", "WAIT", "PROV")


class Lsf(ScriptBackend):
    programs = ("bsub", "bjobs", "bkill")
    prefix = "#BSUB"
    job_variable = "$LSB_JOBID"
    time_option = "-W "
    grant_option = "-n "
    several_nodes_option = r"-nnodes|-R.*span\[(ptile|block|stripe|hosts=-1)"
    gpu_option = "-gpu "
    id_pattern = r"^Job <(\d+)> is submitted"
    spools_output = True
    unwanted_variables = "BSUB_QUIET"  # with it, bsub does not print the job's id

    def directives(self, request: JobShape) -> list[str | None]:
        size = request.size
        # bsub merges several -R, but refuses a second span, a second mem, and anything beside a compound one.
        sections = [
            None if self.user_sets(r"-R.*(span\[|\{)") else "span[hosts=1]",
            option("rusage[mem={}MB/host]", not self.user_sets(r"-R.*(\bmem=|\{)") and size.memory_mb),
        ]
        return [
            None if self.user_sets(self.grant_option) else f"-n {size.cores}",
            option('-R "{}"', " ".join(filter(None, sections))),
            option('-R "select[{}]"', " && ".join(f"hname!='{short_name(host)}'" for host in self.blocked)),
            # A reservation does not raise the queue's default limit.
            option("-M {}MB", not self.user_sets("-M ") and size.memory_mb),
            option('-gpu "num={}:j_exclusive=yes"', not self.user_sets(self.gpu_option) and size.gpus),
            option("-W {}", request.time_s < math.inf and math.ceil(request.time_s / 60)),
            "-rn",
            option("-P {}", self.settings.account),
            option("-q {}", self.settings.partition),
        ]

    def measured(self) -> tuple[str, ...]:
        return (*super().measured(), *["cores"] * self.user_sets(self.several_nodes_option))

    def command(self, request: JobShape, number: int) -> list[str]:
        return ["bsub", "-J", self.name, "-o", "/dev/null"]

    def query(self) -> dict[str, Status]:
        answer = self.call(
            ["bjobs", "-noheader", "-o", "jobid job_name stat pend_reason delimiter='|'"],
            harmless="No unfinished job found",
        )
        return {
            job: Status("queued", reason.strip("-; ")) if state in _WAITING else Status("running")
            for job, state, reason in re.findall(rf"^(\d+)\|{self.name}\|(\w+)\|(.*)$", answer, re.MULTILINE)
            if state not in ("DONE", "EXIT", "ZOMBI")
        }

    def cancel(self, jobs: Collection[str]) -> None:
        self.call(["bkill", *jobs], harmless="already finished|No matching job")
