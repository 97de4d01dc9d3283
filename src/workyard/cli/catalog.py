"""workyard catalog: a catalog server."""

import argparse
import socket
from pathlib import Path

from workyard.catalog.client import DEFAULT_PORT, CatalogHost, catalog_hosts
from workyard.catalog.server.settings import CatalogSettings
from workyard.model.errors import say
from workyard.model.places import home
from workyard.model.units import parse_duration_s, parse_size_mb, show_duration, show_size


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-p",
        "--port",
        type=int,
        default=DEFAULT_PORT,
        help="it also takes the next; 0 for any (default: %(default)s)",
    )
    add("--port-file", type=Path, metavar="FILE", help="write the port here once it is serving")
    add("--bind", default="", metavar="ADDRESS", help="listen on this address only")
    add("--history", type=Path, metavar="DIR", help="where to keep records (default: under $WORKYARD_HOME)")
    add(
        "--lifetime",
        default=CatalogSettings.lifetime_s,
        metavar="TIME",
        help="how long a record lasts after its last update"
        f" (default: {show_duration(CatalogSettings.lifetime_s)})",
    )
    add(
        "--keep",
        default=CatalogSettings.keep_s,
        metavar="TIME",
        help=f"how far back history goes (default: {show_duration(CatalogSettings.keep_s)})",
    )
    add(
        "--keep-size",
        default=CatalogSettings.keep_mb,
        metavar="SIZE",
        help=f"the most history to keep (default: {show_size(CatalogSettings.keep_mb)})",
    )
    add(
        "--max-records",
        type=int,
        default=CatalogSettings.max_records,
        metavar="N",
        help="the most live records (default: %(default)s)",
    )
    add("--upstream", metavar="HOST:PORT", help="list this catalog in another")


def run(args: argparse.Namespace) -> int:
    from workyard.catalog.server.service import serve
    from workyard.catalog.server.sockets import bind_all

    sockets = bind_all(args.bind, args.port)
    settings = CatalogSettings(
        history_dir=args.history or home() / "catalog" / f"{socket.gethostname()}-{sockets.port}",
        lifetime_s=parse_duration_s(args.lifetime, "--lifetime"),
        keep_s=parse_duration_s(args.keep, "--keep"),
        keep_mb=parse_size_mb(args.keep_size, "--keep-size"),
        max_records=args.max_records,
        upstream=catalog_hosts(args.upstream) if args.upstream else (),
    )

    def on_ready() -> None:
        if args.port_file:
            args.port_file.write_text(f"{sockets.port}\n")
        address = CatalogHost(args.bind or settings.name, sockets.port)
        say(f"catalog at http://{address}/, with its history in {settings.history_dir}")
        say(f"to use it: export CATALOG_HOST={address}")

    serve(sockets, settings, on_ready)
    return 0
