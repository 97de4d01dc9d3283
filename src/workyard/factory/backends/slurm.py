"""Slurm. Like workers go in as one job array."""

import contextlib
import math
import os
import re
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from workyard.factory.backends.base import BatchError, ScriptBackend, Status, clock, option
from workyard.factory.script import Launch, Node, quote
from workyard.factory.sizes import UNLIMITED, JobShape, Site
from workyard.model.errors import BadInput
from workyard.model.resources import Resources
from workyard.model.units import parse_wall_time_s, show_duration
from workyard.system.batch_job import short_name

# These would override a job's directives, behind the back of the planner and the worker.
_OVERRIDING = re.compile(r"SBATCH_(REQUEUE|TIMELIMIT|MEM_PER_\w+|GRES|GPUS\w*|CPUS_PER_GPU|EXCLUSIVE)")
# Unless it is set to enforce its limits at submission, Slurm accepts a job that it can never start.
_NEVER_STARTS = re.compile(
    r"Invalid(Account|QOS)|DependencyNeverSatisfied|JobHoldMaxRequeue|launch failed requeued held"
)
# A reason is that of the last try, which for a job with several partitions was in just one of them.
_NOT_IN_PARTITION = re.compile(
    r"Partition(Config|TimeLimit)|(Account|QOS)NotAllowed|Job's \w+ not permitted .*"
    r"|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|MaxMemPerLimit"
)
# A job that is configuring waits for its node to boot, which takes minutes in a cloud.
_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED")
_HELD = ("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT")


class _NodeKind(NamedTuple):
    """Like nodes of one partition."""

    partition: str
    size: Resources
    limit_s: float
    exclusive: bool
    number: int


