"""`workyard dropin`: run a Work Queue program unchanged, or lay out a tree that stands in for CCTools."""

import argparse
import os
import shlex
import signal
import sys
from pathlib import Path

from workyard.model.errors import BadInput


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--prefix", type=Path, metavar="DIR", help="lay out the commands and modules as a CCTools tree here")
    add("--insecure", action="store_true", help="let stock workers and managers in without a password")
    add("--on-failures", choices=("halt", "continue"), help="what to do when all of a category's tasks fail")
    add("command", nargs=argparse.REMAINDER, metavar="CMD...", help="the program and its arguments")


def run(args: argparse.Namespace) -> int:
    from workyard.workqueue import dropin

    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command and not args.prefix:
        raise BadInput("nothing to run", hint="workyard dropin python program.py")
    paths = dropin.search_paths(dropin.lay_out(args.prefix))
    choices = {"WORKYARD_INSECURE": "1" if args.insecure else "", "WORKYARD_ON_FAILURES": args.on_failures}
    choices = {name: value for name, value in choices.items() if value}
    if not command:
        for name, path in paths.items():
            print(f'export {name}={shlex.quote(path)}"${{{name}:+:${name}}}"')
        for name, value in choices.items():
            print(f"export {name}={value}")
        return 0
    for name, path in paths.items():
        os.environ[name] = os.pathsep.join(filter(None, [path, os.environ.get(name)]))
    os.environ.update(choices)
    sys.stdout.flush()
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise BadInput(f"cannot run {command[0]!r}: {error.strerror}") from None
