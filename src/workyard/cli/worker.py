"""workyard worker NAME"""

import argparse

from workyard.auth.password import read_password
from workyard.model.amounts import parse_amount, parse_offered
from workyard.model.errors import BadInput
from workyard.model.resources import KINDS, Amount, Request, is_size
from workyard.model.units import parse_duration_s
from workyard.worker.options import WorkerOptions
from workyard.workqueue.plug_in import attend


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "targets",
        nargs="*",
        metavar="NAME|HOST:PORT",
        help="the run to join; with several, whichever answers",
    )
    for name, kind in KINDS.items():
        add(
            f"--{name}",
            metavar=kind.metavar,
            help=f"{kind.plural} to offer (default: as this job was granted)",
        )
    add(
        "--resource",
        action="append",
        default=[],
        metavar="NAME=N|A,B",
        help="another resource to offer: an amount such as fpga=2, or items such as port=7001,7002",
    )
    add("--feature", action="append", default=[], metavar="NAME", help="a feature that tasks can ask for")
    add("--exclusive", action="store_true", help="take only tasks that ask for one of its features")
    add(
        "--env",
        action="append",
        default=[],
        metavar="NAME[=VALUE]",
        help="set a variable for tasks, or keep this worker's, whatever the program has",
    )
    add("--wall-time", metavar="TIME", help="leave before this time is up (default: the batch job's)")
    add(
        "--idle-timeout",
        default="15m",
        metavar="TIME",
        help="leave after this long without work (default: 15m)",
    )
    add("--workdir", metavar="DIR", help="where to keep the cache and sandboxes (default: $TMPDIR)")
    add("--catalog", metavar="HOST:PORT", help="catalogs in which to look up NAME (default: $CATALOG_HOST)")
    add("--ticket", metavar="FILE", help="a ticket, or - to read it (default: $WORKYARD_TICKET_FILE)")
    add(
        "--group", default="", metavar="NAME", help="workers that can be nodes of one task (default: its job)"
    )
    add("--job", default="", metavar="ID", help="this worker's id in the batch system")
    add("--factory", default="", metavar="NAME", help="the factory that started it")
    stock = parser.add_argument_group("Work Queue").add_argument
    stock(
        "--password-file", metavar="FILE", help="a password that stands for a key, or serves a stock manager"
    )
    stock("--insecure", action="store_true", help="serve a stock manager that has no password")
    stock("--ssl", action="store_true", help="use TLS to a stock manager at HOST:PORT")
    stock("--coprocess", default="", metavar="PROGRAM", help="keep copies of this running, for RemoteTask")
    relay = parser.add_argument_group("relay").add_argument
    relay("--relay", action="store_true", help="run no tasks, but pass them on to workers that join this one")
    relay("--relay-name", metavar="NAME", help="the name that they join (default: NAME-relay)")
    relay("--port", metavar="PORT[-LAST]", help="listen for them here (default: any free port)")
    add("--local", action="store_true", help=argparse.SUPPRESS)


def options_from(args: argparse.Namespace) -> WorkerOptions:
    if len(args.targets) == 2 and args.targets[1].isdecimal() and not args.targets[0].isdecimal():
        raise BadInput("an address is one word", hint=f"workyard worker {':'.join(args.targets)}")
    named, items = parse_offered(args.resource, "--resource")
    if named and args.relay:
        raise BadInput("a relay offers the resources of its workers", hint="give --resource to them")
    return WorkerOptions(
        targets=args.targets,
        resources=Request.of({name: _offered(name, vars(args)[name]) for name in KINDS} | named),
        items=items,
        features=args.feature,
        exclusive=args.exclusive,
        wall_time_s=None if args.wall_time is None else parse_duration_s(args.wall_time, "--wall-time"),
        idle_timeout_s=parse_duration_s(args.idle_timeout, "--idle-timeout"),
        workdir=args.workdir,
        catalog=args.catalog,
        ticket=args.ticket,
        group=args.group,
        job=args.job,
        factory=args.factory,
        relay=args.relay,
        local=args.local,
        password=read_password(args.password_file) if args.password_file else None,
        insecure=args.insecure,
        ssl=args.ssl,
        coprocess=args.coprocess,
    )


def _offered(name: str, text: str | None) -> Amount | None:
    amount = None if text is None else parse_amount(name, text, f"--{name}", whole=True)
    if amount is not None and is_size(name) and not 1 <= amount <= 2**40:
        raise BadInput(f"--{name} must be from 1 to {2**40:,}", hint="leave it out to offer what was granted")
    return amount


def run(args: argparse.Namespace) -> int:
    from workyard.worker.machine.variables import claim
    from workyard.worker.service import serve

    options = options_from(args)
    if not args.relay:
        if args.relay_name or args.port:
            raise BadInput("--relay-name and --port are for a relay", hint="add --relay")
        claim(args.env, from_factory=bool(args.factory), is_local=args.local)
        return serve(options, attend)
    if args.env:
        raise BadInput("a relay runs no tasks, so --env means nothing to it", hint="give it to its workers")
    from workyard.relay.service import settings_for

    names = [f"{target}-relay" for target in args.targets if ":" not in target]
    settings = settings_for(args.relay_name or next(iter(names), ""), args.port, args.catalog)
    return serve(options, lambda worker: attend(worker, settings))
