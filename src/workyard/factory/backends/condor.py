"""HTCondor. Nothing is taken to be shared: the script, the worker and the environment all travel."""

import hashlib
import json
from collections.abc import Collection

from workyard.factory.backends.base import BatchBackend, BatchError, Status, find_id, option, tail
from workyard.factory.script import Launch, Node, quote
from workyard.factory.sizes import JobShape
from workyard.model.units import MB
from workyard.system.batch_job import short_name

# HTCondor's own defaults are a few MB, and it holds a job that goes over.
_MEMORY_PER_CORE_MB = 1024
_DISK_MB = 1024
# Files that travel need room for themselves, and for what they unpack to.
_UNPACKED_RATIO = 5
_PACKED = "packed-environment"
_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5


class Condor(BatchBackend):
    programs = ("condor_submit", "condor_q", "condor_rm")
    most_at_once = 1000
    ships = "always"
    enlarges = ("memory", "disk")
    grant_option = r"(?i:request_(cpus|memory))\b"
    gpu_option = r"(?i:request_gpus)\b"

    def node(self) -> Node:
        prologue = ("exec >&2", "export PATH", "workyard_files=$PWD")
        worker = f'"$workyard_files"/{quote([self.worker_file.name])}' if self.worker_file else ""
        return Node("$1", worker, f'"$workyard_files"/{_PACKED}', prologue, self.measured())

    def describe(self, request: JobShape, number: int, launch: Launch) -> str:
        name, script = self._script(request, launch)
        return f"{self._submit_file(request, number, name)}\n# {name}:\n{script}"

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        name, script = self._script(request, launch)
        if not (file := self.directory / name).exists():
            file.touch(0o700)
            file.write_text(script, errors="surrogateescape")
        # The list of files has no quoting, so the user's own name for it stays out.
        if self.settings.environment:
            (self.directory / _PACKED).unlink(missing_ok=True)
            (self.directory / _PACKED).symlink_to(self.settings.environment)
        answer = self.call(["condor_submit", "-terse", "-"], self._submit_file(request, number, name))
        cluster = find_id(r"^(\d+)\.\d+ - ", answer, "condor_submit")
        return [f"{cluster}.{process}" for process in range(number)]

    def _script(self, request: JobShape, launch: Launch) -> tuple[str, str]:
        """Named by content, since a queued job reads its script only when it starts."""
        script = f"#!{self.shell}\n{self.body(request, launch)}"
        return f"job-{hashlib.sha256(ascii(script).encode()).hexdigest()[:12]}.sh", script

    def _submit_file(self, request: JobShape, number: int, script: str) -> str:
        size, packed = request.size, self.settings.environment
        travelling = [
            file for file in (self.worker_file, packed, *self.settings.carried) if file and file.exists()
        ]
        travelling_mb = sum(file.stat().st_size for file in travelling) // MB
        # A directory with a slash at the end stands for what it holds.
        carried = self.settings.carried and f"{self.inputs}/"
        inputs = filter(None, [self.worker_file, packed and self.directory / _PACKED, carried])
        lines = [
            "universe = vanilla",
            f"request_cpus = {size.cores}",
            f"request_memory = {size.memory_mb or _MEMORY_PER_CORE_MB * size.cores}MB",
            f"request_disk = {(size.disk_mb or _DISK_MB) + _UNPACKED_RATIO * travelling_mb}MB",
            option("request_gpus = {}", size.gpus),
            option("accounting_group = {}", self.settings.account),
            "should_transfer_files = YES",
            "when_to_transfer_output = ON_EXIT",
            option("transfer_input_files = {}", ", ".join(map(str, inputs))),
            'transfer_output_files = ""',
            "notification = never",
            *self.settings.directives,
            option(
                'requirements = ($(requirements:true)) && !regexp("^({})([.][a-z]|$)", TARGET.Machine, "i")',
                "|".join(map(short_name, self.blocked)),
            ),
            f"initialdir = {self.directory}",
            f"executable = {self.directory / script}",
            "arguments = $(ClusterId).$(ProcId)",
            "error = logs/$(ClusterId).$(ProcId).log",
            f"batch_name = {self.name}",
            f'+WorkyardFactory = "{self.name}"',
            f"queue {number}",
        ]
        return "\n".join(filter(None, lines)) + "\n"

    def query(self) -> dict[str, Status]:
        attributes = "ClusterId,ProcId,JobStatus,HoldReason"
        answer = self.call(["condor_q", *self._ours(), "-json", "-attributes", attributes])
        try:
            return {
                f"{ad['ClusterId']}.{ad['ProcId']}": _status(ad["JobStatus"], ad.get("HoldReason"))
                for ad in json.loads(answer.strip() or "[]")  # with no jobs it prints nothing
                if ad["JobStatus"] not in (_REMOVED, _COMPLETED)
            }
        except (ValueError, KeyError, TypeError):
            raise BatchError(f"condor_q did not print a list of jobs:\n{tail(answer)}") from None

    def cancel(self, jobs: Collection[str]) -> None:
        self.call(["condor_rm", *jobs], harmless="not found|already marked for removal")

    def cancel_all(self, known: Collection[str]) -> None:
        self.call(["condor_rm", *self._ours()], harmless="Couldn't find/remove all jobs")

    def _ours(self) -> list[str]:
        return ["-constraint", f'WorkyardFactory == "{self.name}"']

    def started(self) -> set[str]:
        return set()  # condor_submit creates the log, and it is filled when the job ends


def _status(code: int, hold_reason: str | None) -> Status:
    if code == _HELD:
        return Status("failed", f"HTCondor held it: {hold_reason}")
    return Status("queued" if code == _IDLE else "running")
