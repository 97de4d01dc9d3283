"""Start or join a manager for a plan, and see the plan through."""

import contextlib
import functools
import math
import os
import signal
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from workyard.client.opening import open_session
from workyard.client.session.session import Session
from workyard.client.submission.options import TaskOptions
from workyard.model.amounts import parse_offered, parse_pool, warn_of_unused, worker_flags
from workyard.model.errors import BadInput, InUse, say
from workyard.model.policy import CategoryPolicy, Policy
from workyard.model.resources import Amount, Resources, show_amount
from workyard.model.settings import ManagerSettings, check_name
from workyard.model.task import show_id
from workyard.model.units import count
from workyard.observe.console import Console
from workyard.run import naming
from workyard.run.driver import Driver
from workyard.run.fields import shown
from workyard.run.pacing import policy_for
from workyard.run.plan import RunPlan, TaskFlags
from workyard.run.printing import Printer
from workyard.run.report import DryReport, RunReport
from workyard.run.sources import rows_of
from workyard.run.tasks import TaskMaker, read_options
from workyard.system.collector import collect_seldom
from workyard.wire.requests import Admit

if TYPE_CHECKING:
    from workyard.client.background import Background
    from workyard.factory.api import Factory


@dataclass
class PoolFlags:
    """The parts of the command line that decide where and how the tasks run."""

    name: str | None
    to: str | None
    factory: "Factory | None"
    catalog: str | None
    settings: ManagerSettings
    """Those of the network flags."""
    admit: Admit | None
    jobs: int | None
    local_cores: int | None
    local_resources: list[str]
    pool_resources: list[str]
    on_failures: Literal["halt", "continue"] | None
    resume: bool
    dry_run: bool
    keep_order: bool
    quiet: bool
    detach: bool
    background: "Background | None"
    """For --detach without --to."""

    @property
    def is_private(self) -> bool:
        opened = self.settings.ports or self.settings.bind or self.admit
        return not (self.name or self.to or self.factory or opened)


def launch(wanted: TaskFlags, where: PoolFlags, options: dict[str, Any]) -> int:
    _check(wanted, where)
    collect_seldom()
    plan = RunPlan(wanted)
    checked, pacing = read_options(plan, options), policy_for(wanted.halt, wanted.delay, plan.total)
    if not plan.needs.by_row("resources"):
        _check_pool(parse_pool(where.pool_resources, "--pool-resource"), dict(checked.template.request.named))
    name = where.name or where.to or (naming.earlier_name(wanted) if where.resume else None)
    if where.resume and not name:
        say("this command has no earlier run here, so every task is new")
    if where.dry_run and not (where.resume and name and not where.to):
        return _print_commands(plan)
    if plan.total == 0:
        say(
            f"{'no task failed' if wanted.retry_failed else 'the input is empty'}, so there is nothing to run"
        )
        return 0
    if where.detach and where.to:
        _submit_and_leave(plan, checked, pacing, where)
        return 0
    console = Console(progress=not (where.quiet or where.dry_run))
    printer = Printer(console, plan.tag if wanted.tag else None, wanted.line_buffer)
    report = (DryReport if where.dry_run else RunReport)(
        console, plan.total, None if wanted.results else printer
    )
    driver = Driver(plan, report, where.keep_order or where.jobs == 1)
    if where.jobs and not (where.local_cores or where.name or where.factory or plan.needs.by_row("cores")):
        where.local_cores = _cores_for(where.jobs, checked)
    with contextlib.ExitStack() as stack:
        # The signal of `kill` or `timeout` ends the run as Ctrl-C does.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, before)
        if (wanted.joblog or wanted.results) and not where.dry_run:
            from workyard.run.recording import Recorder

            driver.record = Recorder(plan, where.resume, stack).add
        session = _open(name, where, driver) if name else _open_new(wanted, where, driver)
        console.store = stack.enter_context(session).store
        if where.background:
            directory, has_factory = naming.directory_of(session.run.name), bool(where.factory)
            driver.on_submitted = functools.partial(
                where.background.release, session, session.run.name, directory, has_factory
            )
        driver.start(
            session, TaskMaker(plan, checked, session, None if where.dry_run else pacing, bool(where.to))
        )
        stack.callback(driver.finish, name or session.run.name)
        return int(not driver.wait())


