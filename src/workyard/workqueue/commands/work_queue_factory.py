"""work_queue_factory: keep workers submitted for the managers that match."""

import argparse
from pathlib import Path

from workyard.factory.backends import open_backend
from workyard.model.errors import say
from workyard.workqueue.factories.config import ConfigFile, join_values
from workyard.workqueue.factories.fleet import Fleet
from workyard.workqueue.options import StockParser

_UNSUPPORTED = ("--runos", "--amazon-config", "--tls-sni")


def build_parser() -> StockParser:
    parser = StockParser("work_queue_factory", "Keep workers submitted for the managers that match.")
    add = parser.add_argument
    add("address", nargs="*", metavar="HOST PORT")
    add("-T", "--batch-type", required=True, help="local, slurm, condor, pbs, sge, uge, lsf or k8s")
    add("-M", "-N", "--manager-name", "--master-name", metavar="REGEX")
    add("-F", "--foremen-name", metavar="REGEX", help="send the workers to these foremen")
    add("--factory-name", metavar="NAME", help="its name in the catalog")
    add("--worker-binary", metavar="FILE", help="run this in place of Workyard's worker")
    add("--autosize", action="store_const", const="1", help="on HTCondor, take all of a slot")
    add("-C", "--config-file", metavar="FILE", help="JSON, which overrides the flags and may be edited later")
    add("--catalog", metavar="HOST:PORT")
    add("-P", "--password", metavar="FILE")
    add("--ssl", action="store_true")
    add("-S", "--scratch-dir", metavar="DIR")
    add("--parent-death", action="store_true")
    add("-w", "--min-workers", default="5", metavar="N")
    add("-W", "--max-workers", default="100", metavar="N")
    add("-t", "--timeout", default="300", metavar="TIME", help="how long a worker may be idle")
    add("--factory-timeout", metavar="TIME", help="exit after this long without a manager")
    for flag in ("--workers-per-cycle", "--tasks-per-worker", "--cores", "--memory", "--disk", "--gpus"):
        add(flag, metavar="N")
    for flag in ("--feature", "--env", "--wrapper", "--wrapper-input", "--condor-requirements"):
        add(flag, action="append", default=[])
    add("-E", "--extra-options", default="", metavar="OPTIONS", help="for the worker")
    add("-B", "--batch-options", metavar="OPTIONS", help="for the batch system")
    add("--poncho-env", "--python-env", "--python-package", metavar="FILE")
    add("--k8s-image")
    add("--k8s-worker-image")
    parser.add_debug_limit("-O", "--debug-file-size")
    for flag in (*_UNSUPPORTED, "--factory-period"):
        parser.ignore(flag)
    for flags in (
        ("-c", "--capacity"),
        *zip(("--run-factory-as-manager", "--disable-afs-check", "--debug-workers", "--condor-spool")),
    ):
        parser.ignore(*flags, takes_value=False)
    return parser


def read_command_line(argv: list[str]) -> tuple[argparse.Namespace, ConfigFile]:
    argv = join_values(argv, {"-E": "--extra-options", "-B": "--batch-options"})
    args = build_parser().parse_intermixed_args(argv)
    file = ConfigFile(args)
    open_backend(file.current().settings, "", Path()).check()
    return args, file


def main(argv: list[str]) -> int:
    args, file = read_command_line(argv)
    for flag in _UNSUPPORTED:
        if getattr(args, flag[2:].replace("-", "_")):
            say(f"{flag} has no effect")
    Fleet(file, args.parent_death).run()
    return 0
