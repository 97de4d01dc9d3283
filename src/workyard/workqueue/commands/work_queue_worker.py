"""work_queue_worker: Workyard's worker, or its relay, under Work Queue's flags."""

import argparse
import asyncio
import contextlib
import os
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING

from workyard.auth.password import read_password
from workyard.model.errors import BadInput, Refused, WorkyardError, say
from workyard.model.resources import POSITIONAL, Request
from workyard.model.settings import ManagerSettings
from workyard.model.units import parse_duration_s
from workyard.worker.options import WorkerOptions
from workyard.worker.service import serve
from workyard.workqueue.debug_log import debug
from workyard.workqueue.options import StockParser
from workyard.workqueue.plug_in import attend

if TYPE_CHECKING:
    from workyard.worker.lifecycle import WorkerProcess

_FOREMAN_PORT = "9123"
_TEMPORARY = ("CCTOOLS_TEMP", "_CONDOR_SCRATCH_DIR", "TMPDIR", "TEMP", "TMP")
_IGNORED = """-i --min-backoff, -b --max-backoff, -w --tcp-window-size, -z --disk-threshold, -p,
    --memory-threshold, --tlq, --bandwidth, --specify-log, --volatility,
    --coprocess-cores, --coprocess-memory, --coprocess-disk, --coprocess-gpus,
    --disk-percent, --transfer-port, --contact-hostport, --max-transfer-procs, --tls-sni"""
_IGNORED_SWITCHES = (
    "-a --advertise, -c --measure-capacity, --disable-symlinks, --disk-allocation, --keep-workspace"
)
_MISSED = (
    *("bandwidth", "specify_log", "volatility", "disk_allocation"),
    *("coprocess_cores", "coprocess_memory", "coprocess_disk", "coprocess_gpus"),
    *("keep_workspace", "disk_percent", "transfer_port", "contact_hostport", "tls_sni"),
)
"""Flags without effect whose absence a user would notice."""


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv, argparse.Namespace(parent=os.getppid()))
    try:
        options = _options(args)
        foreman = _foreman(args)
        options.relay = foreman is not None
    except BadInput as error:
        parser.error(str(error))
    for name in _MISSED:
        if getattr(args, name):
            say(f"--{name.replace('_', '-')} has no effect in Workyard")
    try:
        return serve(options, lambda worker: _attend(worker, args, foreman))
    except (WorkyardError, OSError) as error:
        from workyard.wire.dial import WrongKey

        say(str(error))
        # As on stock, a wrong password ends the worker without failing its batch job.
        return int(not isinstance(error, Refused) or isinstance(error, WrongKey))


def _parser() -> StockParser:
    parser = StockParser("work_queue_worker", "Run the tasks of a Workyard or Work Queue manager.")
    add = parser.add_argument
    add("where", nargs="*", metavar="HOST PORT", help='or "HOST:PORT;HOST:PORT", or nothing with -M')
    add("-M", "-N", "--manager-name", "--master-name", dest="name", metavar="REGEX", help="whom to serve")
    add("-C", "--catalog", metavar="HOST:PORT", help="default: $CATALOG_HOST")
    add("--connection-mode", choices=["by_ip", "by_hostname", "by_apparent_ip"], default="")
    add("-P", "--password", metavar="FILE", help="the manager's password")
    add("--insecure", action="store_true", help="serve a stock manager that has no password")
    add("--ssl", action="store_true", help="use TLS to a stock manager at HOST PORT")
    for resource in ("cores", "memory", "disk", "gpus"):
        add(f"--{resource}", default=os.environ.get(resource.upper(), ""), help="default: as granted")
    add("--feature", action="append", default=[], metavar="NAME")
    add("-t", "--timeout", action=_Both, metavar="TIME", help="sets both of the next two")
    add("--idle-timeout", default="900", metavar="TIME", help="leave after this long without work")
    add("--connect-timeout", default="900", metavar="TIME", help="leave after this long without a manager")
    add("--wall-time", metavar="TIME", help="leave before this time is up")
    add("--single-shot", action="store_true", help="leave after the first manager")
    add("--parent-death", action="store_true", help="leave when the parent process ends")
    add("-s", "--workdir", "--workspace", metavar="DIR", help="where to keep the cache and sandboxes")
    add("-A", "--arch", default="", help="the architecture to report")
    add("-O", "--os", default="", help="the system to report")
    add("--from-factory", "--factory", default="", metavar="NAME")
    add("--job", default="", metavar="ID", help="this worker's id in the batch system")
    add("--ticket", metavar="FILE", help="a ticket, or - to read it (default: $WORKYARD_TICKET_FILE)")
    add("--coprocess", default="", metavar="PROGRAM", help="keep copies of this running, for RemoteTask")
    add("--coprocesses-total", default="", metavar="N", help="default: one for each core")
    add("--foreman", action="store_true", help="pass tasks on to workers that join this one")
    add("-f", "--foreman-name", metavar="NAME", help="the name that they join")
    add("--foreman-port", metavar="LOW[:HIGH]", help=f"default: {_FOREMAN_PORT}")
    add("-Z", "--foreman-port-file", metavar="FILE", help="take any free port, and write it here")
    add("-F", "--fast-abort", type=float, default=0.0, metavar="TIMES", help="rerun a foreman's slow tasks")
    parser.add_debug_limit("--debug-rotate-max")
    for flags in _IGNORED.split(","):
        parser.ignore(*flags.split())
    for flags in _IGNORED_SWITCHES.split(","):
        parser.ignore(*flags.split(), takes_value=False)
    return parser


