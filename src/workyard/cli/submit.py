"""workyard submit: hand one command to a running manager, and print its id."""

import argparse
import os

from workyard.cli import task_flags
from workyard.cli.arguments import add_run
from workyard.model.errors import BadInput
from workyard.model.task import show_id


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s NAME [OPTIONS] -- COMMAND..."
    parser.epilog = "One word is a shell command line. Several are a program and its arguments, as they are."
    parser.set_defaults(_parser=parser)
    add_run(parser, runs_here=True)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    group = parser.add_argument_group("the task")
    task_flags.configure(group)
    group.add_argument("--pin", action="store_true", help="give it CPUs of its own")
    group.add_argument("--key", help="a name by which Executor.future finds it")


def run(args: argparse.Namespace) -> int:
    from workyard.client.executor.executor import Executor

    if not (command := _take_command(args)):
        raise BadInput("there is no command", hint=f"workyard submit {args.name} -- COMMAND")
    options = {name: getattr(args, name) for name in (*task_flags.NEEDS, *task_flags.OPTIONS, "key")}
    options["env"] = dict(map(_variable, args.env)) or None
    options["inputs"] = _files(args.inputs) or None
    options["outputs"] = None if args.outputs is None else _files(args.outputs)
    with Executor.connect(args.name, catalog=args.catalog) as yard:
        future = yard.command(command if len(command) > 1 else command[0], **options)
        task_id = future.handle.id
        yard.detach()
    print(show_id(task_id))
    return 0


def _take_command(args: argparse.Namespace) -> list[str]:
    """Take in the options that follow NAME. argparse would drop a `--` that is part of the command."""
    words: list[str] = args.words
    if not (words and words[0].startswith("-")):
        return words
    end = words.index("--") if "--" in words else len(words)
    args._parser.parse_args([*words[:end], "--", args.name] if end else [args.name], args)
    if args.words:
        raise BadInput("the options must end with --", hint="workyard submit NAME OPTIONS -- COMMAND")
    return words[end + 1 :]


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise BadInput(f"--env {name}: that variable is not set here", hint=f"give {name}=VALUE")
    return name, value if equals else os.environ[name]


def _files(texts: list[str]) -> dict[str, str]:
    from workyard.run.files import by_name, split_name

    return by_name(map(split_name, texts), 1)
