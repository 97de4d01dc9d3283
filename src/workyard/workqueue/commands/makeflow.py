"""`makeflow`: the workflow engine, with stock's flags, defaults and lines of output."""

import argparse
import contextlib
import os
import re
from pathlib import Path

from workyard import jx
from workyard.client import prefork
from workyard.flow import actions
from workyard.flow.flags import CLEANING, add_shared_flags, shared_options
from workyard.flow.graph import Graph
from workyard.flow.load import jx_errors_as_bad_input, prepare
from workyard.flow.options import FlowOptions, RemoteWorkers, StorageOptions
from workyard.model.errors import BadInput, WorkyardError, printable, say
from workyard.model.resources import POSITIONAL, Request
from workyard.model.units import parse_size_bytes, whole_number
from workyard.wire.requests import Admit
from workyard.workqueue.debug_log import debug
from workyard.workqueue.options import StockParser

_DEFAULT_PORT = 9123
_DEFAULT_RETRIES = 5
_NO_STORAGE_LIMIT = 3
_BATCH_SYSTEMS = {"uge": "sge", "torque": "pbs", "moab": "pbs", "k8s": "kubernetes"}
_IGNORED_WITH_VALUE = (
    "-L --batch-log,-t --keepalive-timeout,-u --keepalive-interval,-W --schedule,-S --submission-timeout,"
    "--preferred-connection --work-queue-preferred-connection,--cache-mode,--allocation,"
    "--monitor-interval,--monitor-log-fmt,--file-status-interval"
)
_IGNORED = (
    "-a --advertise,-A --disable-afs-check,-R --retry,--log-verbose,--verbose-jobnames,--disable-heartbeat,"
    "--monitor-with-time-series,--monitor-with-opened-files"
)
# These ask for something that will not happen, so the user is told.
_NOT_DONE = {
    "--monitor": "usage is always measured; see `workyard status` and `workyard explain`",
    "-f --summary-log": "no summary file is written; see `workyard status --json`",
    "--file-status": "no status page is written; see `workyard dashboard`",
    "-m --email": "no mail is sent",
}


def _parser() -> StockParser:
    parser, given = StockParser("makeflow", "Run a Makeflow workflow."), os.environ.get
    add = parser.add_argument
    add("file", nargs="?", default="./Makeflow")
    add(
        "-T",
        "--batch-type",
        default=given("MAKEFLOW_BATCH_QUEUE_TYPE", "local"),
        help="local, wq, vine, slurm, ...",
    )
    add("-B", "--batch-options", default=given("BATCH_OPTIONS"), help="a directive for the batch system")
    add("-c", "--clean", choices=[*CLEANING, "cache"], help="delete what the workflow made")
    add("-X", "--change-directory", metavar="DIR", help="go there first")
    add("-l", "--makeflow-log", default="", metavar="FILE", help="default: FILE.makeflowlog")
    add(
        "-r",
        "--retry-count",
        type=whole_number,
        default=_DEFAULT_RETRIES,
        help="further attempts for each rule",
    )
    add("-j", "--max-local", type=whole_number, default=given("MAKEFLOW_MAX_LOCAL_JOBS"), metavar="N")
    add("-J", "--max-remote", type=whole_number, default=given("MAKEFLOW_MAX_REMOTE_JOBS"), metavar="N")
    add(
        "-N",
        "-M",
        "--project-name",
        default=given("WORK_QUEUE_NAME", ""),
        help="the name that workers look for",
    )
    add("-p", "--port", type=whole_number, help=f"default: {_DEFAULT_PORT}, or any if there is a name")
    add("-Z", "--port-file", default="", metavar="FILE", help="take any port, and write it here")
    add("-C", "--catalog-server", metavar="HOST:PORT")
    add("-P", "--priority", type=int, default=0)
    add("-F", "--fast-abort", type=float, default=given("WORK_QUEUE_FAST_ABORT_MULTIPLIER", 0.0))
    add("--password", metavar="FILE", help="admit stock workers that know this password")
    add(
        "--insecure",
        action="store_true",
        default=given("WORKYARD_INSECURE") == "1",
        help="admit stock workers with no password",
    )
    add("--ssl-key", metavar="FILE")
    add("--ssl-cert", metavar="FILE")
    add("--argv", metavar="FILE", help="a JSON object of long options and their values")
    add("-g", "--gc", choices=["none", "ref_cnt", "on_demand", "all"], help="delete intermediate files")
    add("-G", "--gc-count", type=whole_number, metavar="N", help="on_demand: past N files in this directory")
    add("--gc-size", type=parse_size_bytes, default=0, metavar="BYTES", help="or with less than this free")
    add(
        "--storage-limit",
        type=parse_size_bytes,
        metavar="BYTES",
        help="the room for the files that rules make",
    )
    add("--storage-type", type=int, choices=range(4), help="3 lifts that limit")
    add("--storage-print", metavar="FILE", help="write the room that the rules need, and run nothing")
    add_shared_flags(parser)
    parser.add_debug_limit("--debug-rotate-max")
    for flags in _IGNORED_WITH_VALUE.split(","):
        parser.ignore(*flags.split())
    for flags in _IGNORED.split(","):
        parser.ignore(*flags.split(), takes_value=False)
    for flags, note in _NOT_DONE.items():
        tell = lambda _, note=note: note  # noqa: E731
        add(*flags.split(), dest="notes", action="append", type=tell, metavar="X", help=note)
    return parser