class _Both(argparse.Action):
    def __call__(self, parser: object, args: argparse.Namespace, value: object, flag: object = None) -> None:
        args.idle_timeout = args.connect_timeout = value


def _options(args: argparse.Namespace) -> WorkerOptions:
    usable = (path for name in _TEMPORARY if (path := os.environ.get(name)) and os.access(path, os.W_OK))
    return WorkerOptions(
        targets=[args.name] if args.name else _addresses(args.where),
        regex=bool(args.name),
        resources=Request.of({name: _amount(vars(args)[name], least=name != "gpus") for name in POSITIONAL}),
        features=args.feature,
        wall_time_s=(args.wall_time and parse_duration_s(args.wall_time, "--wall-time")) or None,
        idle_timeout_s=parse_duration_s(args.idle_timeout, "--idle-timeout"),
        connect_timeout_s=parse_duration_s(args.connect_timeout, "--connect-timeout"),
        workdir=args.workdir or next(usable, "/tmp"),
        catalog=args.catalog,
        factory=args.from_factory,
        job=args.job,
        ticket=args.ticket,
        password=read_password(args.password) if args.password else None,
        insecure=args.insecure or os.environ.get("WORKYARD_INSECURE") == "1",
        ssl=args.ssl,
        coprocess=args.coprocess,
        coprocesses=_amount(args.coprocesses_total, least=1) or 0,
        connection_mode=args.connection_mode,
        single_shot=args.single_shot,
        os=args.os,
        arch=args.arch,
    )


def _addresses(words: list[str]) -> list[str]:
    if len(words) == 2:
        return [":".join(words)]
    addresses = [address.strip() for word in words for address in word.split(";") if address.strip()]
    if len(words) != 1 or not all(":" in address for address in addresses):
        raise BadInput("give HOST PORT, or -M NAME")
    return addresses


def _amount(text: str, least: int) -> int | None:
    """The leading digits, as stock reads them. Too few, or a word such as `all`, means what was granted."""
    found = re.fullmatch(r"\s*(\d{1,12})(?:\.\d*)?(.*)", text)
    if found and found[2].strip():
        say(f"reading {text!r} as {found[1]}, as Work Queue does: sizes are in MB, with no unit")
    return int(found[1]) if found and int(found[1]) >= least else None


def _foreman(args: argparse.Namespace) -> ManagerSettings | None:
    if not (args.foreman or args.foreman_name or args.foreman_port or args.foreman_port_file):
        return None
    from workyard.relay.service import settings_for

    ports = args.foreman_port or (None if args.foreman_port_file or args.foreman_name else _FOREMAN_PORT)
    return settings_for(args.foreman_name or "", ports, args.catalog, max(0.0, args.fast_abort))


async def _attend(worker: "WorkerProcess", args: argparse.Namespace, foreman: ManagerSettings | None) -> None:
    has, workspace = worker.capacity.resources, os.fsdecode(worker.workspace.root)
    _print(f"creating workspace {workspace}")
    if foreman is None:
        _print(f"using {has.cores} cores, {has.memory_mb} MB memory, {has.disk_mb} MB disk, {has.gpus} gpus")
    for number in (signal.SIGQUIT, signal.SIGUSR2):
        asyncio.get_running_loop().add_signal_handler(number, worker.evict, f"got {number.name}")
    if args.parent_death:
        _watch_parent(worker, args.parent)
    try:
        await attend(worker, foreman, lambda port: _write_port(args.foreman_port_file, port))
    finally:
        _print(f"deleting workspace {workspace}")


def _print(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"{debug.name}: {text}", flush=True)


def _watch_parent(worker: "WorkerProcess", parent: int) -> None:
    if os.getppid() == parent:
        asyncio.get_running_loop().call_later(0.5, _watch_parent, worker, parent)
    else:
        worker.evict("its parent has ended")


def _write_port(path: str | None, port: int) -> None:
    if path:
        Path(path).write_text(f"{port}\n")
