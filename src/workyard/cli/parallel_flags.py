"""The flags of `workyard run` that come from GNU parallel, and have its meaning."""

import argparse
import math
import re
import resource
from typing import Any

from workyard.model.errors import BadInput
from workyard.run.pacing import HaltFlag

_MOST_SLOTS = 250
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)([kmgtKMGT]?)(i?)")
_HALT = re.compile(r"(now|soon),(fail|success|done)=(\d+(?:\.\d+)?(?=%)|\d+)(%?)")
_OLD_HALTS = {"1": "soon,fail=1", "2": "now,fail=1", "-1": "soon,success=1", "-2": "now,success=1"}


def _amount(text: str) -> int | None:
    """With parallel's suffixes: k is 1,000, and K and ki are 1,024."""
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    base = 1000 if found[2].islower() and not found[3] else 1024
    return int(float(found[1]) * base ** " kmgt".index(found[2].lower() or " "))


def _count(text: str) -> int:
    if (amount := _amount(text)) is None or "." in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of values; --dry-run prints the commands")
    return amount


def _size(text: str) -> int:
    if not (amount := _amount(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 500k or 10M")
    return amount


def _halt(text: str) -> HaltFlag | None:
    if text in ("0", "never"):
        return None
    found = _HALT.fullmatch(
        f"soon,fail={text}" if text.endswith("%") and "=" not in text else _OLD_HALTS.get(text, text)
    )
    if not found or not 0 < float(found[3]) <= (100 if found[4] else 2**53):
        raise argparse.ArgumentTypeError(f"{text!r} is not like now,fail=1, soon,success=3 or soon,done=10%")
    on: Any = found[2]
    return HaltFlag(on, float(found[3]), is_percent=bool(found[4]), kills=found[1] == "now")


def _header(text: str) -> bool:
    if text not in (":", "1"):
        raise argparse.ArgumentTypeError(f"{text!r} is not ':'; for a header elsewhere, use --table FILE")
    return True


def _jobs(text: str) -> str:
    if not re.fullmatch(r"[-+]?\d{1,9}|\d{1,6}(?:\.\d+)?%", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not like 4, 0, 200%, +2 or -1")
    return text


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("as in GNU parallel")

    def add(names: str, aliases: str = "", **settings: Any) -> None:
        """The aliases work too, but are not listed."""
        action = group.add_argument(*names.split(), *aliases.split(), **settings)
        action.option_strings = names.split()

    add("-j --jobs", "-P --max-procs", type=_jobs, metavar="N", help="tasks at once: 4, 200%%, or 0 for many")
    add("-n --max-args", "--maxargs", type=_count, metavar="N", help="up to N values for each command")
    add("-N --max-replace-args", type=_count, metavar="N", help="N values, as {1} to {N}; with --pipe, lines")
    add("-X", dest="fill", action="store_true", help="as many values as fit, shared among the slots")
    add("-C --colsep", "--col-sep", metavar="REGEX", help="split each value into columns")
    add("--header", type=_header, metavar=":", help="each source's first line names its columns")
    add("--link", "--xapply", action="store_true", help="pair the sources, repeating the shorter ones")
    add("--shuf", action="store_true", help="run the tasks in a random order")
    add("--pipe", "--spreadstdin", action="store_true", help="give each task a block of the input on stdin")
    add("--block", "--block-size --blocksize", type=_size, metavar="SIZE", help="for --pipe (default 1M)")
    add("--workdir", "--wd --work-dir", metavar="DIR", help="run each command in DIR, making it if need be")
    add("--delay", metavar="TIME", help="start tasks at least this far apart")
    add("--halt", "--halt-on-error --haltonerror", type=_halt, metavar="WHEN", help="such as now,fail=1")
    add("--tag", action="store_true", help="start each line of output with the task's values and a tab")
    add("--line-buffer", "--lb --linebuffer --line-buffered", action="store_true", help="print lines at once")
    add("--results", "--res --result", metavar="NAME", help="save output under a directory, or as .csv")
    add("--joblog", "--jl", metavar="FILE", help="write a line for each task; +FILE appends")
    add(
        "--retry-failed",
        "--retryfailed",
        action="store_true",
        help="run the commands that --joblog has as failed",
    )


def cores_here(args: argparse.Namespace) -> int:
    from workyard.worker.machine.detect import detect
    from workyard.worker.options import WorkerOptions

    return args.local_cores or int(detect(WorkerOptions(), b"/").resources.cores)


def resolve_jobs(args: argparse.Namespace) -> None:
    """Turn `jobs` into a number, or None for as many as fit."""
    text = args.jobs
    if text is None or (text.isdecimal() and int(text)):
        args.jobs = text and int(text)
    elif args.name or args.to or args.on:
        if text not in ("0", "+0", "100%"):
            raise BadInput(
                f"-j {text} counts this machine's cores, and these tasks run on workers",
                hint="give the workers that many --cores, or limit the whole run with -j N",
            )
        args.jobs = None
    else:
        if text.isdecimal():
            jobs = min(_MOST_SLOTS, resource.getrlimit(resource.RLIMIT_NOFILE)[1] // 8)
        elif text.endswith("%"):
            jobs = math.ceil(cores_here(args) * float(text[:-1]) / 100)
        else:
            jobs = cores_here(args) + int(text)
        args.jobs, args.local_cores = max(1, jobs), None
