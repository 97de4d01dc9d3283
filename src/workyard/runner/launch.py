"""Start or join a manager for a plan, and see the plan through."""

import contextlib
import os
import signal
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from msgspec.structs import replace

from workyard.client.session import Session
from workyard.model.errors import BadInput, Refused, say
from workyard.model.policy import Policy
from workyard.model.settings import Settings, check_name
from workyard.observe.console import Console
from workyard.protocol.requests import Admit
from workyard.runner import naming
from workyard.runner.driver import Driver
from workyard.runner.plan import Plan, Wanted
from workyard.runner.report import DryReport, Report
from workyard.runner.tasks import TaskMaker, read_options

if TYPE_CHECKING:
    from workyard.factory.api import Factory


@dataclass
class Where:
    """The parts of the command line that decide where and how the tasks run."""

    name: str | None
    to: str | None
    factory: "Factory | None"
    catalog: str | None
    settings: Settings
    """Those of the network flags."""
    admit: Admit | None
    jobs: int | None
    local_cores: int | None
    on_failures: Literal["halt", "continue"] | None
    resume: bool
    dry_run: bool
    keep_order: bool
    quiet: bool

    @property
    def is_private(self) -> bool:
        opened = self.settings.ports or self.settings.bind or self.admit
        return not (self.name or self.to or self.factory or opened)


def launch(wanted: Wanted, where: Where, options: dict[str, Any]) -> int:
    _check(where)
    plan = Plan(wanted)
    checked = read_options(plan, options)
    name = where.name or where.to or (naming.earlier_name(wanted) if where.resume else None)
    if where.resume and not name:
        say("this command has no earlier run here, so every task is new")
    if where.dry_run and not (where.resume and name and not where.to):
        return _print_commands(plan)
    if plan.total == 0:
        say("the input is empty, so there is nothing to run")
        return 0
    console = Console(progress=not (where.quiet or where.dry_run))
    driver = Driver(plan, (DryReport if where.dry_run else Report)(console, plan.total), where.keep_order)
    with contextlib.ExitStack() as stack:
        # The signal of `kill` or `timeout` ends the run as Ctrl-C does.
        stack.callback(
            signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler)
        )
        session = stack.enter_context(
            _open(name, where, driver) if name else _open_new(wanted, where, driver)
        )
        if where.admit:
            session.set(where.admit)
        if where.factory and not where.dry_run:
            where.factory.start(session.run, session.workers_failed)
            stack.callback(where.factory.stop)
        return int(not driver.run(session, TaskMaker(plan, checked, session), name or session.run.name))


def _check(where: Where) -> None:
    if where.name:
        check_name(where.name)
    own = [flag for flag in ("name", "jobs", "local_cores", "on_failures") if getattr(where, flag)]
    if where.to and own:
        raise BadInput(f"--{own[0].replace('_', '-')} sets up a manager, but --to uses one that is running")
    if where.to and (where.settings.ports or where.settings.bind or where.settings.advertise or where.admit):
        raise BadInput("with --to, the network flags belong to `workyard serve`")
    if where.factory and not where.dry_run:
        where.factory.check()


def _print_commands(plan: Plan) -> int:
    done = 0
    for batch in plan.source.batches():
        sys.stdout.buffer.writelines(
            [plan.command(row, number) + b"\n" for number, row in enumerate(batch, done + 1)]
        )
        done += len(batch)
    return 0


def _open_new(wanted: Wanted, where: Where, driver: Driver) -> Session:
    names = naming.free_names(wanted)
    while True:
        name = next(names)
        try:
            return _open(name, where, driver)
        except Refused as error:
            # Two runs of one command line may have seen the same name free.
            if "in use" not in str(error):
                raise


def _open(name: str, where: Where, driver: Driver) -> Session:
    cores = where.local_cores or (None if where.name or where.to or where.factory else where.jobs or "auto")
    return Session(
        name if where.to else _settings(name, where),
        resume=where.resume,
        local_cores=None if where.dry_run else cores,
        catalog=where.catalog,
        on_results=driver.post,
        on_notice=driver.post,
        on_progress=driver.post,
    )


def _settings(name: str, where: Where) -> Settings:
    return replace(
        where.settings,
        name=name,
        private=where.is_private,
        directory=os.fsencode(naming.directory_of(name).path),
        resume=where.resume,
        dry_run=where.dry_run,
        catalogs=where.settings.catalogs if where.name or where.catalog else [],
        policy=Policy(on_failures=where.on_failures or "halt", max_running=where.jobs),
    )
