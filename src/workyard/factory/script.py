"""The shell text that starts one worker on a node, whichever batch system put it there."""

import math
import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from workyard import __version__
from workyard.factory.settings import FactorySettings
from workyard.factory.shell import STOCK_WORKER, UNPACK, WORKER, fingerprint
from workyard.factory.sizes import JobShape
from workyard.model.amounts import worker_flags
from workyard.model.resources import KINDS

# The last line of a job that gave up. The factory sees it without asking the batch system.
GAVE_UP = "workyard job: gave up: "
NO_PYTHON = "no Python here has Workyard"
# The worker leaves this long before the batch system would end it.
_MARGIN_S = 30
# What the set-up lines change, the worker keeps in place of the program's.
_NOTE_VARIABLES = """declare -A workyard_was
while read -r wy_name; do workyard_was[$wy_name]="=${!wy_name-}"; done < <(compgen -e)"""
_KEEP_CHANGED = r"""workyard_kept=()
while read -r wy_name; do
  [[ ${workyard_was[$wy_name]-} = "${!wy_name+=}${!wy_name-}" ]] || workyard_kept+=("--env=$wy_name")
done < <(compgen -e; printf '%s\n' "${!workyard_was[@]}")"""
AMOUNTS = tuple(KINDS)


@dataclass(frozen=True)
class Launch:
    """How a worker finds its manager. The secret reaches it on standard input, never in argv."""

    arguments: tuple[str, ...]
    secret: str = ""
    stock: bool = False
    """The arguments are those of work_queue_worker."""

    @classmethod
    def by_ticket(cls, name: str, ticket: str) -> "Launch":
        return cls(("--ticket=-", *filter(None, [name])), ticket.strip())


@dataclass(frozen=True)
class Node:
    """What a back end says about its nodes. The texts are shell words."""

    job: str
    worker_file: str = ""
    environment: str = ""
    prologue: tuple[str, ...] = ()
    measured: tuple[str, ...] = ()
    """Which of the `AMOUNTS` the worker finds out for itself, unless the user fixed them."""
    cores: str = ""
    """The cores that were granted, where that may be more than was asked for."""
    shows_all_gpus: bool = False
    """A job that asked for no GPU may still see the node's."""
    group: str = ""
    """For a launcher that does not tell the worker which job it is in."""


def quote(words: Iterable[object]) -> str:
    """No line may start with the user's text: Grid Engine takes one starting `#$` as a directive anywhere."""
    return shlex.join(map(str, words)).replace("\n", "\n''")


def exports(env: Mapping[str, str]) -> list[str]:
    return [f"export {name}={quote([value])}" for name, value in env.items()]


def interpreter(settings: FactorySettings) -> str:
    """Set-up lines are written for bash; without them, any shell will do."""
    return "/bin/bash" if settings.setup else "/bin/sh"


def job_body(settings: FactorySettings, request: JobShape, launch: Launch, node: Node, factory: str) -> str:
    lines = [
        f"workyard_job={node.job}",
        "workyard_began=$(date +%s)",
        *node.prologue,
        f'give_up() {{ echo "{GAVE_UP}$1" >&2; exit 1; }}',
        *_set_up(settings, node),
        *_choose_worker(settings, node, launch.stock),
        _start_worker(settings, request, launch, node, factory),
    ]
    return "\n".join(lines) + "\n"


def _set_up(settings: FactorySettings, node: Node) -> list[str]:
    lines = exports(settings.env)
    lines += [_NOTE_VARIABLES] * bool(settings.setup)
    lines += [
        f"eval {quote([line])} || give_up {quote([f'set-up failed: {line}'])}" for line in settings.setup
    ]
    lines += [_KEEP_CHANGED] * bool(settings.setup)
    if settings.environment:
        lines += [
            UNPACK,
            # The file that conda-pack adds rewrites the paths inside the environment.
            'extract() { tar -xof "$1" && { [ ! -e bin/conda-unpack ] || bin/python bin/conda-unpack; }; }',
            f"unpack environment-{fingerprint([settings.environment])} extract {node.environment} ||",
            "  give_up 'the packed environment could not be unpacked'",
            'export PATH="$unpacked/bin:$PATH"',
        ]
    return lines


