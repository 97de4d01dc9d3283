"""workyard dashboard: watch one run, or all of them, in a browser."""

import argparse
import getpass
import re
import secrets
import socket
from pathlib import Path

from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput, say
from workyard.model.places import is_ssh


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser, optional=True, runs_here=True)
    parser.add_argument("--port", type=int, default=0, help="the loopback port (default: any that is free)")
    parser.add_argument(
        "--token-file", type=Path, metavar="FILE", help="keep the token here, as for Prometheus"
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="write one run as an HTML file, and exit")


def run(args: argparse.Namespace) -> int:
    from workyard.observe.dashboard.board import Board
    from workyard.observe.dashboard.page import page
    from workyard.observe.dashboard.server import serve
    from workyard.observe.remote import open_viewer

    board = open_viewer(Board, args.name, args.catalog)
    if args.save:
        args.save.write_text(page(board.saved("")), "utf-8")
        return 0
    token = _token(args.token_file)
    try:
        listener = socket.create_server(("127.0.0.1", args.port))
    except (OSError, OverflowError) as error:
        raise BadInput(f"cannot listen on port {args.port}: {error}", hint="leave --port out") from None
    port = listener.getsockname()[1]
    if not is_ssh(args.name or ""):
        login = f"{getpass.getuser()}@{socket.gethostname()}"
        say(f"from another machine, first run: ssh -N -L {port}:127.0.0.1:{port} {login}")
    print(f"http://127.0.0.1:{port}/?token={token}", flush=True)
    serve(board, listener, token)
    return 0


def _token(path: Path | None) -> str:
    from workyard.auth.keys import write_private

    if path is None:
        return secrets.token_urlsafe(24)
    if not path.exists():
        write_private(path, secrets.token_urlsafe(24) + "\n")
    token = path.read_text("utf-8-sig", "replace").strip()
    if not re.fullmatch(r"[\w.~-]{16,200}", token, re.ASCII):
        raise BadInput(f"{path} should hold 16 to 200 letters and digits", hint="delete it to have one made")
    return token
