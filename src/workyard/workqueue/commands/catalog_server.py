"""catalog_server: Workyard's catalog with stock's flags. It reports upstream only to a host named with -u."""

import argparse
import os
import socket
import ssl
from pathlib import Path

from workyard.catalog.client import DEFAULT_PORT, catalog_hosts
from workyard.catalog.server.service import serve
from workyard.catalog.server.settings import CatalogSettings
from workyard.catalog.server.sockets import bind, bind_all
from workyard.model.errors import WorkyardError, say
from workyard.model.units import parse_duration_s
from workyard.system.daemon import detach
from workyard.workqueue.options import StockParser


def _parser() -> StockParser:
    parser = StockParser("catalog_server", "Run a catalog server.")
    add = parser.add_argument
    add("-p", "--port", type=int, default=DEFAULT_PORT)
    add("-Z", "--port-file", type=Path, metavar="FILE", help="take any free port, and write it here")
    add("-I", "--interface", default="", metavar="ADDRESS", help="listen on this address only")
    add("-n", "--name", default=socket.gethostname(), help="what to call this host")
    add(
        "-l", "--lifetime", default=CatalogSettings.lifetime_s, metavar="TIME", help="how long a record lasts"
    )
    add("-H", "--history", type=Path, default=Path("catalog.history"), metavar="DIR")
    add("-L", "--update-log", type=Path, metavar="FILE", help="append each new record here")
    add("-b", "--background", action="store_true", help="detach once serving")
    add("-B", "--pid-file", type=Path, metavar="FILE")
    add("-u", "--update-host", metavar="HOST:PORT", help="list this catalog in another (default: none)")
    add("-U", "--update-interval", default=CatalogSettings.upstream_interval_s, metavar="TIME")
    add(
        "-T",
        "--timeout",
        default=CatalogSettings.query_timeout_s,
        metavar="TIME",
        help="the longest that a query may last",
    )
    add("--ssl-port", type=int, help="also answer queries over HTTPS")
    add(
        "-Y",
        "--ssl-port-file",
        type=Path,
        metavar="FILE",
        help="take any free port for HTTPS, and write it here",
    )
    add("-C", "--ssl-cert", metavar="FILE")
    add("-K", "--ssl-key", metavar="FILE")
    parser.ignore("-m", "--max-jobs")
    parser.ignore("-M", "--server-size")
    parser.add_debug_limit("-O", "--debug-rotate-max")
    parser.ignore("-S", "--single", takes_value=False)
    return parser


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if (args.ssl_port is not None or bool(args.ssl_port_file)) != bool(args.ssl_cert):
        parser.error("HTTPS needs both --ssl-cert and either --ssl-port or --ssl-port-file")
    try:
        _serve(args)
    except (WorkyardError, OSError, OverflowError) as error:
        say(str(error))
        return 1
    return 0


def _serve(args: argparse.Namespace) -> None:
    settings = CatalogSettings(
        history_dir=args.history,
        name=args.name,
        lifetime_s=parse_duration_s(args.lifetime, "--lifetime"),
        query_timeout_s=parse_duration_s(args.timeout, "--timeout"),
        upstream=catalog_hosts(args.update_host) if args.update_host else (),
        upstream_interval_s=max(1.0, parse_duration_s(args.update_interval, "--update-interval")),
        update_log=args.update_log,
    )
    sockets = bind_all(args.interface, 0 if args.port_file else args.port)
    https = _https(args) if args.ssl_cert else None
    release_parent = detach(1) if args.background else None

    def on_ready() -> None:
        https_port = https[0].getsockname()[1] if https else None
        for path, number in (
            (args.pid_file, os.getpid()),
            (args.ssl_port_file, https_port),
            (args.port_file, sockets.port),
        ):
            if path:
                path.write_text(f"{number}\n")
        if release_parent:
            release_parent(Path(os.devnull))

    serve(sockets, settings, on_ready, https)


def _https(args: argparse.Namespace) -> tuple[socket.socket, ssl.SSLContext]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(args.ssl_cert, args.ssl_key)
    return bind(args.interface, args.ssl_port or 0, socket.SOCK_STREAM), context
