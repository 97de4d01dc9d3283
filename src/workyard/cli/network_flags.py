"""The flags that say where a manager listens, where it is listed, and who gets in."""

import argparse

from msgspec.structs import replace

from workyard.auth.password import read_password
from workyard.model.settings import ManagerSettings
from workyard.wire.listen import parse_ports
from workyard.wire.requests import Admit


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("network")
    group.add_argument("--port", metavar="PORT[-LAST]", help="listen here (default: any free port)")
    group.add_argument("--bind", metavar="ADDRESS", default="", help="listen on this address only")
    group.add_argument(
        "--advertise",
        metavar="HOST",
        action="append",
        default=[],
        help="tell workers to dial this; repeatable",
    )
    group.add_argument("--catalog", metavar="HOST:PORT", help="publish the run here (default: $CATALOG_HOST)")
    group.add_argument(
        "--password-file", metavar="FILE", help="admit Work Queue workers that have this password"
    )
    group.add_argument("--insecure", action="store_true", help="admit any Work Queue worker that can connect")


def apply(settings: ManagerSettings, args: argparse.Namespace) -> ManagerSettings:
    from workyard.catalog.client import catalog_hosts

    return replace(
        settings,
        ports=parse_ports(args.port),
        bind=args.bind,
        advertise=args.advertise,
        catalogs=[str(host) for host in catalog_hosts(args.catalog)],
        admit=not (args.password_file or args.insecure),
    )


def admission(args: argparse.Namespace) -> Admit | None:
    """What to ask of a manager whose settings went through `apply`, if anything."""
    password = read_password(args.password_file) if args.password_file else None
    return Admit(password, args.insecure) if password or args.insecure else None