class Slurm(ScriptBackend):
    programs = ("sbatch", "squeue", "scancel")
    prefix = "#SBATCH"
    job_variable = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    time_option = "--time[= ]|-t"
    grant_option = "--cpus-per-(task|gpu)|-c|--mem[= -]"
    several_nodes_option = r"(-N|--nodes)[= ]?([2-9]|\d\d)"
    gpu_option = r"--gpus|-G|--gres[= ]\S*\bgpu\b"
    id_pattern = r"^(\d+(?:;\S+)?)$"
    # The grant of a job that we are in, and filters that would hide our jobs.
    unwanted_variables = r"SLURM_(?!CONF|CLUSTERS|JWT)\w+|(SQUEUE|SCANCEL|SINFO)_\w+|SBATCH_WAIT"
    # What Slurm has said so far. Describing a job asks it nothing.
    _site, _has_arrays = Site(), True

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

    def check(self) -> None:
        """Refuse a time or size that is beyond every node of our partitions."""
        super().check()
        settings, theirs = self.settings, self._theirs("-t", "--time")
        size = Resources(settings.size.cores or 1, settings.size.memory_mb or 0, 0, settings.size.get("gpus"))
        time_s = _limit_s(theirs) if theirs else settings.time or 0.0
        if time_s == math.inf or (size == Resources(1) and not time_s):
            return
        kinds = self._kinds
        if not kinds or any(size.fits(kind.size) and time_s <= kind.limit_s for kind in kinds):
            return
        if fitting := [kind.limit_s for kind in kinds if size.fits(kind.size)]:
            lack = f"allows {show_duration(max(fitting))} at most, not {show_duration(time_s)}"
        else:
            known = max(kind.size for kind in kinds).amounts.items()
            largest = Resources.of({name: amount for name, amount in known if amount < UNLIMITED.get(name)})
            lack = f"has no node with {size}; its largest has {largest}"
        place = self.site().place.removeprefix(" of ")
        if not self._may_be_excused(JobShape(size, time_s or 60)):
            raise BadInput(f"{place} {lack}", hint="ask for less, or give another --partition")

    def _may_be_excused(self, request: JobShape) -> bool:
        """A QOS or a reservation can lift a partition's limits, and a site can send the job to another."""
        is_inherited = "SBATCH_QOS" in os.environ or "SBATCH_RESERVATION" in os.environ
        if is_inherited or self.user_sets("-q|--qos|--reservation"):
            return True
        trial = ["sh", "-c", "sbatch --test-only 2>&1; true"]
        chosen = re.findall(r" in partition (\S+)", self.call(trial, self.describe(request, 1, Launch(()))))
        return bool(set(chosen) - {kind.partition for kind in self._kinds})

    @cached_property
    def _kinds(self) -> list[_NodeKind]:
        """Those of our partitions; none if Slurm does not say."""
        try:
            answer = self.call(["sinfo", "--noheader", "--all", "--exact", "--format=%P|%l|%c|%m|%h|%D|%G"])
        except BatchError:
            return []
        env = self.environment()
        named = env.get("SBATCH_PARTITION") or self._theirs("-p", "--partition") or self.settings.partition
        rows = re.findall(r"^(.+?)(\*?)\|(.+)\|(\d+)\|(\d+)\|(.*)\|(\d+)\|(.*)$", answer, re.MULTILINE)
        return [
            _NodeKind(
                name,
                # A site that does not schedule memory leaves it at 1 MB.
                Resources(
                    int(cores),
                    int(mb) if int(mb) > 1 else UNLIMITED.memory_mb,
                    UNLIMITED.disk_mb,
                    gpus_in(gres),
                ),
                _limit_s(limit),
                sharing == "EXCLUSIVE",
                int(number),
            )
            for name, is_default, limit, cores, mb, sharing, number, gres in rows
            if int(cores) and (name in named.split(",") if named else is_default)
        ]

    def site(self) -> Site:
        """The nodes and time limit of our partition, so that the defaults are ones it will accept."""
        site, kinds = super().site()._replace(most_nodes=math.inf), self._kinds
        if not kinds:
            return site
        nodes = tuple(sorted({kind.size for kind in kinds}))
        whole = self._is_exclusive or all(kind.exclusive for kind in kinds)
        waste = f"each job is charged for a whole node of {nodes[0].cores} cores or more, but is told to use"
        is_wasteful = whole and (self.settings.size.cores or math.inf) < nodes[0].cores
        self._site = site._replace(
            nodes=nodes,
            time_s=min(kind.limit_s for kind in kinds) if site.timed else math.inf,
            place=f" of partition {','.join(dict.fromkeys(kind.partition for kind in kinds))}",
            whole_nodes=whole,
            most_nodes=max(sum(k.number for k in kinds if k.partition == kind.partition) for kind in kinds),
            warnings=site.warnings + (f"{waste} {self.settings.size.cores}",) * is_wasteful,
        )
        return self._site

    @property
    def _is_exclusive(self) -> bool:
        return self.user_sets(r"--exclusive(?!=(user|mcs))")

    @cached_property
    def _array_limit(self) -> int:
        """Zero where arrays are turned off."""
        with contextlib.suppress(BatchError):
            config = self.call(["scontrol", "show", "config"])
            return min([1000, *map(int, re.findall(r"(?:MaxArraySize +|max_array_tasks)= ?(\d+)", config))])
        return 1000

    @property
    def most_at_once(self) -> int:  # type: ignore[override]
        return max(1, self._array_limit)

    def asks_for_memory(self) -> bool:
        is_scheduled = self._site.nodes == (UNLIMITED,) or any(
            node.memory_mb < UNLIMITED.memory_mb for node in self._site.nodes
        )
        return is_scheduled and super().asks_for_memory()

    def measured(self) -> tuple[str, ...]:
        return (*super().measured(), *["memory"] * (self._site.whole_nodes or self._is_exclusive))

    def can_enlarge(self) -> list[str]:
        """A whole node's worker measures its memory too, but the next job can still ask for more."""
        return ["memory"] * (self.asks_for_memory() and not self.user_sets("--mem[= -]"))

    def node(self) -> Node:
        node = super().node()
        return node if "cores" in node.measured else replace(node, cores='"$SLURM_CPUS_ON_NODE"')

    def directives(self, request: JobShape) -> list[str | None]:
        # A node may keep cores and memory for the system, so all of them must not be asked for by number.
        size, nodes = request.size, self._site.nodes
        has_all_cores = self._site.whole_nodes and size.cores <= min(node.cores for node in nodes)
        memory = "0" if size.memory_mb == min(node.memory_mb for node in nodes) else f"{size.memory_mb}M"
        by_gpu = self.user_sets("--cpus-per-gpu") and (size.gpus or self.user_sets(self.gpu_option))
        return [
            f"--nodes={request.nodes}",
            "--ntasks=1" if request.nodes == 1 else "--ntasks-per-node=1",
            None if has_all_cores or by_gpu else f"--cpus-per-task={size.cores}",
            option("--mem={}", size.memory_mb and not self.user_sets("--mem[= -]") and memory),
            option("--gres=gpu:{}", self._gpus_to_ask(request)),
            option("--time={}", clock(request.time_s)),
            "--no-requeue",
            option("--account={}", self.settings.account),
            option("--partition={}", self.settings.partition),
        ]

    def body(self, request: JobShape, launch: Launch) -> str:
        """In a job of several nodes, each runs that of a job of one. It has a secret, so it goes by pipe."""
        body = super().body(request, launch)
        if request.nodes == 1:
            return body
        step = "--overlap --ntasks-per-node=1 --cpu-bind=none --mpi=none --export=ALL --input=all"
        survive = "--kill-on-bad-exit=0 --wait=0"
        return f"printf %s {quote([body])} |\n  srun {step} {survive} {self.shell} -c 'eval \"$(cat)\"'\n"

    def user_directives(self, request: JobShape) -> list[str]:
        """Slurm refuses a size for each GPU in a job that has none."""
        lines = super().user_directives(request)
        if request.size.gpus or self.user_sets(self.gpu_option):
            return lines
        return [re.sub(r"--cpus-per-gpu[= ]\S+", "", line).strip() for line in lines]

    def _gpus_to_ask(self, request: JobShape) -> int:
        return 0 if self.user_sets(self.gpu_option) else int(request.size.gpus)

    def command(self, request: JobShape, number: int) -> list[str]:
        log = self.logs / ("%A_%a.log" if self._has_arrays else "%j.log")
        array = [f"--array=0-{number - 1}"] * self._has_arrays
        ours = [f"--job-name={self.name}", *array, f"--output={log}", f"--error={log}"]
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
        self._has_arrays = self._array_limit > 0
        job, _, cluster = super().submit(request, number, launch)[0].partition(";")
        jobs = [f"{job}_{index}" for index in range(number)] if self._has_arrays else [job]
        self._clusters.update(dict.fromkeys(jobs if cluster else (), cluster))
        return jobs

    @cached_property
    def _clusters(self) -> dict[str, str]:
        """Where each job went, if there was a choice."""
        return {}

    def query(self) -> dict[str, Status]:
        answer = self.call(
            ["squeue", "--noheader", "--all", "--array", *self._ours(), "--format=%i|%T|%P|%r"]
        )
        return {
            job: _status(state, partitions, reason)
            for job, state, partitions, reason in re.findall(r"(?m)^([\d_]+)\|(\w+)\|(.*?)\|(.*)$", answer)
            if state != "COMPLETING"
        }

    def cancel(self, jobs: Collection[str]) -> None:
        """scancel would try each id on each of several clusters, where it may be that of another job."""
        if not re.search(",|^all$", self.environment().get("SLURM_CLUSTERS", "")):
            self.call(["scancel", "--quiet", *jobs])
            return
        # An adopted job's cluster is not known, so it waits for `cancel_all`.
        for cluster in {self._clusters[job] for job in jobs if job in self._clusters}:
            there = [job for job in jobs if self._clusters.get(job) == cluster]
            self.call(["scancel", "--quiet", f"--clusters={cluster}", *there])

    def cancel_all(self, known: Collection[str]) -> None:
        self.call(["scancel", "--quiet", *self._ours()])

    def _ours(self) -> list[str]:
        return [f"--user={os.getuid()}", f"--name={self.name}"]


def _status(state: str, partitions: str, reason: str) -> Status:
    if state in _HELD:
        return Status("failed", f"Slurm holds it in the state {state}")
    if state not in _WAITING:
        return Status("running")
    if _NEVER_STARTS.fullmatch(reason) or ("," not in partitions and _NOT_IN_PARTITION.fullmatch(reason)):
        return Status("failed", f"Slurm would keep it pending for ever: {reason}")
    return Status("queued", "" if reason == "None" else reason)


def gpus_in(gres: str) -> int:
    return sum(map(int, re.findall(r"\bgpu:(?:[^:,(]+:)*(\d+)(?=[(,]|$)", gres)))


def _limit_s(text: str) -> float:
    """A time as Slurm reads or prints it. A bare number is minutes, and a word or zero is no limit."""
    with contextlib.suppress(BadInput):
        return parse_wall_time_s(f"{text}m" if text.isdecimal() else text) or math.inf
    return math.inf
