"""Slurm. Like workers go in as one job array."""

import math
import os
import re
from collections.abc import Collection
from functools import cached_property

from workyard.factory.backends.base import BatchError, ScriptBackend, Status, clock, option, short_name
from workyard.factory.script import Launch
from workyard.factory.sizes import UNLIMITED, JobShape, Site
from workyard.model.resources import Resources
from workyard.model.units import parse_duration_s

# These would override a job's directives, behind the back of the planner and the worker.
_OVERRIDING = re.compile(r"SBATCH_(REQUEUE|TIMELIMIT|MEM_PER_\w+|GRES|GPUS\w*|CPUS_PER_GPU|EXCLUSIVE)")
# Unless it is set to enforce its limits at submission, Slurm accepts a job that it can never start.
_NEVER_STARTS = re.compile(
    r"Partition(Config|TimeLimit)|Invalid(Account|QOS)|(Account|QOS)NotAllowed|Job's \w+ not permitted .*"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|MaxMemPerLimit"
    r"|BadConstraints|DependencyNeverSatisfied|JobHoldMaxRequeue|launch failed requeued held"
)
# A job that is configuring waits for its node to boot, which takes minutes in a cloud.
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED")
_HELD = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")


class Slurm(ScriptBackend):
    programs = ("sbatch", "squeue", "scancel")
    most_at_once = 1000  # MaxArraySize is 1001 by default
    prefix = "#SBATCH"
    job_variable = "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    time_option = "--time[= ]|-t"
    grant_option = "--exclusive|--cpus-per-task|-c|--mem[= -]"
    gpu_option = r"--gpus|-G|--gres[= ]\S*\bgpu\b"
    id_pattern = r"^(\d+)(?:;\S+)?$"
    # The grant of a job that we are in, and filters that would hide our jobs.
    unwanted_variables = r"SLURM_(?!CONF|CLUSTERS|JWT)\w+|(SQUEUE|SCANCEL|SINFO)_\w+|SBATCH_WAIT"

    def environment(self) -> dict[str, str]:
        settings = self.settings
        given = {"SBATCH_ACCOUNT": settings.account, "SBATCH_PARTITION": settings.partition}
        # Work Queue's commands leave a job's time and size to the site and the user.
        planned = settings.time != math.inf
        env = {
            name: value
            for name, value in super().environment().items()
            if not (given.get(name) or (planned and _OVERRIDING.fullmatch(name)))
        }
        # Only this one variable takes squeue and scancel to the cluster that sbatch was sent to.
        if clusters := self._theirs("-M", "--clusters?") or env.get("SBATCH_CLUSTERS"):
            env["SLURM_CLUSTERS"] = env["SBATCH_CLUSTERS"] = clusters
        return env

    def _theirs(self, *options: str) -> str:
        """The value that the user's directives give to an option. Slurm keeps only the last."""
        names = "|".join(f"{name}[= ]" if name.startswith("--") else f"{name} ?" for name in options)
        values = re.findall(rf"(?:^|\s)(?:{names})[\"']?([^\s\"']+)", " ".join(self.settings.directives))
        return values[-1] if values else ""

    def site(self) -> Site:
        """The nodes and time limit of our partition, so that the defaults are ones it will accept."""
        unknown = super().site()
        if self.user_sets("-p|--partition"):
            return unknown
        try:
            answer = self.call(["sinfo", "--noheader", "--all", "--exact", "--format=%P|%l|%c|%m|%G"])
        except BatchError:
            return unknown
        named = self.settings.partition or os.environ.get("SBATCH_PARTITION")
        rows = [
            row
            for row in re.findall(r"^(.+?)(\*?)\|(.+)\|(\d+)\|(\d+)\|(.*)$", answer, re.MULTILINE)
            if (row[0] in named.split(",") if named else row[1])
        ]
        if not rows:
            return unknown
        # A site that does not schedule memory leaves it at 1 MB.
        nodes = {
            Resources(
                int(cores), int(mb) if int(mb) > 1 else UNLIMITED.memory_mb, UNLIMITED.disk_mb, _gpus(gres)
            )
            for *_, cores, mb, gres in rows
        }
        time_s = min(_limit_s(row[2]) for row in rows) if unknown.timed else math.inf
        return Site(tuple(sorted(nodes)), time_s, unknown.timed, place=f" of partition {named or rows[0][0]}")

    def directives(self, request: JobShape) -> list[str | None]:
        size = request.size
        return [
            "--nodes=1",
            "--ntasks=1",
            f"--cpus-per-task={size.cores}",
            option("--mem={}M", not self.user_sets("--mem[= -]") and size.memory_mb),
            option("--gres=gpu:{}", self._gpus_to_ask(request)),
            option("--time={}", clock(request.time_s)),
            "--no-requeue",
            option("--account={}", self.settings.account),
            option("--partition={}", self.settings.partition),
        ]

    def _gpus_to_ask(self, request: JobShape) -> int:
        return 0 if self.user_sets(self.gpu_option) else int(request.size.gpus)

    def command(self, request: JobShape, number: int) -> list[str]:
        log = self.logs / "%A_%a.log"
        ours = [f"--job-name={self.name}", f"--array=0-{number - 1}", f"--output={log}", f"--error={log}"]
        if (gpus := self._gpus_to_ask(request)) and (theirs := self._theirs("--gres")):
            ours.append(f"--gres={theirs},gpu:{gpus}")
        return ["sbatch", "--parsable", *ours, *self._exclusion()]

    def _exclusion(self) -> list[str]:
        """Slurm refuses a name that is not a node's."""
        if not (hosts := set(map(short_name, self.blocked))):
            return []
        nodes = {node for node, host in self._nodes if hosts & {short_name(node), short_name(host)}}
        names = filter(None, [self._theirs("-x", "--exclude"), *sorted(nodes)])
        return [f"--exclude={','.join(names)}"] if nodes else []

    @cached_property
    def _nodes(self) -> list[tuple[str, str]]:
        """Each node's name, and that of its host."""
        answer = self.call(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%n"])
        return re.findall(r"^(\S+)\|(\S+)$", answer, re.MULTILINE)

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        [array] = super().submit(request, number, launch)
        return [f"{array}_{index}" for index in range(number)]

    def query(self) -> dict[str, Status]:
        answer = self.call(
            ["squeue", "--noheader", "--all", "--array", *self._ours(), "--format=%F_%K|%T|%r"]
        )
        return {
            job: _status(state, reason)
            for job, state, reason in re.findall(r"^(\d+_\d+)\|(\w+)\|(.*)$", answer, re.MULTILINE)
            if state != "COMPLETING"
        }

    def cancel(self, jobs: Collection[str]) -> None:
        self.call(["scancel", "--quiet", *jobs])

    def cancel_all(self, known: Collection[str]) -> None:
        self.call(["scancel", "--quiet", *self._ours()])

    def _ours(self) -> list[str]:
        return [f"--user={os.getuid()}", f"--name={self.name}"]


def _status(state: str, reason: str) -> Status:
    if state in _HELD:
        return Status("failed", f"Slurm holds it in the state {state}")
    if state not in _WAITING:
        return Status("running")
    if _NEVER_STARTS.fullmatch(reason):
        return Status("failed", f"Slurm would keep it pending for ever: {reason}")
    return Status("queued", "" if reason == "None" else reason)


def _gpus(gres: str) -> int:
    return sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)*(\d+)(?=[(,]|$)", gres)))


def _limit_s(text: str) -> float:
    """sinfo prints [days-]hours:minutes:seconds, minutes:seconds, or a word for no limit."""
    if ":" not in text:
        return math.inf
    return parse_duration_s(text if text.count(":") == 2 else f"0:{text:0>5}")
