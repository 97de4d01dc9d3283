"""workyard run: one command for each argument, line or row."""

import argparse
import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

from workyard.cli import (
    network_flags,
    parallel_flags,
    parallel_refusals,
    resource_flags,
    table_flags,
    task_flags,
)
from workyard.client import prefork
from workyard.factory import flags
from workyard.model.errors import BadInput
from workyard.model.settings import ManagerSettings

_Part = TypeVar("_Part")

_EPILOG = """\
placeholders:
  {}  the value   {.}  without its extension   {/}  without its directory   {//}  its directory
  {/.}  without either   {#}  the task's number   {%}  its slot's   {2}  the second value
  {name}  a column's

examples:
  workyard run 'gzip -k {}' ::: *.txt
  workyard run 'sim --n {1} --seed {2}' ::: 10 100 ::: 1 2 3
  workyard run --table params.csv 'sim {n} > out/{name}.txt'
  workyard run --table jobs.csv --cores {threads} --memory {mem} 'align -t $CORES {file}'
  workyard run -f commands.txt --on slurm
"""


def _positive(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [OPTIONS] [COMMAND] [::: VALUE... | :::: FILE...]..."
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    _add_input(parser.add_argument_group("values (by default, lines of the standard input)"))
    task_flags.configure(parser.add_argument_group("each task"))
    _add_run(parser.add_argument_group("the run"))
    parallel_flags.configure(parser)
    parallel_refusals.configure(parser)
    network_flags.configure(parser)
    flags.add_arguments(parser)
    parser.set_defaults(_parser=parser)


def _add_input(group: Any) -> None:
    add = group.add_argument
    add(
        "-f",
        "-a",
        "--file",
        "--arg-file",
        dest="files",
        action="append",
        default=[],
        metavar="FILE",
        help="a value on each line; with no COMMAND, a command on each",
    )
    add("-0", "--null", action="store_true", help="values end in NUL, as from find -print0")
    table_flags.configure(group, "a CSV or TSV table whose header names the columns")


def _add_run(group: Any) -> None:
    add = group.add_argument
    add("--name", help="wait for `workyard worker NAME`, and start no local worker")
    add("--to", metavar="NAME", help="use the manager that `workyard serve NAME` started")
    add("--detach", action="store_true", help="submit every task, and leave the run to go on")
    add("--resume", action="store_true", help="reuse what succeeded last time")
    add("--dry-run", "--dryrun", action="store_true", help="print the commands, and run nothing")
    add("-k", "--keep-order", action="store_true", help="print output in the order of the input")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add(
        "--on-failures", choices=("halt", "continue"), help="when every task fails, at a cost (default: halt)"
    )
    add("--local-cores", type=_positive, metavar="N", help="start a local worker of this size")
    resource_flags.configure(group)


def run(args: argparse.Namespace) -> int:
    args.background = None
    # Options may follow the command. Sorting them out imports much that the forked copies need not wait for.
    if may_detach := args.detach or "--detach" in args.words:
        _sort_words(args)
    if args.detach and not (args.to or args.dry_run):
        from workyard.client.background import Background

        args.background = Background()
    if args.owns_process and not (args.to or args.dry_run):
        prefork.prepare(worker=bool(args.local_cores) or not (args.name or args.on))
    from workyard.run.launch import PoolFlags, launch
    from workyard.run.plan import TaskFlags

    if not may_detach:
        _sort_words(args)
    parallel_flags.resolve_jobs(args)
    args.shares = args.fill and (args.jobs or parallel_flags.cores_here(args))
    if args.retry_failed:
        # The log has whole commands, so a command line can be repeated with only this flag added.
        args.command, args.lists, args.files, args.shares = [], [], [], 0
        vars(args).update(dict.fromkeys(("table", "colsep", "header", "max_args", "max_replace_args")))
        vars(args).update(
            dict.fromkeys(table_flags.CHOICES), env=[text for text in args.env if "{" not in text]
        )
    args.table_choices = table_flags.chosen(args)
    args.needs = {name: value for name in task_flags.NEEDS if (value := getattr(args, name)) is not None}
    args.factory = flags.from_args(args)
    args.settings, args.admit = network_flags.apply(ManagerSettings(), args), network_flags.admission(args)
    options = {option: getattr(args, option) for option in task_flags.OPTIONS}
    return launch(_part(TaskFlags, args), _part(PoolFlags, args), options)


def _part(kind: type[_Part], args: argparse.Namespace) -> _Part:
    return kind(**{field.name: getattr(args, field.name) for field in dataclasses.fields(kind)})  # type: ignore[arg-type]


def _option_like(word: str, known: Collection[str]) -> str | None:
    """The option that this is, or may be meant as. Taking `--dry` for a value would run every command."""
    if not word.startswith("-"):
        return None
    name = "-j" if word.startswith("-j") and word[2:].strip("+%").isdecimal() else word.partition("=")[0]
    if name in known:
        return name
    letters = name.replace("-", "").replace("_", "")
    if not name.startswith("--") or len(letters) < 3:
        return None
    return next((option for option in known if option.replace("-", "").startswith(letters)), None)


def _sort_words(args: argparse.Namespace) -> None:
    """Set `command` and `lists`, and take in any options that follow a quoted command."""
    from workyard.run.plan import split_lists

    verbatim = args.words[:1] == ["--"]
    command, args.lists = split_lists(args.words[verbatim:])
    actions = args._parser._option_string_actions
    known = [name for name, action in actions.items() if not isinstance(action, parallel_refusals.Refuse)]
    if command and command[0].startswith("-") and not verbatim:
        raise BadInput(
            f"{command[0].partition('=')[0]} is not an option", hint="workyard run --help lists them"
        )
    if not verbatim and len(command) > 1 and " " in command[0] and (meant := _option_like(command[1], known)):
        if not command[1].startswith(meant):
            raise BadInput(
                f"{command[1]} could be {meant}, or an argument of the command",
                hint=f"write {meant}, or put it inside the command's quotes",
            )
        args._parser.parse_args(command[1:], args)
        command = [command[0], *args.words]
    for word in (word for words in args.lists for word in words):
        if not verbatim and _option_like(word, known):
            raise BadInput(
                f"{word} comes after :::, where it would be a value",
                hint="put options before the command; if it is a value, put -- before the command",
            )
    if command and not command[0].strip():
        raise BadInput("the command is empty")
    args.command = command
