"""workyard completion"""

import argparse

import argcomplete


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh"))
    parser.epilog = 'For bash, put this in ~/.bashrc: eval "$(workyard completion bash)"'


def run(args: argparse.Namespace) -> int:
    print(argcomplete.shellcode(["workyard"], shell=args.shell))
    return 0