def _check_pool(pool: dict[str, Amount], asked: dict[str, Amount]) -> None:
    for name, amount in asked.items():
        if amount > pool.get(name, amount):
            raise BadInput(
                f"each task needs {show_amount(name, amount)}, and the run has only {pool[name]:,}",
                hint="lower --resource, or raise --pool-resource",
            )
    warn_of_unused(pool, asked, "--resource {}=1")


def _cores_for(jobs: int, options: TaskOptions) -> int:
    """A pinned task takes whole CPUs, and no two take the same."""
    each = options.template.request.cores or 1
    if not options.template.pin:
        return math.ceil(Resources(each).scaled(jobs).cores)
    return min(jobs * math.ceil(each), len(os.sched_getaffinity(0)))


def _submit_and_leave(
    plan: RunPlan, options: TaskOptions, pacing: CategoryPolicy | None, where: PoolFlags
) -> None:
    assert where.to
    with open_session(
        where.to, resume=where.resume, catalog=where.catalog, on_results=lambda _: None
    ) as session:
        maker, number = TaskMaker(plan, options, session, pacing, is_served=True), 0
        for number, row in enumerate(rows_of(plan.source), 1):
            session.enter(maker.make(row, number))
        session.detach()
        say(
            f"{where.to} has taken {count(number, 'task')}, from {show_id(session.first_id)} on\n"
            "  next: the same command with --resume in place of --detach collects their output"
        )


def _check(wanted: TaskFlags, where: PoolFlags) -> None:
    if where.detach and wanted.pipe:
        raise BadInput(
            "--pipe cannot go with --detach", hint="split the input into files, and give their names"
        )
    if where.name:
        check_name(where.name)
    own = [
        flag
        for flag in ("name", "jobs", "local_cores", "on_failures", "pool_resources")
        if getattr(where, flag)
    ]
    if where.to and own:
        flag = own[0].replace("_", "-").replace("resources", "resource")
        raise BadInput(f"--{flag} sets up a manager, but --to uses one that is running")
    if where.to and (where.settings.ports or where.settings.bind or where.settings.advertise or where.admit):
        raise BadInput("with --to, the network flags belong to `workyard serve`")
    parse_pool(where.pool_resources, "--pool-resource")
    has_worker = where.local_cores or not (where.name or where.to or where.factory)
    if parse_offered(where.local_resources, "--local-resource")[0] and not has_worker:
        raise BadInput("--local-resource needs a worker on this machine", hint="add --local-cores")
    if where.detach and where.to and where.factory:
        raise BadInput("with --to and --detach, --on belongs to `workyard serve`")
    if where.factory and not where.dry_run:
        where.factory.check()


def _print_commands(plan: RunPlan) -> int:
    done = 0
    for batch in plan.source.batches():
        sys.stdout.buffer.writelines(
            [shown(plan.command(row, number)) + b"\n" for number, row in enumerate(batch, done + 1)]
        )
        done += len(batch)
    return 0


def _open_new(wanted: TaskFlags, where: PoolFlags, driver: Driver) -> Session:
    names = naming.free_names(wanted)
    while True:
        # Two runs of one command line may have seen the same name free.
        with contextlib.suppress(InUse):
            return _open(next(names), where, driver)


def _open(name: str, where: PoolFlags, driver: Driver) -> Session:
    cores = where.local_cores or (None if where.name or where.to or where.factory else "auto")
    return open_session(
        name if where.to else _settings(name, where),
        resume=where.resume,
        local_cores=None if where.dry_run else cores,
        worker_flags=worker_flags(*parse_offered(where.local_resources, "--local-resource")),
        factory=None if where.dry_run else where.factory,
        admit=where.admit,
        catalog=where.catalog,
        on_results=driver.post,
        on_notice=driver.post,
        on_progress=driver.post,
    )


def _settings(name: str, where: PoolFlags) -> ManagerSettings:
    return replace(
        where.settings,
        name=name,
        private=where.is_private,
        directory=os.fsencode(naming.directory_of(name).path),
        resume=where.resume,
        dry_run=where.dry_run,
        catalogs=where.settings.catalogs if where.name or where.catalog else [],
        policy=Policy(
            on_failures=where.on_failures or "halt",
            max_running=where.jobs,
            fixed_pool=where.is_private,
            pool_resources=Resources.of(parse_pool(where.pool_resources, "--pool-resource")),
        ),
    )
