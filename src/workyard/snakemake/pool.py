"""The manager and workers that Snakemake's jobs run on."""

import argparse
import math
import os
import pickle
import shlex
from collections.abc import Callable
from typing import Any, NoReturn

from workyard.cli import network_flags
from workyard.client.session.handle import TaskHandle
from workyard.client.session.session import Session
from workyard.client.submission.options import TaskOptions
from workyard.factory import flags as factory_flags
from workyard.model.errors import BadInput, printable
from workyard.model.policy import Policy
from workyard.model.settings import ManagerSettings
from workyard.model.task import Place, Spec, Task, show_id
from workyard.snakemake import job
from workyard.snakemake.needs import Options
from workyard.system.environment import pack, search_paths

_QUEUES = ("slurm", "condor", "pbs", "sge", "lsf")
_UNLIMITED_WORKERS = 100_000
"""For `--jobs unlimited`."""
_USABLE_PART = 0.8
"""Of a worker's wall time. Some has always passed when it is offered a task."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"--workyard-flags: {message}")


def _read_flags(settings: Any) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    factory_flags.add_arguments(parser)
    network_flags.configure(parser)
    try:
        words = shlex.split(settings.flags or "")
    except ValueError as error:
        parser.error(str(error))
    given = {name: getattr(settings, name) for name in ("on", "account", "partition")}
    args = parser.parse_args([*words, *(f"--{name}={value}" for name, value in given.items() if value)])
    defaults = vars(parser.parse_args([]))
    chosen = {name for name, value in vars(args).items() if value != defaults[name]} - {"catalog"}
    if settings.to and chosen:
        raise BadInput(
            "--workyard-to uses a pool that has its own workers and address",
            hint="give the other settings to `workyard serve` or `workyard factory`",
        )
    if not args.on and any(name.startswith("factory_") for name in chosen):
        raise BadInput(
            "the workers' settings need --workyard-on", hint="add --workyard-on slurm, or the like"
        )
    return args


class Pool:
    """It starts or connects at the first job, so a workflow that is up to date needs no manager."""

    def __init__(
        self,
        workflow: Any,
        name: str,
        on_ended: Callable[[list[TaskHandle]], None],
        warn: Callable[[str], None],
    ) -> None:
        self._args = args = _read_flags(workflow.executor_settings)
        self._directory = os.fsencode(workflow.workdir_init)
        self._on_ended, self._warn = on_ended, warn
        if args.on in _QUEUES and args.factory_max_workers is None:
            # `--jobs` is the limit that Snakemake's users set.
            args.factory_max_workers = min(workflow.nodes, _UNLIMITED_WORKERS)
        self._factory = factory_flags.from_args(args)
        if self._factory:
            self._factory.check()
        self._admit = network_flags.admission(args)
        private = not (self._factory or args.port or args.bind or self._admit)
        # Snakemake decides what is rerun and when to stop, so there is no journal and no halting.
        own = ManagerSettings(
            name=name, private=private, policy=Policy(on_failures="continue", fixed_pool=private)
        )
        self._to: str | None = workflow.executor_settings.to
        self._manager = self._to or network_flags.apply(own, args)
        sets_up_software = args.factory_setup or args.factory_wrapper or args.factory_environment
        self._paths = {} if sets_up_software else search_paths(os.environ)
        self._session: Session | None = None
        self._longest_s = math.inf
        self._specs: dict[tuple[bytes, bytes], Spec] = {}

    def _open(self) -> Session:
        if not self._session:
            self._longest_s = self._factory.longest_job_s() if self._factory else math.inf
            self._session = Session(
                self._manager,
                local_cores=None if self._to or self._factory else "auto",
                factory=self._factory,
                admit=self._admit,
                catalog=self._args.catalog,
                on_results=self._on_ended,
                on_notice=lambda text: self._warn(f"workyard: {_plain(text)}"),
            )
        return self._session

    def prepare(self, jobs: list[tuple[Any, job.Job, Options]], secrets: dict[str, str]) -> list[TaskHandle]:
        """Each job comes with a tag. `secrets` travel with the environment, which no journal holds."""
        environment = pack({**os.environb, **_encoded(secrets)})
        tasks = []
        for tag, call, options in jobs:
            session = self._open()
            checked = TaskOptions().with_(session.spool.keep, **options, expected=self._room_s(options))
            if not (spec := self._specs.get((checked.shape, environment))):
                spec = self._specs[checked.shape, environment] = session.spec(
                    checked.template,
                    function=[pickle.dumps(job.run)],
                    libraries=(job.WARM,),
                    check_versions=False,
                    origin=session.origin(self._directory),
                    place=Place.ORIGIN,
                    program_env=environment,
                    inherited_env=_encoded(self._paths),
                )
            task = Task(next(session.ids), spec.id, pickle.dumps((call,)), 0, checked.priority)
            tasks.append(TaskHandle(task.id, spec, task, tag))
        return tasks

    def _room_s(self, options: Options) -> float | None:
        """The wall time that a worker must have left. Rules often ask for all that a partition allows."""
        runtime_s: float | None = options["timeout"]
        if runtime_s and runtime_s <= self._longest_s:
            return min(runtime_s, _USABLE_PART * self._longest_s)
        return runtime_s

    def submit(self, tasks: list[TaskHandle]) -> None:
        for task in tasks:
            self._open().enter(task)

    def show(self, task: TaskHandle) -> str:
        """As `workyard explain` takes it."""
        return f"{self._open().run.name} {show_id(task.id)}"

    def failure_of(self, task: TaskHandle) -> str:
        """Empty if it succeeded."""
        assert task.result
        if not (task.result.outcome and (detail := task.result.detail)):
            return ""
        why = _plain(detail.summary or detail.message)
        return printable(f"The job failed{f' on {detail.host}' if detail.host else ''}: {why}")

    def close(self) -> None:
        """Cancel the jobs that are unfinished, and the workers' batch jobs."""
        if self._session:
            self._session.close()


def _plain(text: str) -> str:
    return text.replace(f"{job.__name__}.{job.JobFailed.__name__}: ", "")


def _encoded(variables: dict[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
