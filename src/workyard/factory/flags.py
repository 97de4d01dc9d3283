"""The command-line form of a factory's settings, shared by `factory`, `run` and `flow`."""

import argparse
from typing import TYPE_CHECKING

from workyard.model.errors import BadInput
from workyard.model.resources import KINDS

if TYPE_CHECKING:
    from workyard.factory.api import Factory

_DEST = "factory_"
# Setting, flag, metavar, help. A flag that starts with "*" would be taken for a task's in `run` and `flow`,
# so there it starts with "worker-". A metavar that ends with "+" marks a flag that may be repeated.
_FLAGS = (
    ("max_workers", "max-workers", "N", "the most workers at once (default 10)"),
    ("min_workers", "min-workers", "N", "keep this many while the manager is up, even with no tasks"),
    ("max_queued", "max-queued", "N", "the most jobs in the queue at once (default 100)"),
    *(
        (name, f"*{name}", kind.metavar, f"{kind.plural} for each worker (default: to fit the tasks)")
        for name, kind in KINDS.items()
    ),
    (
        "resources",
        "*resource",
        "NAME=N|A,B+",
        "another resource that each worker offers: an amount, or items",
    ),
    ("features", "*feature", "NAME+", "a feature that the workers offer"),
    ("env", "*env", "NAME=VALUE+", "a variable for the workers"),
    ("time", "time", "TIME", "each job's wall time, as 30m or 1-12 (default 4h, or the partition's limit)"),
    ("idle_timeout", "idle-timeout", "TIME", "a worker leaves after this long without a task (default 30s)"),
    ("poll", "poll", "TIME", "how often to ask the batch system about the jobs (default 60s)"),
    ("account", "account", "NAME", "the account or project to charge"),
    ("partition", "partition", "NAME", "the partition or queue"),
    ("directives", "directive", "TEXT+", "a line for the batch system, such as --directive=--qos=long"),
    ("setup", "setup", "LINE+", "a line of bash to run first, such as 'module load gcc'"),
    ("wrapper", "*wrapper", "COMMAND", "run the worker under this, such as 'apptainer exec lab.sif'"),
    ("worker_options", "worker-options", "WORDS", "more flags for `workyard worker`"),
    ("environment", "environment", "FILE", "a packed environment (tar), unpacked once on each node"),
    ("scratch", "scratch", "DIR", "a directory that the nodes can see, for job logs (default: in your home)"),
    ("hosts", "hosts", "A,B|@FILE+", "for ssh: the hosts"),
    ("image", "image", "IMAGE", "for kubernetes: an image with workyard installed"),
    ("namespace", "namespace", "NAME", "for kubernetes: the namespace"),
)


def add_arguments(parser: argparse.ArgumentParser, prefix: str = "worker-") -> None:
    group = parser.add_argument_group("workers from a batch system")
    group.add_argument(
        "--on",
        metavar="SYSTEM",
        help="slurm, condor, pbs, sge, lsf, kubernetes, ssh, local, or allocation (this job's nodes)",
    )
    for setting, flag, metavar, text in _FLAGS:
        group.add_argument(
            f"--{flag.replace('*', prefix)}",
            dest=_DEST + setting,
            metavar=metavar.rstrip("+"),
            action="append" if metavar.endswith("+") else "store",
            help=text,
        )
    group.add_argument(
        "--ship",
        dest=f"{_DEST}ship",
        action="store_const",
        const=True,
        help="always send the worker as one file, with its own Python (default: if a node needs it)",
    )


def from_args(args: argparse.Namespace) -> "Factory | None":
    """None without --on."""
    given = {
        name.removeprefix(_DEST): value
        for name, value in vars(args).items()
        if name.startswith(_DEST) and value is not None
    }
    if args.on is None:
        if given:
            setting = next(iter(given)).replace("_", " ")
            raise BadInput(
                f"the workers' {setting} can be set only with --on", hint="add --on slurm, or the like"
            )
        return None
    from workyard.factory.api import Factory

    return Factory(args.on, **given)
