"""The flags of `run` and `submit` that describe a task."""

import argparse
from typing import Any

from workyard.cli import checkpoint_flags, shell_flags
from workyard.model.resources import KINDS

NEEDS = (*KINDS, "nodes", "resources", "features", "timeout", "expected")
"""The options that take placeholders in `run`."""
OPTIONS = (
    "pin",
    "grace",
    "checkpoint",
    "retries",
    "retry_delay",
    "retry_on_loss",
    "ok_exit",
    "shell",
    "pipefail",
    "category",
    "priority",
)


def _exit_codes(text: str) -> list[int]:
    try:
        return [int(code) for code in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of exit codes, such as 0,1") from None


def configure(group: Any) -> None:
    add = group.add_argument
    add(
        "--input",
        dest="inputs",
        action="append",
        default=[],
        metavar="[NAME=]PATH",
        help="send this file, directory or URL",
    )
    add(
        "--output",
        dest="outputs",
        action="append",
        metavar="[NAME=]PATH",
        help="bring this file or directory back",
    )
    add(
        "--no-outputs",
        dest="outputs",
        action="store_const",
        const=[],
        help="files that it leaves are scratch",
    )
    add("--env", action="append", default=[], metavar="NAME[=VALUE]", help="set a variable, or pass on yours")
    for name, kind in KINDS.items():
        add(f"--{name}", metavar=kind.metavar, help=f"{kind.plural} (default: {kind.default})")
    add(
        "--resource",
        dest="resources",
        action="append",
        metavar="NAME=N",
        help="a named resource of a worker or of the run",
    )
    add("--nodes", metavar="N", help="give each task so many whole workers of one job or group, for MPI")
    add("--feature", dest="features", action="append", metavar="NAME", help="only workers with this feature")
    add("--timeout", metavar="TIME", help="fail a task that runs longer, such as 2h")
    add("--expected", metavar="TIME", help="keep it off workers with less wall time left")
    checkpoint_flags.configure(group)
    add("--retries", type=int, metavar="N", help="run a failed task up to N more times")
    add("--retry-delay", metavar="TIME", help="wait this long before a retry")
    add(
        "--no-retry-on-loss",
        dest="retry_on_loss",
        action="store_const",
        const=False,
        help="never start a task twice",
    )
    add("--ok-exit", type=_exit_codes, metavar="0,1", help="the exit codes that mean success")
    shell_flags.configure(group)
    add("--category", metavar="NAME", help="a name for these tasks (default: the command)")
    add("--priority", type=float, metavar="N", help="in a served run, higher runs first")
