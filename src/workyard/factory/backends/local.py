"""Workers as processes on this machine. They outlive a killed factory, as batch jobs do."""

import contextlib
import math
import os
import secrets
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import psutil

from workyard.factory.backends.base import BatchBackend, BatchError, Status
from workyard.factory.script import AMOUNTS, Launch, Node, quote
from workyard.factory.settings import FactorySettings
from workyard.factory.sizes import JobShape, Site
from workyard.system.batch_job import short_name, system_of
from workyard.worker.machine import gpus
from workyard.worker.machine.variables import passed_on

_GRACE_S = 10


class Local(BatchBackend):
    shared = False
    enlarges = ()

    def __init__(self, settings: FactorySettings, name: str, directory: Path) -> None:
        super().__init__(settings, name, directory)
        self._children: list[subprocess.Popen[bytes]] = []
        self._processes: dict[str, psutil.Process] | None = None
        self._gpus = gpus.granted(os.environ, Path("/"), is_managed=bool(system_of()))
        self._gpus_of: dict[str, list[int]] = {}
        """By job, as places in the machine's list."""

    def site(self) -> Site:
        cores = len(os.sched_getaffinity(0))
        most = cores // int(self.settings.size.cores or cores)
        if self._gpus.ids and self.settings.size.gpus:
            most = min(most, len(self._gpus.ids) // int(self.settings.size.gpus))
        return Site(timed=False, max_workers=max(1, most))

    def node(self) -> Node:
        worker = quote([self.worker_file]) if self.worker_file else ""
        packed = quote([self.settings.environment])
        return Node("$WORKYARD_JOB", worker, packed, (self.enter_directory(),), measured=AMOUNTS)

    def describe(self, request: JobShape, number: int, launch: Launch) -> str:
        return f"#!{self.shell}\n{self.body(request, launch)}"

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        job, variables = secrets.token_hex(3), {}
        if self._gpus.ids:
            self._gpus_of[job] = self._choose_gpus(request)
            chosen = self._gpus.selection(self._gpus_of[job])
            variables = {name.decode(): value.decode() for name, value in chosen.items()}
        return [self.spawn(job, self.describe(request, number, launch), variables=variables)]

    def _choose_gpus(self, request: JobShape) -> list[int]:
        """Those that no other worker has. They are shared only if the user fixed more than there are."""
        users = Counter(place for job in self._alive() for place in self._gpus_of.get(job, ()))
        places = sorted(range(len(self._gpus.ids)), key=users.__getitem__)
        if fixed := self.settings.size.gpus:
            return places[: int(fixed)]
        share = len(places) / (self.settings.max_workers or self.site().max_workers or 1)
        return [place for place in places if not users[place]][: math.ceil(max(share, request.size.gpus))]

    def next_job(self, hosts: list[str]) -> tuple[str, str]:
        """A host with no job, and a name for one. It moves to the end, so a bad one cannot block the rest."""
        busy = {job.rpartition("~")[0] for job in self.query()}
        blocked = set(map(short_name, self.blocked))
        turn = sorted(hosts, key=lambda host: short_name(host.rpartition("@")[2]) in blocked)
        host = next((host for host in turn if host.replace("/", "") not in busy), None)
        if host is None:
            raise BatchError("every host still has a worker")
        hosts.append(hosts.pop(hosts.index(host)))
        return host, f"{host.replace('/', '')}~{secrets.token_hex(2)}"

    def spawn(
        self, job: str, script: str, stdin: int = subprocess.DEVNULL, variables: Mapping[str, str] = {}
    ) -> str:
        file = self.directory / f"job-{job}.sh"
        file.touch(0o600)
        file.write_text(script, errors="surrogateescape")
        alive = self._alive()
        with (self.logs / f"{job}.log").open("ab") as log:
            child = subprocess.Popen(
                [self.shell, file],
                stdin=stdin,
                stdout=log,
                stderr=log,
                env={
                    **passed_on(os.environ),
                    **variables,
                    "WORKYARD_FACTORY": self.name,
                    "WORKYARD_JOB": job,
                },
                start_new_session=True,
            )
        self._children.append(child)
        alive[job] = psutil.Process(child.pid)
        return job

    def _alive(self) -> dict[str, psutil.Process]:
        if self._processes is None:
            self._processes = self._find_processes()
        self._children = [child for child in self._children if child.poll() is None]
        self._processes = {job: each for job, each in self._processes.items() if _is_running(each)}
        return self._processes

    def _find_processes(self) -> dict[str, psutil.Process]:
        """Those of an earlier factory of this name. A worker's tasks inherit its marks, but are younger."""
        found: dict[str, psutil.Process] = {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.uids().real != os.getuid():
                    continue
                marks = process.environ()
                if marks.get("WORKYARD_FACTORY") == self.name and (job := marks.get("WORKYARD_JOB")):
                    found[job] = min(found.get(job, process), process, key=lambda p: (p.create_time(), p.pid))
        return found

    def query(self) -> dict[str, Status]:
        return dict.fromkeys(self._alive(), Status("running"))

    def cancel(self, jobs: Collection[str]) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in [process for job, process in self._alive().items() if job in jobs]:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
            deadline = time.monotonic() + _GRACE_S
            while self._alive().keys() & jobs and time.monotonic() < deadline:
                time.sleep(0.02)

    def forget(self, job: str) -> None:
        super().forget(job)
        self._gpus_of.pop(job, None)
        (self.directory / f"job-{job}.sh").unlink(missing_ok=True)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
