"""What a back end does, and the parts that most of them share."""

import math
import os
import re
import shlex
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from workyard.factory.script import AMOUNTS, Launch, Node, interpreter, job_body, quote
from workyard.factory.settings import FactorySettings
from workyard.factory.sizes import JobShape, Site
from workyard.model.errors import BadInput, WorkyardError
from workyard.worker.machine import gpus
from workyard.worker.machine.variables import passed_on

CALL_TIMEOUT_S = 60
_TAIL_BYTES = 2000
_TAIL_LINES = 12
_HOST = re.compile(r"\w[\w.-]*", re.ASCII)


class BatchError(WorkyardError):
    """A command of the batch system failed, or its answer made no sense."""


class Status(NamedTuple):
    """A job that is still listed. One that is "failed" will stay listed until it is cancelled."""

    state: Literal["queued", "running", "failed"]
    reason: str = ""


class BatchBackend(ABC):
    """Every job carries the factory's `name`. That alone makes it ours to count, adopt and cancel."""

    programs: ClassVar[tuple[str, ...]] = ()
    most_at_once = 1
    # There is a scheduler behind it that others use too, so it is asked rarely.
    shared: ClassVar[bool] = True
    ships: ClassVar[Literal["never", "when needed", "always"]] = "when needed"
    # Directives that change what a job is granted, so that its worker had better measure it.
    grant_option: ClassVar[str]
    gpu_option: ClassVar[str]
    # What a job asks for, and so can have more of for a task that outgrew the last.
    enlarges: ClassVar[tuple[str, ...]] = ("memory",)
    # Variables of ours that would mislead its programs, or the jobs that inherit them.
    unwanted_variables: ClassVar[str] = "(?!)"

    def __init__(self, settings: FactorySettings, name: str, directory: Path) -> None:
        self.settings = settings
        self.name = name
        self.directory = directory
        self.logs = directory / "logs"
        self.inputs = directory / "inputs"
        self.worker_file: Path | None = None
        self.blocked: list[str] = []

    def check(self) -> None:
        for program in self.programs:
            if not shutil.which(program):
                raise BadInput(
                    f"{program} is not on PATH, so this machine cannot submit to {self.settings.on}",
                    hint="run this on the cluster's login node, or try --on local",
                )

    def site(self) -> Site:
        return Site(timed=False)

    def stage_inputs(self) -> None:
        """By rename, since a job of an earlier factory may be running the old copy."""
        self.inputs.mkdir(exist_ok=True)
        for file in self.settings.carried:
            os.replace(shutil.copy(file, self.directory / "draft"), self.inputs / file.name)

    def enter_directory(self) -> str:
        """Set-up lines were written for our directory, so they run there if the node has it."""
        return f"cd {quote([self.inputs if self.settings.carried else Path.cwd()])} 2>/dev/null"

    def block(self, hosts: Collection[str]) -> None:
        """Keep new jobs off these hosts. The names go into directives, so only plain ones are taken."""
        self.blocked = sorted(filter(_HOST.fullmatch, hosts))

    def user_sets(self, pattern: str) -> bool:
        """Whether one of the user's directives has an option that starts like this."""
        return any(re.search(rf"(^|[\s,]|-l)({pattern})", line) for line in self.settings.directives)

    def measured(self) -> tuple[str, ...]:
        options = (self.gpu_option if name == "gpus" else self.grant_option for name in AMOUNTS)
        return tuple(name for name, option in zip(AMOUNTS, options, strict=True) if self.user_sets(option))

    def can_enlarge(self) -> list[str]:
        return [name for name in self.enlarges if name not in self.node().measured]

    @abstractmethod
    def node(self) -> Node: ...

    @abstractmethod
    def describe(self, request: JobShape, number: int, launch: Launch) -> str:
        """What `submit` would hand over."""

    @abstractmethod
    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        """Submit up to `most_at_once` jobs, and return their ids."""

    @abstractmethod
    def query(self) -> dict[str, Status]:
        """Every job of ours that has not ended, from one question. Raises if the answer is not whole."""

    @abstractmethod
    def cancel(self, jobs: Collection[str]) -> None: ...

    def cancel_all(self, known: Collection[str]) -> None:
        """A submission that timed out may have made a job that is not among the known."""
        try:
            known = self.query()
        finally:
            if known:
                self.cancel(known)

    def body(self, request: JobShape, launch: Launch) -> str:
        return job_body(self.settings, request, launch, self.node(), self.name)

    @property
    def shell(self) -> str:
        return interpreter(self.settings)

    def started(self) -> set[str]:
        """The jobs that have begun to write a log. This costs the scheduler nothing."""
        return {file.stem for file in self.logs.glob("*.log")}

    def log(self, job: str) -> str:
        """The end of what the job wrote."""
        try:
            with (self.logs / f"{job}.log").open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
                return tail(file.read().decode(errors="replace"))
        except OSError:
            return ""

    def why_no_log(self) -> str:
        return "it wrote nothing"

    def forget(self, job: str) -> None:
        (self.logs / f"{job}.log").unlink(missing_ok=True)

    def environment(self) -> dict[str, str]:
        """A factory inside a job must not hand that job's GPUs on."""
        unwanted = re.compile(f"{gpus.VARIABLES}|{self.unwanted_variables}")
        return passed_on({name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)})

    def call(self, argv: Sequence[str], stdin: str = "", harmless: str | None = None) -> str:
        """The command's output. A failure whose message matches `harmless` is an empty answer."""
        try:
            done = subprocess.run(
                argv,
                input=stdin,
                capture_output=True,
                errors="surrogateescape",
                timeout=CALL_TIMEOUT_S,
                env=self.environment(),
                start_new_session=True,  # Ctrl-C must not cut a submission or a cancellation in half
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise BatchError(f"{argv[0]} gave no answer in {CALL_TIMEOUT_S} s") from None
        except OSError as error:
            raise BatchError(f"{argv[0]} could not be run: {error}") from None
        if harmless and re.search(harmless, done.stderr + done.stdout * bool(done.returncode)):
            return ""
        if done.returncode:
            said = tail(done.stderr) or tail(done.stdout)
            raise BatchError(f"{argv[0]} exited with status {done.returncode}:\n{said}")
        return done.stdout


class ScriptBackend(BatchBackend):
    """A batch system that reads a script with directives, and whose nodes see our directory."""

    prefix: ClassVar[str]
    job_variable: ClassVar[str]
    id_pattern: ClassVar[str]
    time_option: ClassVar[str]
    several_nodes_option: ClassVar[str] = "(?!)"
    # Whether the system would hold a job's output back until the job ends.
    spools_output: ClassVar[bool] = False

    @abstractmethod
    def directives(self, request: JobShape) -> list[str | None]: ...

    @abstractmethod
    def command(self, request: JobShape, number: int) -> list[str]:
        """Options that the factory depends on go here, where no directive can override them."""

    def site(self) -> Site:
        waste = "a directive asks for several nodes, but only the first node of each job gets a worker"
        warnings = [f"{waste}\n  next: leave it out, or use --on allocation inside one such job"]
        return Site(
            timed=not self.user_sets(self.time_option),
            warnings=tuple(warnings * self.user_sets(self.several_nodes_option)),
        )

    def asks_for_memory(self) -> bool:
        return self.settings.asks_for_memory

    def measured(self) -> tuple[str, ...]:
        return (*super().measured(), *["memory"] * (not self.asks_for_memory()))

    def user_directives(self, request: JobShape) -> list[str]:
        return [line.removeprefix(self.prefix).strip() for line in self.settings.directives]

    def node(self) -> Node:
        prologue = [self.enter_directory()]
        if self.spools_output:
            prologue.insert(0, f'exec >>{quote([self.logs])}/"$workyard_job.log" 2>&1')
        worker, packed = (
            quote([file]) if file else "" for file in (self.worker_file, self.settings.environment)
        )
        return Node(self.job_variable, worker, packed, tuple(prologue), self.measured())

    def describe(self, request: JobShape, number: int, launch: Launch) -> str:
        size = request.size if self.asks_for_memory() else replace(request.size, memory_mb=0)
        ours = self.directives(request._replace(size=size))
        lines = [f"{self.prefix} {line}" for line in (*ours, *self.user_directives(request)) if line]
        note = f"# Submitted with: {shlex.join(self.command(request, number))}"
        return "\n".join([f"#!{self.shell}", *lines, note, self.body(request, launch)])

    def submit(self, request: JobShape, number: int, launch: Launch) -> list[str]:
        command = self.command(request, number)
        answer = self.call(command, self.describe(request, number, launch))
        return [find_id(self.id_pattern, answer, command[0])]

    def why_no_log(self) -> str:
        return f"it left no log: was it cancelled, or can the nodes not write to {self.logs}? (see --scratch)"


def find_id(pattern: str, answer: str, program: str) -> str:
    """Sites wrap the submit command, and the wrappers print notices of their own."""
    if found := re.search(pattern, answer, re.MULTILINE):
        return found[1]
    raise BatchError(f"{program} did not print a job id:\n{tail(answer)}")


def tail(text: str) -> str:
    return "\n".join(text[-_TAIL_BYTES:].strip().splitlines()[-_TAIL_LINES:])


def clock(seconds: float) -> str:
    """Empty for no limit."""
    if seconds == math.inf:
        return ""
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def option(template: str, value: object) -> str | None:
    """A directive, if there is a value for it."""
    return template.format(value) if value else None
