"""Pick the subcommand. Only its own module is imported, so that the command starts fast.

A subcommand is `workyard.cli.<name>`, with `configure(parser)` and `run(args) -> int`.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Container, Sequence

from workyard import __version__
from workyard.model.errors import exit_status
from workyard.system.collector import collector_paused

COMMANDS = {
    "run": "run many commands",
    "flow": "run a Makeflow workflow",
    "worker": "run a manager's tasks on this machine",
    "factory": "start workers on demand through a batch system",
    "serve": "start a manager that outlives its clients",
    "submit": "hand one command to a served run, and print its id",
    "wait": "wait for tasks, or a whole run, to end",
    "checkpoint": "inside a command, save its $WORKYARD_CHECKPOINT now",
    "ticket": "admit workers that do not share your home directory",
    "status": "list managers, or describe one run",
    "top": "watch a run in the terminal",
    "dashboard": "watch a run in a browser",
    "explain": "say why a task waits, or how its attempts went",
    "logs": "show a task's output",
    "replay": "run one task again here, to debug it",
    "doctor": "say what is wrong with a run",
    "cancel": "cancel tasks",
    "drain": "let a worker finish its tasks and leave",
    "block": "keep tasks off a host",
    "reopen": "restart a halted category",
    "clean": "remove old runs",
    "catalog": "run a catalog server",
    "dropin": "run a Work Queue program unchanged",
    "gateway": "the far end of ssh://HOST/NAME, which ssh starts",
    "completion": "print a shell completion script",
}


def build_parser(load: Container[str]) -> argparse.ArgumentParser:
    """A parser for the subcommands in `load`. With none of them, it has every name and no arguments."""
    parser = argparse.ArgumentParser(
        prog="workyard", description="Run commands and functions on cluster nodes that come and go."
    )
    parser.add_argument("--version", action="version", version=f"workyard {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in [name for name in COMMANDS if name in load] or COMMANDS:
        summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name in load:
            module = importlib.import_module(f"workyard.cli.{name}")
            module.configure(command)
            command.set_defaults(_run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        # The script of `workyard completion` runs this at each Tab. It prints the choices, and exits.
        import argcomplete

        argcomplete.autocomplete(
            build_parser(os.environ["COMP_LINE"].split()[1:2]), always_complete_options=False
        )
    words = list(sys.argv[1:] if argv is None else argv) or ["help"]
    if words[0] == "help":
        words = [*words[1:], "--help"]

    def command() -> int:
        with collector_paused() if argv is None else contextlib.nullcontext():
            args = build_parser(words[:1]).parse_args(words)
        args.owns_process = argv is None
        if getattr(args, "follows_name", False):
            from workyard.model.places import is_ssh

            if is_ssh(args.name or ""):
                from workyard.cli import over_ssh

                return over_ssh.run(words, args.name, getattr(args, "pdb", False))
        return int(args._run(args))

    status: int | None = None

    def skip_teardown() -> None:
        """Freeing each module would take 7 ms. These commands have closed their files."""
        if status is not None:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)

    if argv is None and words[0] in ("run", "flow", "worker"):
        atexit.register(skip_teardown)  # The first to be registered is the last to run.
    status = exit_status(command, 2)
    if argv is None:
        gc.freeze()  # The collections that Python makes as it exits would take 15 ms.
    return status
