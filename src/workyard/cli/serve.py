"""workyard serve"""

import argparse
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from workyard.catalog import registry
from workyard.cli import network_flags, resource_flags
from workyard.factory import flags as factory_flags
from workyard.journal.directory import RunDirectory
from workyard.model.amounts import parse_pool
from workyard.model.errors import say
from workyard.model.policy import Policy
from workyard.model.resources import Resources
from workyard.model.settings import RUNS, ManagerSettings, check_name
from workyard.model.status import RunInfo
from workyard.system.daemon import detach
from workyard.wire.listen import listen
from workyard.wire.requests import Stop
from workyard.workqueue.plug_in import stock_server

if TYPE_CHECKING:
    from workyard.factory.api import Factory


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="what workers and clients call it")
    parser.add_argument("--resume", action="store_true", help="carry on with the journal's unfinished tasks")
    parser.add_argument("--detach", action="store_true", help="go into the background, with a log file")
    parser.add_argument("--stop", action="store_true", help="end the manager of this name")
    parser.add_argument(
        "--on-failures",
        choices=["halt", "continue"],
        default="halt",
        help="when all of a category's tasks fail",
    )
    resource_flags.add_pool_flag(parser)
    network_flags.configure(parser)
    factory_flags.add_arguments(parser)
    parser.set_defaults(follows_name=True)


def run(args: argparse.Namespace) -> int:
    name = check_name(args.name)
    if args.stop:
        from workyard.client.session.connection import Connection

        with Connection(name, catalog=args.catalog) as connection:
            connection.ask(Stop(), timeout_s=math.inf)  # It answers once the tasks have had their grace.
        return 0

    import uvloop

    from workyard.manager.process import standalone

    if factory := factory_flags.from_args(args):
        factory.check()
    directory = RunDirectory(Path.cwd() / RUNS / name)
    pool_resources = Resources.of(parse_pool(args.pool_resources, "--pool-resource"))
    policy = Policy(on_failures=args.on_failures, pool_resources=pool_resources)
    settings = ManagerSettings(
        name=name, directory=bytes(directory.path), resume=args.resume, served=True, policy=policy
    )
    settings, admission = network_flags.apply(settings, args), network_flags.admission(args)
    last = directory.snapshot()
    listener = listen(settings, prefer=last.run.port if last else 0)
    release = detach(2) if args.detach else None
    ready = functools.partial(_on_ready, factory, release, directory.log)
    try:
        uvloop.run(standalone(settings, listener, stock_server, admission, ready))
    finally:
        if factory:
            factory.stop()
    return 0


def _on_ready(
    factory: "Factory | None", release: Callable[[Path], None] | None, log: Path, info: RunInfo
) -> None:
    name = info.name
    registry.remember(info)
    if factory:
        from workyard.factory.runner import stop_if_stranded

        factory.start(info, functools.partial(stop_if_stranded, info))
        say(f"serving {name} on port {info.port}, with workers from {factory.settings.on} as tasks need them")
    else:
        say(f"serving {name} on port {info.port}. Add workers with: workyard worker {name}")
    if release:
        say(f"messages go to {log}. End it with: workyard serve {name} --stop")
        release(log)
