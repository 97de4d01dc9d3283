"""A worker on each node of the batch job that the factory is in, started by that system's own launcher.

A job here is a local `srun`, `pbsdsh`, `blaunch` or `qrsh`. They differ in what a signal to them does to the
worker, from nothing to killing it outright. So a worker is ended by removing its script, which it watches.
"""

import os
import re
import shutil
import time
from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from workyard.factory.backends.local import Local
from workyard.factory.backends.slurm import gpus_in
from workyard.factory.script import Launch, exports, job_body, quote
from workyard.factory.sizes import JobShape, Site
from workyard.model.errors import BadInput
from workyard.system import batch_job
from workyard.system.environment import search_paths
from workyard.worker.machine import gpus

_LAUNCHERS = {"slurm": "srun", "pbs": "pbsdsh", "lsf": "blaunch", "sge": "qrsh"}
# The first node's GPUs, and whatever would give a step less than all that the job has on its node.
_NOT_PASSED_ON = re.compile(
    rf"{gpus.VARIABLES}|SRUN_\w+|SLURM_(NTASKS|NPROCS|CPUS_PER|GPU|GRES|TRES|CPU_BIND|STEP|DISTRIBUTION|EXACT"
    r"|EXCLUSIVE|HINT|THREADS_PER|PTY)\w*"
)
_END_WITH_SCRIPT = '(while sleep 0.5 && (: <"$0"); do kill -0 $$ || exit; done; kill $$) >/dev/null 2>&1 &'
_LEAVE_S = 6.0


class Allocation(Local):
    def check(self) -> None:
        launcher = _LAUNCHERS[batch_job.system_of()]
        if any(map(self._launcher, self._hosts)) and not shutil.which(launcher):
            raise BadInput(f"{launcher} is not on PATH, so the other nodes of this job cannot be reached")

    def site(self) -> Site:
        return Site(timed=False, one_group=True)

    @cached_property
    def _hosts(self) -> list[str]:
        if batch_job.system_of() == "slurm":
            return self.call(["scontrol", "show", "hostnames"]).split()
        return list(dict.fromkeys(batch_job.slot_hosts())) or [os.uname().nodename]

    @cached_property
    def _slurm_gpus(self) -> dict[str, int]:
        """By node. A step that names no number inherits the job's request, as for one task or all nodes."""
        job = os.environ["SLURM_JOB_ID"]
        records = self.call(["scontrol", "--details", "show", "job", job]).split("\n\n")
        ours = "".join(record for record in records if record.startswith(f"JobId={job} "))
        return {
            host: gpus_in(resources)
            for nodes, resources in re.findall(r"^ +Nodes=(\S+) .* GRES=(.*gpu.*)", ours, re.MULTILINE)
            for host in self.call(["scontrol", "show", "hostnames", nodes]).split()
        }

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        host, job = self.next_job(self._hosts)
        launcher, slots = self._launcher(host), batch_job.slot_hosts().count(host)
        prologue = (
            f"exec >>{quote([self.logs / f'{job}.log'])} 2>&1",
            _END_WITH_SCRIPT,
            *exports(
                search_paths(os.environ)
            ),  # Not every launcher passes on the modules that the job loaded.
            self.enter_directory(),
        )
        # Only on the first node do LSF and Grid Engine list the slots.
        is_unlisted = launcher and batch_job.system_of() in ("lsf", "sge")
        node = replace(
            self.node(),
            job="$1",
            prologue=prologue,
            cores=str(slots) if is_unlisted else "",
            group=batch_job.group_name(),
        )
        (file := self._script(job)).touch(0o600)
        file.write_text(job_body(self.settings, request, launch, node, self.name), errors="surrogateescape")
        unset = [f"unset {name}" for name in os.environ if launcher and _NOT_PASSED_ON.fullmatch(name)]
        return [self.spawn(job, "\n".join([*unset, f"exec {quote([*launcher, self.shell, file, job])}\n"]))]

    def _launcher(self, host: str) -> list[str]:
        system = batch_job.system_of()
        if system == "slurm":
            step = ["--overlap", "--nodes=1", "--ntasks=1", "--cpu-bind=none", "--mpi=none", "--export=ALL"]
            step += [f"--gres=gpu:{self._slurm_gpus[host]}"] if self._slurm_gpus.get(host) else []
            return ["srun", *step, "--job-name=workyard", f"--nodelist={host}"]
        if batch_job.is_this_host(host):
            return []
        if system == "pbs":
            return ["pbsdsh", "-n", str(batch_job.slot_hosts().index(host)), "--"]
        return ["blaunch", host] if system == "lsf" else ["qrsh", "-inherit", "-nostdin", "-noshell", host]

    def _script(self, job: str) -> Path:
        return self.directory / f"node-{job}.sh"

    def cancel(self, jobs: Collection[str]) -> None:
        for job in jobs:
            self._script(job).unlink(missing_ok=True)
        deadline = time.monotonic() + _LEAVE_S
        while self.query().keys() & jobs and time.monotonic() < deadline:
            time.sleep(0.02)
        super().cancel(jobs)

    def forget(self, job: str) -> None:
        super().forget(job)
        self._script(job).unlink(missing_ok=True)