def _choose_worker(settings: FactorySettings, node: Node, stock: bool) -> list[str]:
    """Leave the worker's command in "$@"."""
    wrapper = f"{quote(settings.wrapper)} " if settings.wrapper else ""
    lines = [f"{wrapper}true </dev/null || give_up 'the wrapper cannot run a command'"] if wrapper else []
    if settings.worker_binary:
        return [*lines, f"set -- {wrapper}{quote([f'./{settings.worker_binary.name}'])}"]
    command = STOCK_WORKER if stock else WORKER
    shipped = f"set -- {wrapper}/bin/sh {node.worker_file}{' --work-queue' if stock else ''}"
    if settings.ship:
        return [*lines, shipped]
    pythons = ['"$unpacked/bin/python"'] * bool(settings.environment) + [quote([sys.executable]), "python3"]
    # An environment that is visible may still be broken here, or be another release.
    check = f'import msgspec, ssl, workyard; assert workyard.__version__ == "{__version__}"'
    probe = quote(["-c", f"import sys; sys.path[:] = filter(None, sys.path); {check}"])
    otherwise = shipped if node.worker_file else f"give_up '{NO_PYTHON} {__version__}'"
    return [
        *lines,
        "set --",
        f"for python in {' '.join(pythons)}; do",
        f'  {wrapper}"$python" {probe} </dev/null || continue',
        f'  set -- {wrapper}"$python" {command} && break',
        "done",
        f"[ $# -gt 0 ] || {otherwise}",
    ]


def _start_worker(
    settings: FactorySettings, request: JobShape, launch: Launch, node: Node, factory: str
) -> str:
    sized = {name: amount for name, amount in request.size.amounts.items() if name not in node.measured}
    if node.shows_all_gpus and "gpus" not in node.measured:
        sized.setdefault("gpus", 0)
    if granted := node.cores * (settings.size.cores is None):
        sized.pop("cores", None)
    words = worker_flags({**sized, **settings.size.amounts}, settings.items)
    words += [f"--feature={feature}" for feature in settings.features]
    if not launch.stock:
        words += [f"--group={node.group}"] * bool(node.group)
        # A line that gives a variable the value that it already had shows no change.
        assigned = re.findall(r"(?<![\w-])([A-Za-z_]\w*)=", "\n".join(settings.setup), re.ASCII)
        words += [f"--env={name}" for name in dict.fromkeys([*settings.env, *assigned])]
    timeout = f"{settings.idle_s:.3f}".rstrip("0").rstrip(".")
    words.append(f"--{'timeout' if launch.stock else 'idle-timeout'}={timeout}")
    # A stock worker can say only which factory it is from, so the job's id rides on that.
    origin = f"--from-factory={factory}/" if settings.worker_binary else f"--factory={factory} --job="
    line = f'exec "$@" {quote(words)} {origin}"$workyard_job"'
    if granted:
        line += f" --cores={granted}"
    if settings.setup and not launch.stock:
        line += ' ${workyard_kept[@]+"${workyard_kept[@]}"}'
    if request.time_s < math.inf:
        usable_s = math.ceil(request.time_s - min(_MARGIN_S, request.time_s / 10))
        line += f" --wall-time=$((workyard_began + {usable_s} - $(date +%s)))"
    line += f" \\\n  {quote([*settings.worker_options, *launch.arguments])}"
    return f"{_secret_on_stdin(launch.secret)}\n{line}" if launch.secret else line


def _secret_on_stdin(secret: str) -> str:
    """printf is built into the shell. A here-document would add a newline, which changes a password."""
    return (
        f'set +x; secret=$(mktemp) && printf %s {quote([secret])} >"$secret" &&\n'
        """  exec <"$secret" && rm "$secret" || give_up 'no temporary file can be written'"""
    )