def _options_in(path: str) -> list[str]:
    """The words that an `--argv` file stands for. An option that takes no value has null."""
    with jx_errors_as_bad_input():
        given = jx.parse_data(jx.SourceText.read(path))
    if not isinstance(given, dict) or any(isinstance(value, list | dict) for value in given.values()):
        raise BadInput(f"{path} must hold one object, of long options and their values")
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value in given.items()]


def _spell_out(argv: list[str]) -> list[str]:
    words: list[str] = []
    while argv:
        # A file's options take its place, so that of two values the later counts.
        taken = 2 if argv[0] == "--argv" and argv[1:] else 1
        flag, _, path = "=".join(argv[:taken]).partition("=")
        words += _options_in(path) if flag == "--argv" and path else argv[:taken]
        argv = argv[taken:]
    # The value of --clean is optional, and is never the next word.
    return ["--clean=all" if word in ("-c", "--clean") else word for word in words]


def _storage(args: argparse.Namespace) -> StorageOptions | None:
    if args.storage_type is not None or args.storage_limit is not None:
        return StorageOptions(
            limit_bytes=0 if args.storage_type == _NO_STORAGE_LIMIT else args.storage_limit or 0
        )
    if args.gc in (None, "none"):
        return None
    return StorageOptions(
        on_demand=args.gc == "on_demand", most_files=args.gc_count, least_free_bytes=args.gc_size
    )


def _print_storage(graph: Graph, path: str) -> None:
    from workyard.flow.outputs import Outputs
    from workyard.flow.storage import StoragePlan

    rows = list(StoragePlan(graph, Outputs(graph)).held_bytes())
    lines = [("Rule", "Bytes"), *rows, ("Peak", max((held for _, held in rows), default=0))]
    Path(path).write_text("".join(f"{rule}\t{held}\n" for rule, held in lines))


def _defaults() -> Request:
    """Resources from the environment, where they are numbers."""
    found = {name: re.match(r"[0-9]{1,9}", os.environ.get(name.upper(), "")) for name in POSITIONAL}
    return Request.of({name: int(number[0]) for name, number in found.items() if number})


def _configure_pool(pool: RemoteWorkers, args: argparse.Namespace) -> None:
    pool.manager_settings.name, pool.port_file, pool.priority = (
        args.project_name,
        args.port_file,
        args.priority,
    )
    if args.project_name:
        from workyard.catalog.client import catalog_hosts

        pool.manager_settings.catalogs = list(map(str, catalog_hosts(args.catalog_server)))
    if args.password or args.insecure:
        pool.admit = Admit(Path(args.password).read_bytes() if args.password else None, args.insecure)
        if args.ssl_key or args.ssl_cert:
            pool.admit.tls = os.fsencode(args.ssl_key or ""), os.fsencode(args.ssl_cert or "")
    if args.batch_type in ("wq", "vine"):
        pool.whole_worker = True
        port = _DEFAULT_PORT if args.port is None and not args.project_name else args.port
        pool.manager_settings.ports = (port, port) if port and not pool.port_file else None
        return
    from workyard.factory import Factory

    system = _BATCH_SYSTEMS.get(args.batch_type, args.batch_type)
    limit = {"max_workers": args.max_remote} if args.max_remote else {}
    pool.factory = Factory(system, directives=[args.batch_options] if args.batch_options else [], **limit)
    # Stock runs such rules in this directory, with this environment, through the shared filesystem.
    pool.in_place = pool.send_environment = system not in ("condor", "kubernetes")


def _options(args: argparse.Namespace) -> FlowOptions:
    options = shared_options(args, args.file, "classic", args.batch_type not in ("local", "dryrun"))
    options.as_stock, options.dry_run, options.log = True, args.batch_type == "dryrun", args.makeflow_log
    options.retries, options.fast_abort, options.defaults = (
        args.retry_count,
        max(0, args.fast_abort),
        _defaults(),
    )
    options.halt_doomed = os.environ.get("WORKYARD_ON_FAILURES") != "continue"
    options.max_running = args.max_remote or None
    options.storage, options.on_records = _storage(args), debug.write_records if debug.on else None
    if options.pool:
        _configure_pool(options.pool, args)
        options.local_cores = options.local_cores or args.max_local
    elif args.max_local:
        options.max_running = min(args.max_local, args.max_remote or args.max_local)
    return options


def _act(args: argparse.Namespace) -> bool:
    if args.change_directory:
        os.chdir(args.change_directory)
    for note in args.notes or ():
        say(note)
    options = _options(args)
    if args.clean:
        if args.clean != "cache":
            options.force = True  # As with Makeflow, the room is freed.
            actions.clean(options, args.clean)
        return True
    if args.storage_print:
        _print_storage(prepare(options), args.storage_print)
        return True
    prefork.prepare(worker=not (options.pool or options.dry_run))
    graph = prepare(options)
    print(printable(f"{options.path} has {len(graph.rules)} rules."), flush=True)
    if options.dry_run:
        actions.dry_run(graph, options)
        return True
    return actions.run(graph, options)


def main(argv: list[str]) -> int:
    args = _parser().parse_args(_spell_out(argv))
    verdict = "workflow was aborted."
    with contextlib.suppress(KeyboardInterrupt):
        try:
            verdict = "nothing left to do." if _act(args) else "workflow failed."
        except (WorkyardError, OSError) as error:
            say(str(error))
            verdict = "workflow failed."
    print(verdict)
    return 0 if verdict == "nothing left to do." else 1
