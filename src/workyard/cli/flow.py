"""workyard flow FILE [TARGET...]"""

import argparse
import math
import os
from typing import Any

from workyard.cli import checkpoint_flags, network_flags, resource_flags, shell_flags, table_flags
from workyard.client import prefork
from workyard.factory import flags as factory_flags
from workyard.flow.flags import CLEANING, add_shared_flags, shared_options
from workyard.journal.directory import RunDirectory
from workyard.model.amounts import parse_offered, parse_pool, worker_flags
from workyard.model.errors import BadInput
from workyard.model.places import is_ssh
from workyard.model.resources import Resources
from workyard.model.settings import ManagerSettings
from workyard.model.units import parse_duration_s, whole_number


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a workflow: .json, .jx, or else the classic syntax")
    # With "*", argparse would take no target that follows an option.
    add("targets", metavar="TARGET", nargs="+", default=[], help="make only these files").required = False
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--check", action="store_true", help="only look for faults in the workflow")
    instead("--graph", metavar="OUT", help="only draw it, to a .svg or .dot file, or as DOT to -")
    instead("--clean", action="store_const", const="all", help="delete all that it made, and its journal")
    instead("--clean-only", dest="clean", choices=CLEANING[1:], help="those that a rule reads, or the rest")
    add("-n", "--dry-run", action="store_true", help="say what would run, and why")
    add("--detach", action="store_true", help="go on in the background, even after a logout")
    add("--fresh", action="store_true", help="run every rule, even those that are up to date")
    add("--trust-log", action="store_true", help="keep what Makeflow finished, as its commands are unchanged")
    add("--name", metavar="NAME", help="run on the workers that join with `workyard worker NAME`")
    add("--to", metavar="NAME", help="run on a manager started by `workyard serve`")
    add("--in-place", action="store_true", help="run rules in this directory, on workers that see it")
    large = parser.add_mutually_exclusive_group().add_argument
    large("--copy-inputs", action="store_true", help="give sandboxes copies of large inputs, and no links")
    large("--link-inputs", action="store_true", help="link even the large inputs that a rule could change")
    add("-j", "--jobs", type=whole_number, metavar="N", help="run at most this many rules at once")
    add(
        "--retries",
        type=whole_number,
        default=0,
        metavar="N",
        help="run a failed rule again, N times at most",
    )
    add("--on-failures", choices=("halt", "continue"), default="halt", help="when a category keeps failing")
    add("-q", "--quiet", action="store_true", help="show no progress, and a summary only after a failure")
    add("--depth", type=whole_number, default=0, help=argparse.SUPPRESS)
    table_flags.configure(parser.add_argument_group("a table"), "a CSV or TSV table, for JX to use as `rows`")
    resource_flags.configure(parser)
    checkpoint_flags.configure(parser)
    shell_flags.configure(parser)
    add_shared_flags(parser)
    network_flags.configure(parser)
    factory_flags.add_arguments(parser)


def _refuse_conflicts(args: argparse.Namespace) -> None:
    if args.detach and is_ssh(args.to or ""):
        raise BadInput(
            "a workflow cannot be detached over ssh, since this machine puts its outputs in place",
            hint="leave out --detach: it waits through a lost link. Or run it on the cluster",
        )
    if args.targets and (args.clean or args.graph):
        raise BadInput("--clean and --graph are for a whole workflow, and take no target")
    if args.targets and args.fresh:
        raise BadInput(
            "--fresh forgets what every rule has made, and takes no target",
            hint="to make one file again, delete it and name it",
        )
    if args.in_place and args.sandbox:
        raise BadInput("--in-place runs rules in this directory, and --sandbox elsewhere; choose one")


def _table_names(args: argparse.Namespace) -> dict[str, Any]:
    choices = table_flags.chosen(args)
    if args.table is None:
        for name in choices:
            raise BadInput(f"--{name.replace('_', '-')} needs --table FILE")
        return {}
    if args.format == "classic":
        raise BadInput("--table is for a JX workflow")
    from workyard.flow.table import read_rows

    args.format = "jx"
    defines = [text for kind, text in args.arguments if kind == "define"]
    return {"rows": read_rows(args.table, choices, args.file, defines)}


def run(args: argparse.Namespace) -> int:
    _refuse_conflicts(args)
    background = None
    if args.detach and not (args.clean or args.graph or args.check or args.dry_run):
        from workyard.client.background import Background

        background = Background()
    if args.owns_process and not (args.to or args.clean or args.graph or args.check):
        prefork.prepare(worker=not (args.name or args.port or args.on or args.dry_run))
    from workyard.flow import actions
    from workyard.flow.load import format_of, prepare, refuse_unused

    factory = factory_flags.from_args(args)
    if args.to and (
        args.name or args.port or args.jobs or args.pool_resources or args.password_file or args.insecure
    ):
        raise BadInput("with --to, the name, port, limits and admission are those of the running manager")
    remote = bool(args.name or args.to or args.port or factory)
    options = shared_options(args, args.file, format_of(args.file), remote, _table_names(args))
    options.targets, options.link_inputs = args.targets, not args.copy_inputs
    options.link_writable = args.link_inputs
    if not args.depth:
        refuse_unused(args.file, args.arguments)
    options.retries, options.halt_doomed = args.retries, args.on_failures == "halt"
    options.resume, options.dry_run, options.quiet = not args.fresh, args.dry_run, args.quiet
    options.shell, options.pipefail = args.shell or "", args.pipefail
    options.checkpoint, options.trusts_log = args.checkpoint, args.trust_log
    options.grace_s = None if args.grace is None else parse_duration_s(args.grace, "--grace")
    options.max_running, options.depth = args.jobs or None, args.depth
    options.pin, options.pool_resources = (
        args.pin,
        Resources.of(parse_pool(args.pool_resources, "--pool-resource")),
    )
    options.local_resources = worker_flags(*parse_offered(args.local_resources, "--local-resource"))
    if args.depth and (cores := os.environ.get("CORES", "")).replace(".", "", 1).isdecimal():
        options.local_cores = math.ceil(float(cores))  # The share of the rule that runs this workflow.
    if pool := options.pool:
        pool.manager_settings, pool.admit = (
            network_flags.apply(ManagerSettings(name=args.name or ""), args),
            network_flags.admission(args),
        )
        pool.served, pool.catalog, pool.factory = args.to or "", args.catalog, factory
        pool.in_place = args.in_place
    if background:
        name, directory = args.to or args.name or options.run_name, RunDirectory(options.directory)
        options.on_submitted = lambda session: background.release(session, name, directory, bool(factory))
    if args.clean:
        actions.clean(options, args.clean)
        return 0
    if options.resume and not options.dry_run:
        prefork.expect_resume(options.directory)
    graph = prepare(options)
    if args.graph:
        from workyard.flow.drawing import draw

        draw(graph, args.graph)
    elif args.check:
        actions.check(graph, options)
    elif args.dry_run:
        actions.dry_run(graph, options)
    else:
        return 0 if actions.run(graph, options) else 1
    return 0
