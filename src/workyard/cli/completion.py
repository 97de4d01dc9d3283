"""workyard completion"""

import argparse

import shtab

from workyard.cli.main import COMMANDS, build_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)
    parser.epilog = 'For bash, put this in ~/.bashrc: eval "$(workyard completion bash)"'


def run(args: argparse.Namespace) -> int:
    print(shtab.complete(build_parser(COMMANDS), args.shell))
    return 0
